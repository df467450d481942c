"""The limits on a volume's size, geometry and values."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from AbdoSegLib.errors import DamagedFileError, InputError, ScanRefusedError
from AbdoSegLib.imaging.volume import Array, Volume

MAX_VOXELS = 1024 * 1024 * 2000
MIN_VOXELS_PER_AXIS = 8
MIN_SPACING_MM, MAX_SPACING_MM = 0.005, 12
MAX_EXTENT_MM = 2500
# Fat is near -100 HU, so a scan clipped to a soft-tissue window still goes below this.
MAX_FAT_HU = -50
MIN_TISSUE_HU = 50
# Soft tissue lies here in stored values that lack their intercept of -1024. Little bone does.
OFFSET_TISSUE_RANGE = (880, 1150)
MAX_OFFSET_TISSUE_FRACTION = 0.1


def create_damage_error(path: Path) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged or truncated; copy or export it again.")


def create_geometry_error(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} does not determine its voxels' positions, as its {cause}; "
        "export it again from the source."
    )


@np.errstate(all="ignore")
def is_invertible(affine: Array) -> bool:
    """Whether `affine` is finite, and its axes are far from coplanar."""
    linear = affine[:3, :3]
    is_finite = (np.abs(affine) < 1e9).all()
    return bool(is_finite and abs(np.linalg.det(linear / np.linalg.norm(linear, axis=0))) > 0.1)


def validate_shape(sizes: Sequence[int], path: Path, *, allow_layers: bool = False) -> None:
    """Validate a header's `sizes`, of which the first three are spatial."""
    if min(sizes) < 1:
        raise create_damage_error(path)
    if len(sizes) < 3 or (math.prod(sizes[3:]) > 1 and not allow_layers):
        raise InputError(f"{path} is not a single 3D volume; export one volume on its own.")
    validate_size(sizes)


def validate_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise ScanRefusedError(
            f"The scan has more than {MAX_VOXELS:,} voxels; crop or downsample it first."
        )


def validate_volume(scan: Volume) -> tuple[float, float]:
    """Refuse an implausible shape or spacing, and return the minimum and maximum value."""
    grid = scan.grid
    if len(grid.shape) != 3 or min(grid.shape) < MIN_VOXELS_PER_AXIS:
        raise ScanRefusedError(
            f"The scan is not a volume of at least {MIN_VOXELS_PER_AXIS} grey slices; "
            "give the whole CT series."
        )
    spacing = grid.spacing
    is_in_range = spacing.min() >= MIN_SPACING_MM and spacing.max() <= MAX_SPACING_MM
    if not is_in_range or (spacing * grid.shape).max() > MAX_EXTENT_MM:
        raise ScanRefusedError(
            f"The scan's spacing {spacing.round(4)} is outside {MIN_SPACING_MM} to "
            f"{MAX_SPACING_MM} mm, or gives a side over {MAX_EXTENT_MM} mm; check its spacing "
            "and units, or use a series with thinner slices."
        )
    minimum, maximum = scan.array.min(), scan.array.max()
    if not np.isfinite([minimum, maximum]).all():
        raise ScanRefusedError(
            "The scan holds NaN or infinite values; export it again from the DICOM."
        )
    return minimum, maximum


def validate_ct(scan: Volume) -> None:
    minimum, maximum = validate_volume(scan)
    if minimum > MAX_FAT_HU or maximum < MIN_TISSUE_HU:
        raise ScanRefusedError(
            f"The scan's values run from {minimum:g} to {maximum:g}, which cannot be "
            "Hounsfield units; give the CT, not an MR, a label map or a rescaled copy."
        )
    sample, (low, high) = scan.array[::4, ::4, ::4], OFFSET_TISSUE_RANGE
    if np.mean((sample > low) & (sample < high)) > MAX_OFFSET_TISSUE_FRACTION:
        raise ScanRefusedError(
            "The scan's soft tissue is near 1024, not 0 Hounsfield units, so RescaleIntercept or "
            "scl_inter was lost; export it again from the source."
        )


def compute_intensity_range(scan: Volume) -> tuple[float, float]:
    """Return the 1st and 99.5th percentiles."""
    low, high = np.percentile(scan.array[::2, ::4, ::4], (1, 99.5)).tolist()
    return low, max(high, low + 1e-6)


def compute_non_ct_window(scan: Volume) -> tuple[float, float] | None:
    """Return a window for a scan of another modality, or None for Hounsfield units."""
    return None if scan.array[::4, ::4, ::4].min() <= MAX_FAT_HU else compute_intensity_range(scan)
