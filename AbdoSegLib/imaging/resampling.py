"""Resampling of a volume to another grid."""

import numpy as np
import SimpleITK as sitk

from AbdoSegLib.imaging.itk import get_itk_geometry, to_itk
from AbdoSegLib.imaging.volume import Array, Grid, Volume, make_affine, pad_box


def resample(
    volume: Volume, grid: Grid, *, nearest: bool = False, fill: float | None = None
) -> Array:
    """Return the values of `volume` at the voxels of `grid`, with the same dtype.

    Interpolation is linear, or nearest-neighbour for labels. Outside `volume` the values are
    `fill`, or else the nearest voxel's.

        label_map = resample(labels, scan.grid, nearest=True, fill=0)
    """
    resampler = sitk.ResampleImageFilter()
    origin, spacing, direction = get_itk_geometry(grid)
    resampler.SetSize(grid.shape[::-1])
    resampler.SetOutputOrigin(origin)
    resampler.SetOutputSpacing(spacing)
    resampler.SetOutputDirection(direction)
    resampler.SetInterpolator(sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear)
    resampler.SetUseNearestNeighborExtrapolator(fill is None)
    resampler.SetDefaultPixelValue(fill or 0)
    values: Array = sitk.GetArrayFromImage(resampler.Execute(to_itk(volume)))
    return values


def reindex_to_grid(labels: Volume, grid: Grid) -> Volume | None:
    """Change the axis order or extent losslessly. Return None if a voxel would move or be lost."""
    if labels.grid.matches(grid):
        return Volume(labels.array, grid.affine)
    to_index = np.linalg.solve(grid.affine, labels.affine)
    rounded = np.rint(to_index)
    snapped = Grid(labels.array.shape, grid.affine @ rounded)
    if np.abs(rounded[:3, :3]).sum() != 3 or not snapped.matches(labels.grid):
        return None
    reindexed = resample(Volume(labels.array, snapped.affine), grid, nearest=True, fill=0)
    is_lossless = np.count_nonzero(reindexed) == np.count_nonzero(labels.array)
    return Volume(reindexed, grid.affine) if is_lossless else None


def resample_windowed(scan: Volume, grid: Grid, window: tuple[float, float]) -> Array:
    """Clip `scan` to `window`, and resample it to a coarser grid without aliasing.

    Clipping comes first, so a scan that was stored clipped gives the same values.
    """
    # The scan voxels per grid voxel, along each axis of the scan.
    ratios = np.linalg.norm(np.linalg.solve(scan.affine, grid.affine)[:3, :3], axis=1)
    box = pad_box(
        scan.grid.find_enclosing_box(grid.corners_ras()), np.ceil(ratios), scan.grid.shape
    )
    cropped = scan.crop_to_box(box)
    factors = np.clip((ratios + 0.01).astype(int), 1, cropped.grid.shape)
    return resample(_downsample_blocks(cropped, factors, window), grid)


def _downsample_blocks(scan: Volume, factors: Array, window: tuple[float, float]) -> Volume:
    """Clip and average one slab at a time, so that a large scan is never copied whole."""
    counts = np.array(scan.array.shape) // factors
    # The remainder is split between both ends.
    starts = (scan.array.shape - counts * factors) // 2
    complete_blocks = scan.array[tuple(map(slice, starts, starts + counts * factors))]
    averages = np.empty(counts, np.float32)
    for index, slab in enumerate(np.split(complete_blocks, counts[0])):
        values = slab.astype(np.float32)
        plane = values.clip(*window, out=values).sum(axis=0)
        rows = plane.reshape(counts[1], factors[1], -1).sum(axis=1)
        averages[index] = sum(rows[:, offset :: factors[2]] for offset in range(factors[2]))
    averages /= factors.prod()
    return Volume(averages, scan.affine @ make_affine(np.diag(factors), starts + (factors - 1) / 2))
