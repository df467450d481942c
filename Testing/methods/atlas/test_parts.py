import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from AbdoSegLib.methods.atlas.clustering import compute_shared_surfaces, compute_supervoxels
from AbdoSegLib.methods.atlas.deformable_registration import LocalKeypointMatcher
from AbdoSegLib.methods.atlas.keypoints import (
    Keypoints,
    PyramidLevel,
    compute_descriptors,
    fit_projection,
)
from AbdoSegLib.methods.atlas.priors import compute_location_probabilities
from AbdoSegLib.methods.atlas.registration import PropagatedLabels
from AbdoSegLib.methods.atlas.similarity_registration import (
    Matches,
    fit_organ_transform,
    fit_similarity_transform,
    match_descriptors,
)
from AbdoSegLib.methods.atlas.store import CAVITY, FIRST_ORGAN, OUTSIDE_SCAN
from Testing.shapes import triples


@given(st.floats(0.75, 1.35), triples(-60, 60))
def test_ransac_finds_scale_and_shift_among_mostly_false_matches(scale, shift):
    rng = np.random.default_rng(0)
    sources, targets = rng.uniform(0, 100, (2, 400, 3))
    targets[:90] = scale * sources[:90] + shift + rng.normal(0, 0.5, (90, 3))
    fit = fit_similarity_transform(Matches(sources, targets))
    assert np.abs(fit(sources) - (scale * sources + shift)).max() < 1


def test_random_matches_give_no_fit():
    assert (
        fit_similarity_transform(Matches(*np.random.default_rng(0).uniform(0, 100, (2, 400, 3))))
        is None
    )


def test_the_organ_transform_follows_a_local_displacement():
    sources = np.random.default_rng(0).uniform(0, 100, (3000, 3))
    is_near = (np.abs(sources - 25) < 20).all(axis=1)
    matches = Matches(sources, sources + np.outer(is_near, [4, 0, 0]))
    global_transform = fit_similarity_transform(matches)
    organ_transform = fit_organ_transform(
        matches, global_transform, np.array([[0] * 3, [100] * 3]), np.array([[15] * 3, [35] * 3])
    )
    assert global_transform(np.full(3, 25))[0] < 26.5
    assert organ_transform(np.full(3, 25)) == pytest.approx([29, 25, 25], abs=0.3)


def test_the_ratio_test_rejects_distant_duplicates_but_not_adjacent_ones():
    descriptors = np.eye(8, dtype=np.float32)
    positions = np.array([[0, 0, 0], [1, 0, 0], [0, 50, 0], [0, 0, 50], *np.diag([70, 80, 90])])
    target = Keypoints(positions, descriptors[[0, 0, 1, 1, 2, 3, 4]])
    actual = match_descriptors(
        Keypoints(np.array([[5, 5, 5], [6, 6, 6]]), 0.9 * descriptors[:2]), target
    )
    assert actual.sources.tolist() == [[5, 5, 5]]


def create_propagated_labels(start, scan_length=40):
    classes = np.full((40, 12, 12), CAVITY, np.uint8)
    classes[start : start + 8, 2:10, 2:10] = FIRST_ORGAN
    classes[scan_length:] = OUTSIDE_SCAN
    return PropagatedLabels(classes, np.ones(classes.shape, np.float32))


def test_outlier_subjects_and_voxels_outside_a_scan_have_no_weight():
    organ = compute_location_probabilities(
        [
            create_propagated_labels(4),
            create_propagated_labels(4),
            create_propagated_labels(5),
            create_propagated_labels(4, scan_length=8),
            create_propagated_labels(28),
        ],
        4,
    )[FIRST_ORGAN]
    assert organ[9, 6, 6] > 0.79
    assert organ[32, 6, 6] == 0


def test_clusters_follow_edges_and_their_graph_has_every_shared_face():
    image = (np.linalg.norm(np.indices((24, 24, 24)) - 11.3, axis=0) < 8).astype(np.float32)
    clusters = compute_supervoxels(image)
    inside = np.bincount(clusters.ravel(), image.ravel()) / np.bincount(clusters.ravel())
    assert set(inside) == {0, 1}
    faces = [np.diff(clusters, axis=axis) != 0 for axis in range(3)]
    edges = compute_shared_surfaces(clusters, [np.ones(mask.shape) for mask in faces])
    assert edges.weights.sum() == sum(mask.sum() for mask in faces)
    assert (edges.first < edges.second).all()


def test_the_local_search_recovers_a_displacement():
    texture = ndimage.gaussian_filter(
        np.random.default_rng(0).random((24, 24, 24)), 1.2, mode="wrap"
    )
    image = ((texture - texture.min()) / np.ptp(texture)).astype(np.float32)
    source, target = PyramidLevel(image, 1), PyramidLevel(np.roll(image, (2, -3), (0, 2)), 1)
    indices = source.detect_keypoints()
    features = source.extract_features(indices)
    projection = fit_projection(features)
    keypoints = Keypoints(source.to_position(indices), compute_descriptors(features, projection))
    matcher = LocalKeypointMatcher(target, target.compute_dense_descriptors(projection))
    warp = matcher.match_keypoints(keypoints, keypoints.positions)
    source_positions, _ = warp.rasterize(image.shape)
    assert source_positions[:, 12, 12, 12] == pytest.approx([10, 12, 15], abs=0.2)
