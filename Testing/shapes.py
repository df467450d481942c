"""Volumes and strategies that several tests share."""

import json

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from AbdoSegLib.imaging.volume import Volume, make_affine


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3).map(np.array)


rotations = triples(-3, 3).map(lambda vector: Rotation.from_rotvec(vector).as_matrix())
flips = st.tuples(*[st.booleans()] * 3)
axis_orders = st.permutations([0, 1, 2])


@st.composite
def affines(draw):
    signs = np.where(draw(flips), -1, 1)
    return make_affine(draw(rotations) * draw(triples(0.5, 5)) * signs, draw(triples(-500, 500)))


def compute_voxel_positions(grid):
    return grid.to_ras(np.moveaxis(np.indices(grid.shape), 0, -1))


def reorient_volume(volume, order, flipped):
    """Return the same anatomy at the same RAS position, stored in another axis order."""
    array, affine = volume.array.transpose(order), volume.affine[:, [*order, 3]]
    starts = np.where(flipped, np.array(array.shape) - 1, 0)
    flip = make_affine(np.diag(np.where(flipped, -1, 1)), starts)
    return Volume(np.flip(array, np.flatnonzero(flipped)), affine @ flip)


def crop_slices(volume, start, stop):
    return volume.crop_to_box(
        (slice(start, stop), *(slice(0, size) for size in volume.array.shape[1:]))
    )


def write_roi(path, **fields):
    path.write_text(json.dumps({"markups": [{"type": "ROI", **fields}]}))
    return path


def compute_ramp(points_ras, grid):
    """Return a linear function of RAS position, with a gradient of about 5 per mm."""
    return (points_ras - grid.corners_ras().mean(axis=0)) @ [2, -3, 3.5] + 100


def assert_shows_ramp(actual, source_grid):
    axes = actual.affine[:3, :3] / actual.grid.spacing
    assert np.allclose(axes.T @ axes, np.eye(3), atol=1e-6)
    points = compute_voxel_positions(actual.grid)
    indices = source_grid.to_index(points)
    inside = ((indices > 1) & (indices < np.subtract(source_grid.shape, 2))).all(axis=-1)
    assert (
        inside.sum() * actual.grid.voxel_ml
        > 0.4 * np.prod(source_grid.shape) * source_grid.voxel_ml
    )
    assert np.abs(actual.array - compute_ramp(points, source_grid))[inside].max() < 2.5
