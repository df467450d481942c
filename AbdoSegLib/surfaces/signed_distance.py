"""A smoothed signed distance field for each structure, positive inside, on a common grid."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from AbdoSegLib.imaging.volume import (
    Array,
    Box,
    Grid,
    compute_bounding_box,
    compute_box_union,
    get_box_shape,
    make_affine,
    offset_box,
    pad_box,
    paste_box,
)
from AbdoSegLib.surfaces.thin_parts import find_thin_parts, restore_thin_parts

FIELD_SPACING_MM = 1.5
SMOOTHING_MM = 2.2
# A cell that is exactly half full counts as inside.
OCCUPANCY_THRESHOLD = 0.49


@dataclass(frozen=True)
class Field:
    """Values on a box of the field grid: signed distances in mm within a slice."""

    box: Box
    values: Array

    @cached_property
    def thin_parts(self) -> "Field | None":
        """The values around restored thin parts, and -inf elsewhere."""
        mask = find_thin_parts(self.values)
        if (box := compute_bounding_box(mask)) is None:
            return None
        return Field(offset_box(self.box, box), np.where(mask[box], self.values[box], -np.inf))


class FieldGrid:
    """Nearly cubic cells that tile `scan_grid` exactly. Its first axis must be its coarsest."""

    def __init__(self, scan_grid: Grid) -> None:
        self.scan_grid = scan_grid
        sizes = np.array(scan_grid.shape)
        # Fine voxels are first averaged into cells; thick slices are then divided.
        self.cell_counts = np.ceil(
            sizes / np.maximum(np.rint(FIELD_SPACING_MM / scan_grid.spacing), 1)
        ).astype(int)
        self.voxels_per_cell = sizes / self.cell_counts
        self.cell_mm = scan_grid.spacing * self.voxels_per_cell
        self.divisions = np.maximum(np.rint(self.cell_mm / FIELD_SPACING_MM), 1).astype(int)
        step = self.voxels_per_cell / self.divisions
        self.grid = Grid(
            tuple((self.cell_counts * self.divisions).tolist()),
            scan_grid.affine @ make_affine(np.diag(step), (step - 1) / 2),
        )

    def compute_field(self, mask: Array, voxel_box: Box) -> Field:
        """Return the field of `mask`, which covers `voxel_box` of the scan grid."""
        unpadded = tuple(
            slice(int(span.start / ratio), math.ceil(span.stop / ratio))
            for span, ratio in zip(voxel_box, self.voxels_per_cell, strict=True)
        )
        cell_box = pad_box(
            unpadded, np.ceil(2.5 * SMOOTHING_MM / self.cell_mm), tuple(self.cell_counts)
        )
        occupancy = mask.astype(np.float32)
        for axis in range(3):
            fractions = _compute_overlap_matrix(
                cell_box[axis], voxel_box[axis], self.voxels_per_cell[axis]
            )
            occupancy = _apply_along_axis(fractions, occupancy, axis)

        inside = occupancy > min(OCCUPANCY_THRESHOLD, 0.9 * occupancy.max())
        values = _smooth_field(
            _compute_slice_distances(inside, occupancy, self.cell_mm), self.cell_mm
        )
        for axis, factor in enumerate(self.divisions):
            if factor > 1:
                values = _apply_along_axis(
                    _compute_upsampling_matrix(values.shape[axis], factor), values, axis
                )
                occupancy = occupancy.repeat(factor, axis)
        restore_thin_parts(values, occupancy)
        box = tuple(
            slice(span.start * factor, span.stop * factor)
            for span, factor in zip(cell_box, self.divisions.tolist(), strict=True)
        )
        return Field(box, values)

    def to_scan_box(self, field: Field) -> Box:
        return self.scan_grid.find_enclosing_box(self.grid.crop_to_box(field.box).corners_ras())

    def update_field(
        self, old: Field | None, labels: Array, label_value: int, changed_box: Box
    ) -> Field | None:
        """Recompute the field only around `changed_box`, which is much faster for a large organ."""
        radius_mm = 4 * max(SMOOTHING_MM, self.cell_mm[0] / 2) + 2 * self.cell_mm
        radius = np.ceil(radius_mm / self.scan_grid.spacing)
        # The field is invalid where this box truncates the structure, so only its centre is used.
        context_box = pad_box(changed_box, 2 * radius, labels.shape)
        mask_box = compute_bounding_box(mask := labels[context_box] == label_value)
        new = (
            self.compute_field(mask[mask_box], offset_box(context_box, mask_box))
            if mask_box
            else None
        )
        if old is None:
            return new
        box = compute_box_union(old.box, new.box) if new else old.box
        outside = old.values.min()
        values = paste_box(old.values, old.box, np.full(get_box_shape(box), outside), box)
        affected = self.scan_grid.crop_to_box(pad_box(changed_box, radius, labels.shape))
        patch_box = self.grid.find_enclosing_box(affected.corners_ras())
        patch = np.full(get_box_shape(patch_box), outside)
        if new:
            paste_box(new.values, new.box, patch, patch_box)
        return Field(box, paste_box(patch, patch_box, values, box))


def _apply_along_axis(matrix: Array, values: Array, axis: int) -> Array:
    """Apply a matrix to every line along one axis."""
    matrix = matrix.astype(np.float32)
    if axis == 0:
        return np.tensordot(matrix, values, 1)
    result: Array = matrix @ values if axis == 1 else values @ matrix.T
    return result


def _compute_overlap_matrix(cells: slice, voxels: slice, ratio: float) -> Array:
    """Return the fraction of each cell that each voxel covers."""
    starts = np.arange(cells.start, cells.stop)[:, None] * ratio
    edges = np.arange(voxels.start, voxels.stop)
    lengths: Array = np.minimum(starts + ratio, edges + 1) - np.maximum(starts, edges)
    return lengths.clip(min=0) / ratio


def _compute_upsampling_matrix(size: int, factor: int) -> Array:
    """Return the matrix of smoothed linear interpolation to `factor` nodes per cell."""
    positions = (np.arange(size * factor) + 0.5) / factor - 0.5
    weights = np.maximum(1 - np.abs(positions.clip(0, size - 1)[:, None] - np.arange(size)), 0)
    smoothed: Array = ndimage.gaussian_filter1d(weights, factor / 3, axis=0, mode="nearest")
    return smoothed


def _compute_slice_distances(inside: Array, occupancy: Array, cell_mm: Array) -> Array:
    """Return the signed distance to the outline within each slice.

    Smoothing it across slices interpolates shapes, where blurring the mask leaves staircase
    artefacts.
    """
    pixel_mm, max_distance_mm = cell_mm[1:].min(), 2.5 * cell_mm[0]
    connectivity_4 = ndimage.generate_binary_structure(2, 1)[None]
    at_outline = ndimage.binary_dilation(inside, connectivity_4) & ndimage.binary_dilation(
        ~inside, connectivity_4
    )
    distance = np.full(inside.shape, max_distance_mm, np.float32)
    for plane, outline in zip(distance, at_outline, strict=True):
        if outline.any():
            np.minimum(
                ndimage.distance_transform_edt(~outline, cell_mm[1:]) + pixel_mm / 2,
                max_distance_mm,
                out=plane,
            )
    signed = np.where(inside, distance, -distance)
    signed[at_outline] = ((occupancy - OCCUPANCY_THRESHOLD) * pixel_mm)[at_outline]

    # Clamp the outside distance to the nearby depth, or smoothing would flatten thin parts.
    window = 2 * np.ceil(max_distance_mm / cell_mm[1:] / 2).astype(int) + 1
    depth = ndimage.maximum_filter(signed, (3, *window))
    is_adjacent = ndimage.maximum_filter1d(inside, 3, axis=0)
    clamped: Array = np.where(is_adjacent, np.maximum(signed, -depth), signed)
    return clamped


def _smooth_field(distance: Array, cell_mm: Array) -> Array:
    def blur(values: Array) -> Array:
        for axis, size in enumerate(values.shape):
            sigma = max(SMOOTHING_MM, cell_mm[0] / 2) / cell_mm[axis]
            kernel = ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0, mode="nearest")
            values = _apply_along_axis(kernel, values, axis)
        return values

    # Adding the blurred residual (Tukey's twicing) smooths without shrinking.
    blurred = blur(distance)
    smooth: Array = blurred + blur(distance - blurred)
    return smooth
