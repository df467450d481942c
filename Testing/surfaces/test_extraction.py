import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, spatial

from AbdoSegLib.imaging.reading import read_labels
from AbdoSegLib.imaging.volume import Grid, Volume
from AbdoSegLib.surfaces.extraction import Surfaces, build_meshes
from Testing import mesh_checks
from Testing.shapes import affines, compute_voxel_positions, reorient_volume, triples

THICK_SLICE_GRID = Grid.create_axis_aligned((0, 0, 0), (20, 130, 130), (5, 0.75, 0.75))


def assert_valid_meshes(labels, checked_values):
    meshes = build_meshes(labels)
    assert set(meshes) == set(np.unique(labels.array).tolist()) - {0}
    for value, mesh in meshes.items():
        assert mesh_checks.is_closed_oriented_manifold(mesh), value
        if value in checked_values:
            expected_ml = (labels.array == value).sum() * labels.grid.voxel_ml
            assert mesh_checks.compute_signed_volume_ml(mesh) == pytest.approx(
                expected_ml, rel=0.03
            ), value
    assert mesh_checks.count_intersections(meshes.values()) == 0
    return meshes


@settings(max_examples=15)
@given(affine=affines(), seed=st.integers(0, 999))
def test_interlocking_blobs_on_any_grid_give_valid_meshes(affine, seed):
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    noise = np.random.default_rng(seed).normal(size=(4, *np.rint(45 / spacing).astype(int)))
    blobs = ndimage.gaussian_filter(noise, (0, *5 / spacing), mode="wrap").argmax(axis=0)
    labels = Volume(blobs.astype(np.uint8), affine)
    for mesh in assert_valid_meshes(labels, {1, 2, 3}).values():
        indices = labels.grid.to_index(mesh.points)
        assert (indices > -0.51).all()
        assert (indices < np.array(blobs.shape) - 0.49).all()


def test_a_sphere_from_thick_slices_is_smooth_and_centred():
    center = np.array([4, -3, 1.3])
    ball = np.linalg.norm(compute_voxel_positions(THICK_SLICE_GRID) - center, axis=-1) < 35
    mesh = assert_valid_meshes(Volume(ball.astype(np.uint8), THICK_SLICE_GRID.affine), {1})[1]
    outward = mesh.points - center
    radii = np.linalg.norm(outward, axis=1)
    assert np.abs(radii - 35).mean() < 0.4
    alignment = (mesh.compute_point_normals() * outward).sum(axis=1) / radii
    assert np.percentile(np.degrees(np.arccos(alignment.clip(-1, 1))), 95) < 12


@settings(max_examples=12)
@given(direction=triples(-1, 1).filter(lambda v: np.linalg.norm(v) > 0.3), radius=st.floats(3.2, 7))
def test_a_thin_tube_stays_connected_and_keeps_its_length(direction, radius):
    direction = direction / np.linalg.norm(direction)
    points = compute_voxel_positions(THICK_SLICE_GRID)
    projections = points @ direction
    tube = (np.linalg.norm(np.cross(points, direction), axis=-1) < radius) & (
        np.abs(projections) < 40
    )
    mesh = assert_valid_meshes(Volume(tube.astype(np.uint8), THICK_SLICE_GRID.affine), {1})[1]
    assert mesh_checks.count_components(mesh) == ndimage.label(tube)[1]
    assert np.ptp(mesh.points @ direction) > np.ptp(projections[tube]) - 5


def test_a_narrow_neck_is_not_cut():
    labels = np.zeros((30, 30, 60), np.uint8)
    labels[5:25, 5:25, 2:22] = labels[5:25, 5:25, 38:58] = labels[14:16, 14:16, 22:38] = 1
    mesh = assert_valid_meshes(Volume(labels, np.diag([1.5, 1.5, 1.5, 1])), {1})[1]
    assert mesh_checks.count_components(mesh) == 1


def test_a_tube_that_leaves_the_scan_is_capped_flat_at_its_ends():
    tube = np.linalg.norm(compute_voxel_positions(THICK_SLICE_GRID)[..., :2], axis=-1) < 10
    heights = assert_valid_meshes(Volume(tube.astype(np.uint8), THICK_SLICE_GRID.affine), {1})[
        1
    ].points[:, 2]
    for end in (-50, 50):
        assert np.isclose(heights, end, atol=1e-3).sum() > 100


def test_no_labels_give_no_meshes():
    assert build_meshes(Volume(np.zeros((4, 5, 6), np.uint8), np.eye(4))) == {}


@pytest.mark.real_data
@pytest.mark.parametrize("case", ["crlm_1006_portal", "hcc_006_portal", "lihc_a10w_portal"])
def test_real_organs_give_valid_meshes(real_data, case):
    assert_valid_meshes(read_labels(real_data / "ct" / f"{case}_labels.nii.gz"), range(1, 9))


def test_an_update_rebuilds_only_changed_meshes_and_matches_a_full_build(sample_labels):
    labels = reorient_volume(sample_labels, [2, 0, 1], (False, True, False))
    labels = labels.with_array(labels.array.copy())
    surfaces = Surfaces(labels)
    before = dict(surfaces.meshes)
    corner = np.argwhere(labels.array == 3).mean(axis=0).astype(int)
    box = tuple(slice(start - 3, start + 12) for start in corner)
    label_values = {*np.unique(labels.array[box]).tolist(), 19} - {0}
    labels.array[box] = 19
    for _ in surfaces.iterate_update(labels.array, box, label_values):
        pass

    assert surfaces.meshes[1] is before[1]
    rebuilt = build_meshes(labels)
    for value in label_values:
        mesh = surfaces.meshes[value]
        assert mesh_checks.is_closed_oriented_manifold(mesh)
        assert spatial.KDTree(rebuilt[value].points).query(mesh.points)[0].max() < 1.5
    assert mesh_checks.count_intersections([surfaces.meshes[value] for value in label_values]) == 0

    labels.array[box] = 0
    for _ in surfaces.iterate_update(labels.array, box, {19}):
        pass
    assert 19 not in surfaces.meshes
