import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from AbdoSegLib.imaging.resampling import resample, resample_windowed
from AbdoSegLib.imaging.scores import compute_labels_from_scores
from AbdoSegLib.imaging.volume import Grid, Volume, make_affine
from Testing.shapes import affines, compute_voxel_positions, triples


@given(affine=affines(), slope=triples(-1, 1))
def test_a_linear_ramp_is_resampled_exactly(affine, slope):
    source = Grid((50, 55, 61), affine)
    center = source.to_ras([25, 27, 30])
    ramp = Volume((compute_voxel_positions(source) - center) @ slope, affine)
    target = Grid.create_axis_aligned(center, (3, 4, 5), 2.2)
    values = resample_windowed(ramp, target, (-1e4, 1e4))
    assert np.allclose(values, (compute_voxel_positions(target) - center) @ slope, atol=1e-2)


def test_fine_noise_is_averaged_not_aliased():
    noise = np.random.default_rng(0).normal(0, 20, (60, 60, 60))
    scan = Volume(noise, Grid.create_axis_aligned((0, 0, 0), noise.shape, 0.6).affine)
    assert (
        resample_windowed(
            scan, Grid.create_axis_aligned((0, 0, 0), (16, 16, 16), 1.8), (-99, 99)
        ).std()
        < 5
    )


@given(affine=affines())
def test_coarse_scores_give_round_shapes_on_any_grid(affine):
    fine = Grid((30, 32, 34), affine)
    center = fine.to_ras([15, 16, 17])
    coarse = Grid.create_axis_aligned(center, (24, 24, 24), 4)

    def compute_depths(grid):
        return [
            20 - np.linalg.norm(compute_voxel_positions(grid) - center - [x, 0, 0], axis=-1)
            for x in (-9, 9)
        ]

    scores = {
        k: Volume(d, coarse.affine) for k, d in zip((3, 7), compute_depths(coarse), strict=True)
    }
    labels = compute_labels_from_scores(scores, fine).array
    ranked = np.array([np.zeros(fine.shape), *compute_depths(fine)])
    is_unambiguous = np.diff(np.sort(ranked, axis=0)[1:], axis=0)[0] > 0.5
    assert np.array_equal(
        labels[is_unambiguous], np.array([0, 3, 7])[ranked.argmax(axis=0)][is_unambiguous]
    )


def test_clipping_precedes_averaging():
    stripes = np.resize([-1000, 200], (8, 8, 8))
    scan = Volume(stripes, Grid.create_axis_aligned((0, 0, 0), stripes.shape, 1).affine)
    actual = resample_windowed(scan, Grid.create_axis_aligned((0, 0, 0), (2, 2, 2), 2), (-100, 100))
    assert np.allclose(actual, 0)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_scores_on_parallel_axes_are_interpolated_as_on_any_others(order, signs):
    values = np.random.default_rng(0).normal(size=(5, 6, 7)).astype(np.float32)
    score = Volume(values, make_affine(np.eye(3)[:, order] * signs * (3, 4, 5), (1, 2, 3)))
    grid = Grid.create_axis_aligned((0.37, 0.11, 0.23), (50, 60, 55), (1.3, 1.1, 1.2))
    actual = compute_labels_from_scores({1: score}, grid).array
    assert np.count_nonzero(actual != (resample(score, grid, fill=-1) > 0)) <= 1
    assert actual.sum() > 1000
