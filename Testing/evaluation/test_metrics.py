import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from medpy.metric import binary
from scipy import ndimage, stats

from AbdoSegLib.evaluation.metrics import MISSED_METRICS, compare_masks
from AbdoSegLib.evaluation.significance import run_sign_test
from AbdoSegLib.imaging.volume import Grid
from Testing.shapes import compute_voxel_positions, triples


def test_the_boundary_distance_of_concentric_spheres_is_their_radius_difference():
    grid = Grid.create_axis_aligned((0, 0, 0), (70, 90, 110), (0.8, 0.6, 0.5))
    radii = np.linalg.norm(compute_voxel_positions(grid), axis=-1)
    near, far = (compare_masks(radii < 20, radii < 24, grid, tolerance) for tolerance in (5, 3))
    assert near.dice == pytest.approx(2 * 20**3 / (20**3 + 24**3), abs=0.005)
    assert (near.mean_distance_mm, near.hausdorff95_mm) == pytest.approx((4, 4), abs=0.3)
    assert (near.surface_dice, far.surface_dice) == (1, 0)
    assert compare_masks(radii < 0, radii < 24, grid, 3) == MISSED_METRICS


@settings(max_examples=10)
@given(st.integers(0, 999), triples(0.5, 5))
def test_the_metrics_agree_with_medpy(seed, spacing):
    noise = np.random.default_rng(seed).normal(size=(2, 14, 18, 22))
    pair = ndimage.gaussian_filter(noise, (0.6, 2, 2, 2)) > 0.01
    actual = compare_masks(*pair, Grid.create_axis_aligned((0, 0, 0), pair.shape[1:], spacing), 2.4)
    distances = [
        getattr(binary, "__surface_distances")(*masks, spacing) for masks in (pair, pair[::-1])
    ]
    assert actual.dice == pytest.approx(binary.dc(*pair))
    means = binary.asd(*pair, spacing), binary.asd(*pair[::-1], spacing)
    assert actual.mean_distance_mm == pytest.approx(np.mean(means))
    assert actual.hausdorff95_mm == pytest.approx(
        np.mean([np.percentile(d, 95) for d in distances])
    )
    assert actual.surface_dice == pytest.approx(np.mean(np.concatenate(distances) <= 2.4 + 1e-6))


@given(st.lists(st.sampled_from([-1, 0, 1]), min_size=1, max_size=30).filter(any))
def test_independent_scans_get_the_ordinary_sign_test(signs):
    expected = stats.binomtest(signs.count(1), len(signs) - signs.count(0)).pvalue
    assert run_sign_test(signs, range(len(signs))) == pytest.approx(expected)


def test_clustering_controls_the_false_positive_rate():
    rng, folds = np.random.default_rng(0), np.repeat(range(9), 10)
    trials = [np.sign(rng.normal(size=9)[folds] + rng.normal(size=90)) for _ in range(200)]
    assert np.mean([run_sign_test(signs, folds) < 0.05 for signs in trials]) <= 0.06
    assert np.mean([run_sign_test(signs, range(90)) < 0.05 for signs in trials]) > 0.2
    assert run_sign_test([1] * 90, folds) == pytest.approx(2 / 2**9)
