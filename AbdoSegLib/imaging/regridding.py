"""Resampling a skewed, unevenly spaced or warped scan to an orthogonal grid."""

import numpy as np
from scipy import ndimage

from AbdoSegLib.imaging.limits import validate_size
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Grid, Volume, make_affine, transform_points

# The warp is sampled on every slice, since their spacing may vary, and at this many nodes per axis.
NODES_PER_AXIS = 17
INVERSION_STEPS = 80
DAMPING = 0.35
# A skew that moves no voxel further than this is not worth blurring the scan for.
SKEW_TOLERANCE_MM = 0.5


def create_sample_indices(shape: tuple[int, ...]) -> Array:
    """The (slices, nodes, nodes, 3) indices at which a warp is sampled."""
    axes = [np.arange(shape[0]), *(np.linspace(0, size - 1, NODES_PER_AXIS) for size in shape[1:])]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def fit_affine(shape: tuple[int, ...], positions_ras: Array) -> Array:
    indices = create_sample_indices(shape).reshape(-1, 3)
    terms = np.column_stack([indices, np.ones(len(indices))])
    *linear, offset = np.linalg.lstsq(terms, positions_ras.reshape(-1, 3), rcond=None)[0]
    return make_affine(np.transpose(linear), offset)


def resample_warped_volume(voxels: Array, positions_ras: Array) -> Volume:
    """`positions_ras` is where the warp puts each of the `create_sample_indices`."""
    affine = fit_affine(voxels.shape, positions_ras)
    grid = _create_unwarped_grid(affine, positions_ras)
    validate_size(grid.shape)
    to_index = np.linalg.inv(affine)
    displacements = transform_points(to_index, positions_ras) - create_sample_indices(voxels.shape)
    node_scale = np.array([1, *((NODES_PER_AXIS - 1) / np.subtract(voxels.shape[1:], 1))])

    target_indices = transform_points(to_index, grid.to_ras(create_sample_indices(grid.shape)))
    source_indices = target_indices.copy()
    for _ in range(INVERSION_STEPS):
        nodes = np.moveaxis(source_indices * node_scale, -1, 0)
        displacement = [
            ndimage.map_coordinates(displacements[..., i], nodes, order=1, mode="nearest")
            for i in range(3)
        ]
        source_indices += DAMPING * (
            target_indices - np.stack(displacement, axis=-1) - source_indices
        )

    row_weights, column_weights = (
        np.maximum(
            1 - abs(np.linspace(0, NODES_PER_AXIS - 1, size)[:, None] - range(NODES_PER_AXIS)), 0
        )
        for size in grid.shape[1:]
    )
    resampled, fill_value = np.empty(grid.shape, voxels.dtype), voxels.min()
    half_shape = np.reshape(voxels.shape, (3, 1, 1)) / 2
    for plane, nodes in zip(resampled, source_indices, strict=True):
        indices = row_weights @ np.moveaxis(nodes, -1, 0) @ column_weights.T
        ndimage.map_coordinates(voxels, indices, plane, order=1, mode="nearest")
        plane[(np.abs(indices + 0.5 - half_shape) > half_shape).any(axis=0)] = fill_value
    return Volume(resampled, grid.affine)


def compute_even_depths(depths: Array) -> Array:
    """Return even positions over the range of `depths`, spaced as their smaller gaps."""
    gaps = np.abs(np.diff(depths))
    step = np.clip(np.percentile(gaps, 20), gaps.mean() / 2, gaps.mean())
    return np.linspace(depths[0], depths[-1], round(gaps.sum() / step) + 1)


def create_orthogonal_grid(grid: Grid) -> Grid:
    """Return `grid` if its axes are nearly orthogonal, and else a grid that covers it."""
    axes, spacing = _orthogonalize_axes(grid.affine)
    center_index = (np.array(grid.shape) - 1) / 2
    orthogonal_grid = Grid(
        grid.shape,
        make_affine(axes * spacing, grid.to_ras(center_index) - axes @ (spacing * center_index)),
    )
    if np.abs(orthogonal_grid.corners_ras() - grid.corners_ras()).max() <= SKEW_TOLERANCE_MM:
        return orthogonal_grid
    return _create_covering_grid(grid.to_ras(create_sample_indices(grid.shape)), axes, spacing)


def resample_to_orthogonal_grid(volume: Volume, *, nearest: bool = False) -> Volume:
    """Resample a skewed volume, as from a tilted gantry, to its `create_orthogonal_grid`."""
    grid = create_orthogonal_grid(volume.grid)
    if np.abs(grid.corners_ras() - volume.grid.corners_ras()).max() <= SKEW_TOLERANCE_MM:
        return Volume(volume.array, grid.affine)
    validate_size(grid.shape)
    fill_value = 0 if nearest else float(volume.array.min())
    return Volume(resample(volume, grid, nearest=nearest, fill=fill_value), grid.affine)


def _orthogonalize_axes(affine: Array) -> tuple[Array, Array]:
    """Return orthonormal axes that keep the slice plane, and their spacing."""
    axes, lengths = np.linalg.qr(affine[:3, 2::-1])
    return (axes * np.sign(np.diag(lengths)))[:, ::-1], np.abs(np.diag(lengths))[::-1]


def _create_covering_grid(positions_ras: Array, axes: Array, spacing: Array) -> Grid:
    coordinates = positions_ras @ axes
    low, high = coordinates.min(axis=(0, 1, 2)), coordinates.max(axis=(0, 1, 2))
    shape = np.rint((high - low) / spacing).astype(int) + 1
    return Grid(tuple(shape.tolist()), make_affine(axes * spacing, axes @ low))


def _create_unwarped_grid(affine: Array, positions_ras: Array) -> Grid:
    axes, spacing = _orthogonalize_axes(affine)
    depths = compute_even_depths(
        positions_ras[:, NODES_PER_AXIS // 2, NODES_PER_AXIS // 2] @ axes[:, 0]
    )
    spacing[0] = abs(depths[1] - depths[0])
    return _create_covering_grid(positions_ras, axes, spacing)
