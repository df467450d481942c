import numpy as np
from hypothesis import given

from AbdoSegLib.correction.strokes import extract_strokes, rasterize_brush
from AbdoSegLib.imaging.volume import Grid, Volume
from Testing.shapes import affines, rotations


@given(affines(), rotations)
def test_the_brush_covers_its_path_and_stays_in_its_plane(affine, axes):
    grid = Grid((40, 44, 48), affine)
    center = grid.to_ras([20, 22, 24])
    path = center + np.array([[-4, 0], [0, 2], [4, 0]]) @ axes[:2]
    voxels = rasterize_brush(grid, path, axes[2], 1.0)
    mask = np.zeros(grid.shape, np.uint8)
    mask[tuple(voxels.T)] = 1
    assert Volume(mask, affine).sample_nearest(np.linspace(path[0], path[1], 50)).all()
    assert np.abs((grid.to_ras(voxels) - center) @ axes[2]).max() <= grid.spacing.sum() / 2


def test_an_axial_stroke_stays_on_its_slice_and_one_beyond_the_scan_is_empty():
    grid = Grid.create_axis_aligned([0, 0, 0], (9, 30, 30), (5, 1, 1))
    path = np.array([[-5.0, 0, 1], [5, 3, 1]])
    assert set(rasterize_brush(grid, path, np.eye(3)[2], 4)[:, 0]) == {4}
    assert not len(rasterize_brush(grid, path + 500, np.eye(3)[2], 4))


def test_a_stroke_image_is_split_into_connected_components():
    image = np.zeros((5, 9, 9), np.uint8)
    image[1, 1, 1:4], image[3, 5, 1:8], image[3, 7, 2:4] = 7, 255, 7
    actual = extract_strokes(Volume(image, np.eye(4)))
    assert [(stroke.label, len(stroke.voxels)) for stroke in actual] == [(0, 7), (7, 3), (7, 2)]
