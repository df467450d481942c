import numpy as np
import pytest
from hypothesis import given

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.roi import RegionOfInterest, read_roi
from AbdoSegLib.imaging.volume import Grid
from Testing.shapes import affines, compute_voxel_positions, rotations, triples, write_roi


@given(center=triples(-300, 300), size=triples(5, 400), axes=rotations)
def test_a_crop_contains_its_corners_and_nothing_beyond(center, size, axes):
    crop = RegionOfInterest(center, size, axes)
    assert crop.contains(crop.corners_ras()).all()
    for axis in np.eye(3):
        assert not crop.contains(crop.pad(0.1 * axis).corners_ras()).any()


@given(affine=affines(), size=triples(5, 30), axes=rotations)
def test_the_mask_marks_the_voxels_that_the_crop_contains(affine, size, axes):
    grid = Grid((9, 12, 15), affine)
    crop = RegionOfInterest(grid.to_ras([4, 5, 6]), size, axes)
    points = compute_voxel_positions(grid)
    assert (crop.pad(-1e-3).contains(points) <= crop.create_mask(grid)).all()
    assert (crop.pad(1e-3).contains(points) >= crop.create_mask(grid)).all()


@pytest.mark.parametrize(("system", "center"), [("LPS", [-1, -2, 3]), ("RAS", [1, 2, 3])])
def test_the_files_coordinate_system_is_applied(tmp_path, system, center):
    path = write_roi(tmp_path / "a.json", coordinateSystem=system, center=center, size=[4, 5, 6])
    assert read_roi(path).center_ras.tolist() == [1, 2, 3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor_is_read(tmp_path, encoding):
    path = write_roi(tmp_path / "a.json", center=[0, 0, 0], size=[4, 5, 6])
    path.write_text(path.read_text(), encoding)
    assert read_roi(path).size_mm.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "Fiducial"},
        {"size": [0, 1, 1]},
        {"size": [1, 1]},
        {"size": "big"},
        {"center": [None, 0, 0]},
        {"orientation": [0] * 9},
        {"coordinateSystem": "IJK"},
        {"insideOut": True},
    ],
)
def test_an_unusable_roi_is_refused(tmp_path, fields):
    path = write_roi(tmp_path / "a.json", **{"center": [0, 0, 0], "size": [1, 1, 1], **fields})
    with pytest.raises(InputError, match="ROI"):
        read_roi(path)


def test_a_crop_outside_the_scan_is_refused():
    with pytest.raises(InputError, match="outside the scan"):
        RegionOfInterest(np.array([0, 0, 900]), np.full(3, 99)).check_overlaps(
            Grid.create_axis_aligned((0, 0, 0), (9, 9, 9), 2)
        )


def test_a_control_point_positions_the_roi(tmp_path):
    path = write_roi(tmp_path / "a.json", controlPoints=[{"position": [1, 2, 3]}], size=[9, 9, 9])
    assert read_roi(path).center_ras.tolist() == [-1, -2, 3]
