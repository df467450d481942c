"""A region of interest (ROI): a box in RAS space, possibly rotated."""

import json
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import RAS_TO_LPS, Array, Grid, make_affine


@dataclass(frozen=True, eq=False)
class RegionOfInterest:
    """The columns of `axes` are the unit RAS directions of the sides in `size_mm`."""

    center_ras: Array
    size_mm: Array
    axes: Array = field(default_factory=lambda: np.eye(3))

    @classmethod
    def from_points(cls, points_ras: ArrayLike) -> "RegionOfInterest":
        """Return the smallest axis-aligned ROI that contains the points."""
        points = np.asarray(points_ras)
        low, high = points.min(axis=0), points.max(axis=0)
        return cls((low + high) / 2, high - low)

    def corners_ras(self) -> Array:
        signs = np.array(list(product((-0.5, 0.5), repeat=3)))
        corners: Array = self.center_ras + (signs * self.size_mm) @ self.axes.T
        return corners

    def contains(self, points_ras: Array) -> Array:
        offsets = (points_ras - self.center_ras) @ np.linalg.inv(self.axes).T
        return np.asarray((np.abs(offsets) <= self.size_mm / 2 + 1e-6).all(axis=-1))

    def create_mask(self, grid: Grid) -> Array:
        """Return a mask of the voxels of `grid` whose centres are in the ROI."""
        to_offsets = np.linalg.solve(make_affine(self.axes, self.center_ras), grid.affine)
        indices = np.indices(grid.shape, np.float32, sparse=True)
        inside = np.ones(grid.shape, bool)
        for (*steps, start), size in zip(
            to_offsets[:3].tolist(), self.size_mm.tolist(), strict=True
        ):
            offsets = sum(
                (step * index for step, index in zip(steps, indices, strict=True) if step), start
            )
            inside &= np.abs(offsets) <= size / 2
        return inside

    def pad(self, margin_mm: ArrayLike) -> "RegionOfInterest":
        return replace(self, size_mm=self.size_mm + 2 * np.asarray(margin_mm))

    def clip_to_grid(self, grid: Grid) -> "RegionOfInterest":
        """Return the intersection of the axis-aligned bounds of the ROI and of `grid`."""
        corners, grid_corners = self.corners_ras(), grid.corners_ras()
        low = np.maximum(corners.min(axis=0), grid_corners.min(axis=0))
        high = np.minimum(corners.max(axis=0), grid_corners.max(axis=0))
        return RegionOfInterest((low + high) / 2, np.maximum(high - low, 0))

    def create_grid(self, voxel_mm: float) -> Grid:
        """Return a grid of cubic voxels that covers an axis-aligned ROI."""
        counts = np.ceil(self.size_mm[::-1] / voxel_mm - 1e-3)
        return Grid.create_axis_aligned(self.center_ras, counts, voxel_mm)

    def check_overlaps(self, grid: Grid) -> None:
        if 0 in (
            *self.clip_to_grid(grid).size_mm,
            *grid.crop_to_box(grid.find_enclosing_box(self.corners_ras())).shape,
        ):
            raise InputError(
                f"The crop lies outside the scan (its centre is at RAS "
                f"{np.round(self.center_ras).tolist()} mm); draw it on this scan."
            )


def read_roi(path: Path | str) -> RegionOfInterest:
    """Read the region of interest that Slicer saves as `.mrk.json`."""
    try:
        markups = json.loads(Path(path).read_bytes())["markups"]
        (roi,) = (markup for markup in markups if markup["type"] == "ROI")
        to_ras = {"LPS": RAS_TO_LPS[:3, :3], "RAS": np.eye(3)}[roi.get("coordinateSystem", "LPS")]
        units = roi.get("coordinateUnits", "mm")
        mm_per_unit = {"mm": 1, "um": 1e-3}[units if isinstance(units, str) else units[0]]
        # Slicer moves the ROI to its control point, if it has one.
        positions = [
            point["position"] for point in roi.get("controlPoints", []) if point.get("position")
        ]
        center = (
            np.array(positions[0] if len(positions) == 1 else roi["center"], float).reshape(3)
            * mm_per_unit
        )
        size = np.array(roi["size"], float).reshape(3) * mm_per_unit
        axes = np.array(roi.get("orientation", np.eye(3)), float).reshape(3, 3)
    except OSError as error:
        raise InputError(f"The crop {path} cannot be opened; check the path.") from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not valid JSON at line {error.lineno}; save the ROI from Slicer again."
        ) from error
    except (
        ValueError,
        KeyError,
        TypeError,
        IndexError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{path} does not hold exactly one complete ROI; save it from Slicer as .mrk.json."
        ) from error
    is_box = np.isfinite([*center, *size]).all() and np.allclose(
        axes.T @ axes, np.eye(3), atol=0.01
    )
    if not is_box or size.min() <= 0 or roi.get("insideOut"):
        raise InputError(f"The ROI in {path} is empty, inside out or not a box; draw it again.")
    return RegionOfInterest(to_ras @ center, size, to_ras @ axes)
