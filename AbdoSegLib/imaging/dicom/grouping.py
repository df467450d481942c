"""Grouping slices into stacks, each with one series, pixel grid and acquisition."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from AbdoSegLib.imaging.dicom.slices import Slice, read_planes
from AbdoSegLib.imaging.dicom.stack import SAME_POSITION_MM, compute_normal
from AbdoSegLib.imaging.limits import MIN_VOXELS_PER_AXIS, validate_size
from AbdoSegLib.imaging.volume import Array

# Two slices share a pixel grid if rounding moves no pixel by more than this fraction of one.
PIXEL_GRID_TOLERANCE = 0.5
# The cosine between the normals of slices that belong to one scan, and not to a reference image.
MIN_PARALLEL_COSINE = 0.98


@dataclass(frozen=True)
class SliceGroup:
    """`conflict` names the attribute in which a few other slices of the same scan differ."""

    slices: list[Slice]
    conflict: str | None = None


def group_slices(slices: list[Slice]) -> list[SliceGroup]:
    counts = Counter(item.attributes["SeriesInstanceUID"] for item in slices)

    def get_series_key(item: Slice) -> tuple[str, str]:
        """Anonymisers can blank the UID, or give each file its own."""
        uid = item.attributes["SeriesInstanceUID"]
        return (uid, "") if uid and counts[uid] > 1 else ("", item.attributes["SeriesNumber"])

    groups = []
    for series in _group_by(slices, get_series_key).values():
        grids = _group_by_pixel_grid(series)
        outliers = [item for grid in grids if len(grid) < MIN_VOXELS_PER_AXIS for item in grid]
        for grid in grids:
            if len(grid) >= MIN_VOXELS_PER_AXIS:
                conflict = _find_conflict(grid, outliers)
                acquisitions = _split_acquisitions(_remove_duplicates(grid))
                groups += [SliceGroup(acquisition, conflict) for acquisition in acquisitions]
    return groups


def get_sort_key(number: str) -> tuple[int, str]:
    return len(number), number


def _group_by[Key](slices: Iterable[Slice], key: Callable[[Slice], Key]) -> dict[Key, list[Slice]]:
    groups = defaultdict(list)
    for item in slices:
        groups[key(item)].append(item)
    return groups


def _group_by_pixel_grid(slices: list[Slice]) -> list[list[Slice]]:
    groups: list[list[Slice]] = []
    for item in slices:
        group = next((group for group in groups if not _compare_grids(group[0], item)), None)
        if group is None:
            groups.append(group := [])
        group.append(item)
    return groups


def _compare_grids(first: Slice, second: Slice) -> str | None:
    """Return the attribute that differs, if any does."""
    if first.shape != second.shape:
        return "Rows or Columns"
    first_spacing, second_spacing = (np.linalg.norm(s.steps, axis=0) for s in (first, second))
    tolerance_mm = PIXEL_GRID_TOLERANCE * first_spacing / first.shape
    if (np.abs(first.steps - second.steps) <= tolerance_mm).all():
        return None
    is_same_spacing = (np.abs(first_spacing - second_spacing) <= tolerance_mm).all()
    return "ImageOrientationPatient" if is_same_spacing else "PixelSpacing"


def _find_conflict(slices: list[Slice], outliers: list[Slice]) -> str | None:
    """Leaving out a parallel slice at a position of its own would shorten the scan."""
    normal, depths = compute_normal(slices[0]), _compute_depths(slices)
    for item in outliers:
        is_parallel = abs(compute_normal(item) @ normal) > MIN_PARALLEL_COSINE
        distance_mm = np.abs(depths - item.position @ normal).min()
        if is_parallel and SAME_POSITION_MM < distance_mm < 2 * np.ptp(depths) / len(depths):
            return _compare_grids(slices[0], item)
    return None


def _remove_duplicates(slices: list[Slice]) -> list[Slice]:
    """Drop each slice with another's position and pixels, whatever its UID."""
    distinct, mismatch_count = [], 0
    for candidates in _group_by(slices, lambda item: tuple(item.position.round(2))).values():
        # Many mismatches mean several phases, which need not all be decoded here.
        if len(candidates) > 1 and mismatch_count < MIN_VOXELS_PER_AXIS:
            by_pixels = _group_by(candidates, _read_pixel_bytes)
            mismatch_count += len(by_pixels) == len(candidates)
            candidates = [copies[0] for copies in by_pixels.values()]
        distinct += candidates
    return distinct


def _read_pixel_bytes(item: Slice) -> bytes:
    if item.frame_index is not None:
        # Decoding a multi-frame file for each frame would take quadratic time.
        return f"{item.attributes['SOPInstanceUID']} {item.frame_index}".encode()
    validate_size(item.shape)
    read_planes({0: item}, pixels := np.empty((1, *item.shape), np.int16))
    return pixels.tobytes()


def _split_acquisitions(slices: list[Slice]) -> list[list[Slice]]:
    """A short acquisition counts only if it covers positions that no long one does."""
    acquisitions = _split_at_overlaps(slices, "AcquisitionNumber")
    for keyword in ("SeriesNumber", "AcquisitionTime"):
        acquisitions = [
            part
            for group in acquisitions
            for part in (_split_at_overlaps(group, keyword) if _has_repeats(group) else [group])
        ]
    long_groups = [group for group in acquisitions if len(group) >= MIN_VOXELS_PER_AXIS]
    if not long_groups:
        return []
    covered = _compute_depths([item for group in long_groups for item in group])
    low, high = covered.min() - SAME_POSITION_MM, covered.max() + SAME_POSITION_MM
    return [
        group
        for group in acquisitions
        if len(group) >= MIN_VOXELS_PER_AXIS
        or not all(low < depth < high for depth in _compute_depths(group))
    ]


def _has_repeats(slices: list[Slice]) -> bool:
    return bool((np.diff(np.sort(_compute_depths(slices))) < SAME_POSITION_MM).any())


def _split_at_overlaps(slices: list[Slice], keyword: str) -> list[list[Slice]]:
    """One acquisition may have many values of `keyword`. The next starts where ranges overlap."""
    parts = _group_by(slices, lambda item: get_sort_key(item.attributes[keyword]))
    groups: list[list[Slice]] = []
    normal, low, high = compute_normal(slices[0]), np.inf, np.inf
    for _, part in sorted(parts.items()):
        depths = np.array([item.position for item in part]) @ normal
        overlaps = depths.min() < high + SAME_POSITION_MM and depths.max() > low - SAME_POSITION_MM
        if overlaps or not groups:
            groups.append([])
            low, high = np.inf, -np.inf
        groups[-1] += part
        low, high = min(low, depths.min()), max(high, depths.max())
    # Interleaved values on one even sequence of positions are not separate acquisitions.
    are_stacks = all(len(g) >= MIN_VOXELS_PER_AXIS and _is_evenly_spaced(g) for g in groups)
    if not are_stacks and _is_evenly_spaced(slices):
        return [slices]
    return groups


def _is_evenly_spaced(slices: list[Slice]) -> bool:
    gaps = np.diff(np.sort(_compute_depths(slices)))
    return not len(gaps) or bool(gaps.max() < 1.5 * gaps.min())


def _compute_depths(slices: list[Slice]) -> Array:
    depths: Array = np.array([item.position for item in slices]) @ compute_normal(slices[0])
    return depths
