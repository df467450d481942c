"""Parallel slices as one volume, also if they are unevenly spaced or tilted."""

import re
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import ndimage

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.dicom.slices import Slice, read_planes
from AbdoSegLib.imaging.limits import validate_size
from AbdoSegLib.imaging.regridding import (
    compute_even_depths,
    create_orthogonal_grid,
    resample_to_orthogonal_grid,
)
from AbdoSegLib.imaging.volume import RAS_TO_LPS, Array, Grid, Volume, make_affine

# How far a slice may lie from its position in an even stack.
POSITION_TOLERANCE_MM = 0.3
# The same, for positions that were rounded to whole millimetres.
ROUNDED_POSITION_TOLERANCE_MM = 1.0
SAME_POSITION_MM = 0.01
# The values of RescaleType for material maps of dual-energy CT.
NON_HOUNSFIELD_PATTERN = re.compile(r"MG|UG|G/|Z_?EFF|^EDW?$|PCT|%", re.IGNORECASE)
# A gap this many times as wide as most of those around it is a missing slice.
MISSING_SLICE_GAP_RATIO = 1.75
GAP_WINDOW_SIZE = 7


def compute_normal(item: Slice) -> Array:
    normal = np.cross(item.steps[:, 1], item.steps[:, 0])
    unit: Array = normal / np.linalg.norm(normal)
    return unit


class Stack:
    """`grid` is that of the slices if they are even and untilted, and else the nearest such."""

    def __init__(self, slices: list[Slice]) -> None:
        first, normal = slices[0], compute_normal(slices[0])
        validate_size((len(slices), *first.shape))
        self.slices = sorted(slices, key=lambda item: float(item.position @ normal))
        offsets = np.array([item.position for item in self.slices]) - self.slices[0].position
        self._depths = depths = offsets @ normal
        _validate_gaps(np.diff(depths))
        _validate_rescale(self.slices)
        is_rounded = all((item.position[2] % 1 == 0) for item in slices)
        tolerance_mm = ROUNDED_POSITION_TOLERANCE_MM if is_rounded else POSITION_TOLERANCE_MM
        direction = offsets[-1] / depths[-1]
        if np.abs(offsets - np.outer(depths, direction)).max() > POSITION_TOLERANCE_MM:
            raise InputError(
                "The slices' ImagePositionPatient values do not lie along one line; "
                "export one stack on its own."
            )
        if np.abs(direction - normal).max() * depths[-1] <= POSITION_TOLERANCE_MM:
            direction = normal

        even = np.linspace(0, depths[-1], len(depths))
        self.is_even = np.abs(depths - even).max() <= min(tolerance_mm, even[1] / 3)
        self._even_depths = even if self.is_even else compute_even_depths(depths)
        axes = np.column_stack([self._even_depths[1] * direction, first.steps])
        affine = RAS_TO_LPS @ make_affine(axes, self.slices[0].position)
        self._even_grid = Grid((len(self._even_depths), *first.shape), affine)
        self.grid = create_orthogonal_grid(self._even_grid)
        self.is_resampled = not (self.is_even and self.grid.matches(self._even_grid))
        validate_size(self.grid.shape)

    def get_slice_grid(self, item: Slice) -> Grid:
        axes = np.column_stack([compute_normal(item), item.steps])
        return Grid((1, *item.shape), RAS_TO_LPS @ make_affine(axes, item.position))

    def read_volume(self) -> Volume:
        array = np.empty((len(self.slices), *self.slices[0].shape), np.int16)
        by_file: dict[Path, dict[int, Slice]] = defaultdict(dict)
        for index, item in enumerate(self.slices):
            by_file[item.path][index] = item
        # pydicom's warnings quote the header.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda slices: read_planes(slices, array), by_file.values()))
        return resample_to_orthogonal_grid(
            Volume(
                array if self.is_even else self._interpolate_slices(array), self._even_grid.affine
            )
        )

    def _interpolate_slices(self, array: Array) -> Array:
        indices = np.interp(self._even_depths, self._depths, np.arange(len(array)))
        even = np.empty(self._even_grid.shape, np.int16)
        for plane, index in zip(even, indices.tolist(), strict=True):
            lower_index = min(int(index), len(array) - 2)
            fraction = np.float32(index - lower_index)
            plane[...] = np.rint(
                (1 - fraction) * array[lower_index] + fraction * array[lower_index + 1]
            )
        return even


def _validate_rescale(slices: list[Slice]) -> None:
    for keyword, default in (("RescaleSlope", 1), ("RescaleIntercept", 0)):
        values = {item.attributes[keyword] for item in slices}
        if "" in values and any(value and float(value) != default for value in values):
            raise InputError(
                f"Some slices lack {keyword}, so their Hounsfield units are unknown; "
                "export the series again."
            )
    if any(NON_HOUNSFIELD_PATTERN.search(item.attributes["RescaleType"]) for item in slices):
        raise InputError(
            "The series' RescaleType is not Hounsfield units; give the CT, not a material map."
        )


def _validate_gaps(gaps: Array) -> None:
    if gaps.min() < SAME_POSITION_MM:
        raise InputError(
            "Different slices have the same ImagePositionPatient, as if from several acquisitions, "
            "and no attribute separates them; export one acquisition on its own."
        )
    local_gaps = ndimage.median_filter(gaps, GAP_WINDOW_SIZE, mode="mirror")
    worst_index = int((gaps / local_gaps).argmax())
    if gaps[worst_index] > MISSING_SLICE_GAP_RATIO * local_gaps[worst_index]:
        raise InputError(
            f"Slices are missing: after slice {worst_index + 1} of {len(gaps) + 1} comes a gap of "
            f"{gaps[worst_index]:.3g} mm, not {local_gaps[worst_index]:.3g}; copy or export the "
            "whole series again."
        )
