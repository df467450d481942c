"""The CT and the labels around a target, on an isotropic grid."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.imaging.volume import Array, Grid, Volume, make_affine, pad_box
from AbdoSegLib.navigation.morphology import dilate_mask, find_voxel_indices
from AbdoSegLib.segmentation import Segmentation

VOXEL_MM = 1.5
WINDOW_HU = (-300, 600)


class Neighborhood:
    """`grid` covers `points_ras` and a margin.

    It has the scan's axes and is anchored to the scan's first voxel, so that moving the target
    does not shift its voxels. `masks` has each structure that occurs on it; masks may overlap.
    `native_layers` are the label layers of the same region, at the scan's resolution.
    """

    def __init__(
        self, scan: Volume, segmentation: Segmentation, points_ras: Array, margin_mm: float
    ) -> None:
        scales = VOXEL_MM / scan.grid.spacing
        indices = scan.grid.to_index(points_ras) / scales
        last_index = np.ceil((np.array(scan.grid.shape) - 0.5) / scales)
        start = np.maximum(np.floor(indices.min(axis=0) - margin_mm / VOXEL_MM), -0.5 // scales)
        stop = np.minimum(np.ceil(indices.max(axis=0) + margin_mm / VOXEL_MM), last_index) + 1
        self.grid = Grid(
            tuple((stop - start).astype(int).tolist()),
            scan.affine @ make_affine(np.diag(scales), start * scales),
        )
        self.grid_offset = start.astype(int)

        axis_positions = [
            (first + np.arange(size)) * scale
            for first, size, scale in zip(start, self.grid.shape, scales, strict=True)
        ]
        box = pad_box(scan.grid.find_enclosing_box(self.grid.corners_ras()), 1, scan.grid.shape)
        local_positions = [p - span.start for p, span in zip(axis_positions, box, strict=True)]
        self.intensities_hu = _resample_smoothly(scan.array[box], local_positions, scales)
        z, y, x = (
            (positions < -0.5) | (positions >= size - 0.5)
            for positions, size in zip(axis_positions, scan.grid.shape, strict=True)
        )
        self.outside_scan_mask = z[:, None, None] | y[:, None] | x

        self.native_layers = [
            layer.crop_to_box(box).with_array(np.ascontiguousarray(layer.array[box]))
            for layer in segmentation.layers
        ]
        self.masks: dict[Structure, Array] = {}
        self.unlabelled_mask = ~self.outside_scan_mask
        for layer in self.native_layers:
            label_map = layer.array
            for axis, positions in enumerate(local_positions):
                label_map = label_map.take(np.floor(positions + 0.5).astype(int), axis, mode="clip")
            label_map *= ~self.outside_scan_mask
            self.unlabelled_mask &= label_map == 0
            for structure in segmentation.structures:
                if (mask := label_map == structure.id).any():
                    self.masks[structure] = mask

    def create_empty_mask(self) -> Array:
        return np.zeros(self.grid.shape, bool)

    def merge_masks(self, structures: Iterable[Structure]) -> Array:
        merged = self.create_empty_mask()
        for structure in structures:
            if structure in self.masks:
                merged |= self.masks[structure]
        return merged

    def create_point_mask(self, points_ras: Array) -> Array:
        """Points outside the grid are ignored."""
        mask, indices = self.create_empty_mask(), np.rint(self.grid.to_index(points_ras))
        is_inside = ((indices >= 0) & (indices < self.grid.shape)).all(axis=1)
        mask[tuple(indices[is_inside].astype(int).T)] = True
        return mask

    def create_ball_mask(self, center_ras: Array, radius_mm: float) -> Array:
        indices = np.indices(self.grid.shape, np.float32, sparse=True)
        center = self.grid.to_index(center_ras).tolist()
        z, y, x = ((index - offset) ** 2 for index, offset in zip(indices, center, strict=True))
        mask: Array = z + y + x <= (radius_mm / VOXEL_MM) ** 2
        return mask

    def find_voxel(self, point_ras: Array) -> tuple[int, ...]:
        return tuple(np.rint(self.grid.to_index(point_ras)).astype(int).tolist())

    def threshold_probabilities(
        self, probabilities: Volume, threshold: float, search_mask: Array
    ) -> Array:
        """Return where in `search_mask` the `probabilities`, in 255ths, exceed `threshold`."""
        source_ras = probabilities.grid.to_ras(
            find_voxel_indices(probabilities.array > 255 * threshold)
        )
        radius = int(np.ceil(0.8 * probabilities.grid.spacing.max() / VOXEL_MM))
        mask = dilate_mask(self.create_point_mask(source_ras), radius) & search_mask
        indices = probabilities.grid.to_index(self.grid.to_ras(find_voxel_indices(mask)))
        values = ndimage.map_coordinates(probabilities.array, indices.T, np.float32, order=1)
        mask[mask] = values > 255 * threshold
        return mask


def _resample_smoothly(image: Array, axis_positions: list[Array], scales: Array) -> Array:
    """Clip `image` to `WINDOW_HU`, and sample it at fractional indices with a separable filter.

    The filter is an anti-aliased linear interpolation, then [1, 2, 1] / 4 against noise.
    """
    filters = []
    for size, positions, scale in zip(image.shape, axis_positions, scales, strict=True):
        offsets = np.abs(positions.clip(0, size - 1)[:, None] - np.arange(size))
        weights = np.maximum(1 - offsets / max(scale, 1), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        weights = ndimage.correlate1d(weights, [0.25, 0.5, 0.25], axis=0, mode="nearest")
        filters.append(weights.astype(np.float32))
    values = image.astype(np.float32)
    planes = filters[1] @ values.clip(*WINDOW_HU, out=values) @ filters[2].T
    return np.tensordot(filters[0], planes, axes=1)
