"""The neighbourhood of a stroke, downsampled so that a graph cut on it is interactive."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from AbdoSegLib.imaging.volume import Array, Box, Grid, make_affine, pad_box

MAX_VOXEL_COUNT = 45_000
MIN_SPACING_MM = 1.5


class DownsampledPatch:
    """Each patch voxel is a block of scan voxels, whose shape is the downsampling `factors`.

    The last block on an axis may be partial.
    """

    def __init__(self, scan_grid: Grid, seed_box: Box, margin_mm: float) -> None:
        self.box = pad_box(seed_box, np.ceil(margin_mm / scan_grid.spacing), scan_grid.shape)
        self.corner = np.array([span.start for span in self.box])
        cropped = scan_grid.crop_to_box(self.box)
        spacing_mm = MIN_SPACING_MM
        while True:
            self.factors = np.maximum(np.rint(spacing_mm / scan_grid.spacing), 1).astype(int)
            shape = -(-np.array(cropped.shape) // self.factors)
            if shape.prod() <= MAX_VOXEL_COUNT:
                break
            spacing_mm *= 1.05
        to_scan_index = make_affine(np.diag(self.factors), (self.factors - 1) / 2)
        self.grid = Grid(tuple(shape.tolist()), cropped.affine @ to_scan_index)
        self.spacing = self.grid.spacing
        self._scan_box_shape = cropped.shape

    def iterate_samples(self, array: Array) -> Iterator[Array]:
        """Yield up to eight subsamples of `array`, so that thin slices cost no more time."""
        for offsets in product(
            *(sorted({factor // 4, 3 * factor // 4}) for factor in self.factors)
        ):
            sample = array[self.box]
            for axis, offset in enumerate(offsets):
                indices = np.arange(self.grid.shape[axis]) * self.factors[axis] + offset
                sample = sample[
                    (slice(None),) * axis + (indices.clip(0, self._scan_box_shape[axis] - 1),)
                ]
            yield sample

    def create_mask(self, voxels: Array) -> Array:
        """Return a mask of the patch voxels that contain any of the (N, 3) scan `voxels`."""
        local = voxels - self.corner
        local = local[((local >= 0) & (local < self._scan_box_shape)).all(axis=1)]
        mask = np.zeros(self.grid.shape, bool)
        mask[tuple((local // self.factors).T)] = True
        return mask

    def to_scan_box(self, patch_box: Box) -> Box:
        return tuple(
            slice(
                outer.start + span.start * factor, min(outer.start + span.stop * factor, outer.stop)
            )
            for outer, span, factor in zip(self.box, patch_box, self.factors.tolist(), strict=True)
        )

    def interpolate(self, values: Array, patch_box: Box) -> Array:
        """Interpolate `values` linearly at the scan voxels of `to_scan_box(patch_box)`."""
        result = values[patch_box].astype(np.float32)
        for span, factor in zip(self.to_scan_box(patch_box), self.factors, strict=True):
            positions = (np.arange(span.stop - span.start) - (factor - 1) / 2) / factor
            offsets = positions.clip(0, len(result) - 1)[:, None] - np.arange(len(result))
            result = np.tensordot(
                result, np.maximum(1 - np.abs(offsets), 0, dtype=np.float32), (0, 1)
            )
        return result
