"""Binary morphology by array shifts, which is many times faster than `scipy.ndimage` here."""

import numpy as np

from AbdoSegLib.imaging.volume import Array


def dilate_mask(mask: Array, radius: int = 1) -> Array:
    """Dilate by an approximate ball of `radius` voxels: alternately 6- and 26-connected steps."""
    for step in range(radius):
        mask = dilate_once(mask, diagonally=step % 2 == 1)
    return mask


def dilate_once(source: Array, *, diagonally: bool) -> Array:
    """Dilate by the 26-neighborhood if `diagonally`, and otherwise by the 6-neighborhood."""
    source = np.ascontiguousarray(source)
    mask = source.copy()
    # Shift the last axis as one flat run, and undo what wraps into the next row.
    mask.ravel()[1:] |= source.ravel()[:-1]
    mask[..., 0] = source[..., 0]
    last_column = mask[..., -1].copy()
    mask.ravel()[:-1] |= source.ravel()[1:]
    mask[..., -1] = last_column
    for axis in range(2):
        source = mask.copy() if diagonally else source
        output, values = mask.swapaxes(0, axis), source.swapaxes(0, axis)
        output[1:] |= values[:-1]
        output[:-1] |= values[1:]
    return mask


def erode_mask(mask: Array, radius: int = 1) -> Array:
    """Voxels outside the array count as foreground."""
    return ~dilate_mask(~mask, radius)


def find_voxel_indices(mask: Array) -> Array:
    """Equivalent to `np.argwhere`, and faster on a sparse mask."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape))


def find_boundary_voxels(mask: Array) -> Array:
    """Return the (N, 3) indices of the foreground voxels that share a face with the background."""
    return find_voxel_indices(mask & dilate_mask(~mask))


def remove_speckle(mask: Array, min_fraction: float) -> Array:
    """Keep the voxels whose 3 x 3 x 3 binomial average of `mask` exceeds `min_fraction`."""
    sums = mask.astype(np.uint8)
    for axis in range(3):
        values, sums = sums.swapaxes(0, axis), sums + sums
        output = sums.swapaxes(0, axis)
        output[1:] += values[:-1]
        output[:-1] += values[1:]
    return mask & (sums > int(64 * min_fraction))
