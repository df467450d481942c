"""Grids, volumes, and boxes of voxels."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from AbdoSegLib.errors import InputError

Array = NDArray[Any]
Box = tuple[slice, ...]

# Columns are the RAS directions of array axes that run superior, anterior and right.
SUPERIOR_ANTERIOR_RIGHT_AXES = np.eye(3)[:, ::-1]
# Converts RAS to LPS, and is its own inverse.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# SimpleITK, VTK and Slicer use (i, j, k) for the array index [k, j, i].
REVERSE_INDEX = np.eye(4)[:, [2, 1, 0, 3]]


def transform_points(affine: Array, points: ArrayLike) -> Array:
    """Apply a 4 x 4 matrix to points of shape (..., 3)."""
    transformed: Array = np.asarray(points) @ affine[:3, :3].T + affine[:3, 3]
    return transformed


def make_affine(linear: ArrayLike, offset: ArrayLike) -> Array:
    affine = np.eye(4)
    affine[:3, :3] = linear
    affine[:3, 3] = offset
    return affine


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel positions. `affine` maps an array index, in the array's axis order, to RAS mm."""

    shape: tuple[int, ...]
    affine: Array

    @classmethod
    def create_axis_aligned(
        cls, center_ras: ArrayLike, shape: ArrayLike, spacing: ArrayLike
    ) -> "Grid":
        """Create a grid whose axes run superior, anterior and right. `spacing` is in mm."""
        counts = np.asarray(shape, dtype=int)
        linear = SUPERIOR_ANTERIOR_RIGHT_AXES * np.asarray(spacing)
        origin = np.asarray(center_ras) - linear @ (counts - 1) / 2
        return cls(tuple(counts.tolist()), make_affine(linear, origin))

    @property
    def spacing(self) -> Array:
        lengths: Array = np.linalg.norm(self.affine[:3, :3], axis=0)
        return lengths

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    def to_ras(self, indices: ArrayLike) -> Array:
        return transform_points(self.affine, indices)

    def to_index(self, points_ras: ArrayLike) -> Array:
        return transform_points(np.linalg.inv(self.affine), points_ras)

    def contains(self, points_ras: ArrayLike) -> Array:
        offsets = self.to_index(points_ras) + 0.5
        return np.asarray(((offsets >= 0) & (offsets <= self.shape)).all(axis=-1))

    def corners_ras(self) -> Array:
        """Return the eight outer corners, half a voxel beyond the outermost centres."""
        return self.to_ras(list(product(*[(-0.5, size - 0.5) for size in self.shape])))

    def find_enclosing_box(self, points_ras: ArrayLike) -> Box:
        """Return the box of voxel centres in the points' index range, clipped to the grid."""
        indices = self.to_index(points_ras)
        starts = np.clip(np.ceil(indices.min(axis=0)), 0, self.shape).astype(int)
        stops = np.clip(np.floor(indices.max(axis=0)) + 1, 0, self.shape).astype(int)
        return tuple(map(slice, starts.tolist(), stops.tolist()))

    def crop_to_box(self, box: Box) -> "Grid":
        origin = self.to_ras([span.start for span in box])
        return Grid(get_box_shape(box), make_affine(self.affine[:3, :3], origin))

    def describe(self) -> str:
        """Format the geometry for an error message."""
        spacing, origin = self.spacing.round(2).tolist(), self.affine[:3, 3].round(1).tolist()
        return f"shape {self.shape}, spacing {spacing} mm, origin {origin} mm"

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(
            self.corners_ras(), other.corners_ras(), atol=0.1
        )


@dataclass(frozen=True, eq=False)
class Volume:
    """A scan or a label map: an `array`, and a 4 x 4 `affine` from its index to RAS mm.

    The array has three axes, and may have a fourth for a label file's layers. The affine is copied,
    and the array is not. Another shape, or an affine that is singular or not finite, raises
    `InputError`.

        scan = Volume(hounsfield, np.diag([2.5, 0.8, 0.8, 1]))
    """

    array: Array
    affine: Array

    def __post_init__(self) -> None:
        if np.ndim(self.array) not in (3, 4):
            raise InputError(
                f"A volume's array has the shape {np.shape(self.array)}; give one with three axes."
            )
        affine = np.array(self.affine, np.float64)
        is_affine = affine.shape == (4, 4) and np.isfinite(affine).all()
        if (
            not is_affine
            or np.abs(affine[3] - (0, 0, 0, 1)).max() > 1e-6
            or not np.linalg.det(affine)
        ):
            raise InputError(
                f"A volume's affine is {affine.tolist()}; give a finite, invertible 4 x 4 matrix "
                "whose last row is 0, 0, 0, 1."
            )
        object.__setattr__(self, "array", np.asarray(self.array))
        object.__setattr__(self, "affine", affine)

    @property
    def grid(self) -> Grid:
        return Grid(self.array.shape, self.affine)

    def crop_to_box(self, box: Box) -> "Volume":
        return Volume(self.array[box], self.grid.crop_to_box(box).affine)

    def sample_nearest(self, points_ras: Array, fill_value: float = 0) -> Array:
        """Return the value of the voxel that contains each point, or `fill_value` outside."""
        indices = self.grid.to_index(points_ras.reshape(-1, 3)).T
        values: Array = ndimage.map_coordinates(
            self.array, indices, order=0, mode="grid-constant", cval=fill_value
        )
        return values.reshape(points_ras.shape[:-1])

    def with_array(self, array: Array) -> "Volume":
        return Volume(array, self.affine)


def pad_box(box: Box, margin: ArrayLike, shape: tuple[int, ...]) -> Box:
    """Pad `box` by `margin` voxels on each side, and clip it to `shape`."""
    margins = np.broadcast_to(margin, len(box)).astype(int).tolist()
    return tuple(
        slice(max(span.start - padding, 0), min(span.stop + padding, size))
        for span, padding, size in zip(box, margins, shape, strict=True)
    )


def compute_box_union(*boxes: Box) -> Box:
    """Return the smallest box that contains all `boxes`."""
    return tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*boxes, strict=True)
    )


def compute_local_intersection(box: Box, other: Box) -> Box:
    """Return the intersection of two boxes, relative to the start of `box`."""
    return tuple(
        slice(max(b.start - a.start, 0), max(min(a.stop, b.stop) - a.start, 0))
        for a, b in zip(box, other, strict=True)
    )


def get_box_shape(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def paste_box(source: Array, source_box: Box, target: Array, target_box: Box) -> Array:
    """Copy `source` into `target` where the boxes that they cover overlap. Return `target`."""
    overlap = source[compute_local_intersection(source_box, target_box)]
    target[compute_local_intersection(target_box, source_box)] = overlap
    return target


def offset_box(outer: Box, inner: Box) -> Box:
    """Convert `inner`, which is relative to the start of `outer`, to absolute indices."""
    return tuple(
        slice(o.start + i.start, o.start + i.stop) for o, i in zip(outer, inner, strict=True)
    )


def compute_bounding_boxes(label_map: Array) -> dict[int, Box]:
    """Return the bounding box of each non-zero label value."""
    outer = compute_bounding_box(label_map)
    boxes = ndimage.find_objects(label_map[outer]) if outer else []
    return {value: offset_box(outer, box) for value, box in enumerate(boxes, 1) if outer and box}


def get_boundary_voxels(array: Array) -> Array:
    """Return the values on the array's six faces, as a 1D array."""
    faces = [np.moveaxis(array, axis, 0)[end] for axis in range(3) for end in (0, -1)]
    return np.concatenate(faces, axis=None)


def compute_bounding_box(array: Array) -> Box | None:
    """Return the bounding box of the non-zero voxels, or None if there are none."""
    plane = array.max(axis=0)
    profiles = (array.max(axis=(1, 2)), plane.max(axis=1), plane.max(axis=0))
    nonzero = [np.flatnonzero(profile) for profile in profiles]
    if not nonzero[0].size:
        return None
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in nonzero)
