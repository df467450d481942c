"""Conversion of labels to a scan's grid, and validation that they belong to that scan."""

from itertools import product

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import Category
from AbdoSegLib.errors import LabelAlignmentError
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.limits import compute_non_ct_window
from AbdoSegLib.imaging.resampling import reindex_to_grid, resample
from AbdoSegLib.imaging.volume import Array, Grid, Volume
from AbdoSegLib.segmentation.model import Segmentation

SAMPLING_MM = 4.0
SAMPLE_COUNT = 200
# Smaller structures are mostly partial volume.
MIN_VOLUME_ML = 20
FAT_THRESHOLD_HU = -30
PROBE_MM = 12
# A voxel that differs this much from its organ's median is an outlier.
OUTLIER_HU = 60
SEARCH_STEPS_MM = (16, 8, 4, 2)
MAX_SHIFT_MM = 9
# Aligned labels have at least this sharpness, and unrelated ones about 1.
MIN_SHARPNESS = 1.12
SUFFICIENT_SHARPNESS = 1.25
# A shift or a mirroring is named as the cause if undoing it gives this sharpness and gain.
MIN_EXPLAINED_SHARPNESS, MIN_GAIN = 1.17, 0.15
DIRECTIONS = ("left to right", "front to back", "head to foot")
# With fewer organs, low sharpness alone does not refute the labels.
MIN_ORGAN_COUNT = 3
# Below this mismatch, the organs are homogeneous at their given position.
MAX_IGNORED_MISMATCH = 0.22


def convert_to_grid(segmentation: Segmentation, grid: Grid, source_name: str) -> Segmentation:
    """Reindex or, if the voxels do not coincide, resample each layer."""
    if segmentation.labels.grid.matches(grid):
        return segmentation.with_affine(grid.affine)
    tubular_values = [s.id for s in segmentation.structures if s.is_tubular]
    layers = [
        reindex_to_grid(layer, grid) or _resample_layer(layer, grid, tubular_values)
        for layer in segmentation.layers
    ]
    if segmentation.labels.array.any() and not any(layer.array.any() for layer in layers):
        raise LabelAlignmentError(
            f"{source_name} is on another grid and outside the CT; give labels made for this CT."
        )
    return Segmentation.from_layers(layers, segmentation.structures, segmentation.metadata)


def _resample_layer(layer: Volume, grid: Grid, tubular_values: list[int]) -> Volume:
    array = resample(layer, grid, nearest=True, fill=0)
    # A thin vessel could fall between the voxel centres of a coarser grid.
    if (layer.grid.spacing.min() < grid.spacing.max()) and tubular_values:
        voxels = np.argwhere(np.isin(np.arange(256), tubular_values)[layer.array])
        indices = np.rint(grid.to_index(layer.grid.to_ras(voxels))).astype(int)
        is_inside = ((indices >= 0) & (indices < grid.shape)).all(axis=1)
        array[tuple(indices[is_inside].T)] = layer.array[tuple(voxels[is_inside].T)]
    return Volume(array, grid.affine)


def sample_organs(segmentation: Segmentation) -> Array:
    """Return (organ_count, SAMPLE_COUNT, 3) RAS points in the solid organs and great vessels."""
    grid, rng = segmentation.labels.grid, np.random.default_rng(0)
    strides = np.maximum(SAMPLING_MM // grid.spacing, 1).astype(int)
    sampled = segmentation.labels.array[tuple(slice(None, None, stride) for stride in strides)]
    indices = ndimage.value_indices(sampled, ignore_value=0)
    points = [
        grid.to_ras(rng.choice(np.column_stack(indices[s.id]), SAMPLE_COUNT) * strides)
        for s in segmentation.structures
        if (s.category is Category.SOLID_ORGAN or s.is_vessel)
        and s.id in indices
        and len(indices[s.id][0]) * strides.prod() * grid.voxel_ml >= MIN_VOLUME_ML
    ]
    return np.reshape(points, (-1, SAMPLE_COUNT, 3))


def compute_mismatch(scan: Volume, points_ras: Array) -> Array:
    """Return 0 where each organ's points have one intensity, and 1 where all are outliers."""
    indices = np.rint(scan.grid.to_index(points_ras)).astype(np.intp)
    # The mean of four neighbours in the slice halves the noise.
    values = np.zeros(indices.shape[:-1], np.float32)
    steps = np.delete(np.eye(3, dtype=np.intp), scan.grid.spacing.argmax(), axis=0)
    for step in (*steps, *-steps):
        neighbors = np.clip(indices + step, 0, np.subtract(scan.array.shape, 1))
        values += scan.array[tuple(np.moveaxis(neighbors, -1, 0))].clip(*SOFT_TISSUE_WINDOW_HU) / 4
    deviations = np.abs(values - np.median(values, axis=-1, keepdims=True)) / OUTLIER_HU
    return np.asarray(np.where(values < FAT_THRESHOLD_HU, 1, deviations.clip(0, 1)).mean((-2, -1)))


def compute_sharpness(scan: Volume, points_ras: Array) -> float:
    """Return the factor by which the mismatch rises when the points move by `PROBE_MM`.

    It averages the mean and the least of six directions. As a ratio, it is independent of the
    scan's noise and enhancement.
    """
    shifts = PROBE_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    mismatches = compute_mismatch(scan, points_ras + shifts[:, None, None]) + 0.01
    factors = mismatches[1:] / mismatches[0]
    return float(factors.mean() + factors.min()) / 2


def search_shift(scan: Volume, points_ras: Array) -> tuple[float, float]:
    """Return the length and the sharpness of the translation with the least mismatch."""
    shift, directions = np.zeros(3), np.array(list(product((0, -1, 1), repeat=3)))
    for step_mm in (SEARCH_STEPS_MM[0], *SEARCH_STEPS_MM):
        shifts = shift + step_mm * directions
        mismatches = compute_mismatch(scan, points_ras + shifts[:, None, None])
        shift = shifts[mismatches.argmin()]
    return float(np.linalg.norm(shift)), compute_sharpness(scan, points_ras + shift)


def validate_alignment(scan: Volume, segmentation: Segmentation) -> None:
    """Raise `LabelAlignmentError` if the labels are shifted, mirrored or another scan's.

    It needs a CT and a large solid organ or vessel, and passes anything else.
    """
    points = sample_organs(segmentation)
    if not len(points) or (sharpness := compute_sharpness(scan, points)) >= SUFFICIENT_SHARPNESS:
        return
    if compute_non_ct_window(scan) is not None:
        return
    distance_mm, shifted_sharpness = search_shift(scan, points)
    causes = {}
    if distance_mm > MAX_SHIFT_MM:
        causes[f"shifted by about {distance_mm:.0f} mm against the CT"] = shifted_sharpness
    else:
        sharpness = max(sharpness, shifted_sharpness)
    for axis in range(3):
        indices = scan.grid.to_index(points)
        indices[..., axis] = scan.array.shape[axis] - 1 - indices[..., axis]
        direction = DIRECTIONS[np.abs(scan.affine[:3, axis]).argmax()]
        _, causes[f"mirrored {direction}"] = search_shift(scan, scan.grid.to_ras(indices))

    cause = max(causes, key=causes.__getitem__)
    # One organ can fit somewhere else by chance.
    is_explained = causes[cause] >= max(MIN_EXPLAINED_SHARPNESS, sharpness + MIN_GAIN) and (
        len(points) > 1 or sharpness < 1
    )
    if not is_explained:
        is_homogeneous = compute_mismatch(scan, points) < MAX_IGNORED_MISMATCH
        if sharpness >= MIN_SHARPNESS or len(points) < MIN_ORGAN_COUNT or is_homogeneous:
            return
        cause = "those of another patient or scan"
    raise LabelAlignmentError(f"The labels seem to be {cause}; give labels made for this CT.")
