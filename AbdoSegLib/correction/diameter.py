"""A lesion or collection from one diameter that the user drags across it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib.anatomy import (
    FIRST_CUSTOM_LABEL,
    KNOWN_STRUCTURES,
    MAX_LABEL,
    Structure,
    StructureTable,
)
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.resampling import resample, resample_windowed
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Box, Volume
from AbdoSegLib.segmentation import Segmentation

DIAMETER_RANGE_MM = (4.0, 250.0)
# Lengths below are in units of the dragged radius.
VOXEL_SIZE, GRID_RADIUS, MAX_RADIUS = 1 / 14, 1.5, 1.1
# The prior is a spheroid with this radius across the diameter.
PRIOR_WIDTH = 0.85
PRIOR_SLOPE = 6.0
# Intensities are sampled inside this spheroid along the diameter, and in this shell.
CORE_RADII, SHELL_RADII = (0.85, 0.4), (1.05, 1.4)
SMOOTHING_SIGMA = 0.11
NOISE_SIGMA_MM = 1.0
BIN_HU, HISTOGRAM_SIGMA_BINS = 4, 1.5
MIN_TISSUE_HU, MIN_DENSITY = -20.0, 1e-4
LOG_RATIO_RANGE = (-4.0, 2.0)


@dataclass(frozen=True, eq=False)
class Lesion:
    """`mask` covers `box` of the scan. `diameter_mm` is the longest in any direction."""

    box: Box
    mask: Array
    volume_ml: float
    diameter_mm: float

    @property
    def summary(self) -> str:
        return f"{self.volume_ml:.1f} ml, longest diameter {self.diameter_mm:.0f} mm"


def segment_lesion(scan: Volume, start_ras: Array, end_ras: Array) -> Lesion:
    """Return the lesion whose longest diameter in a slice runs from `start_ras` to `end_ras`.

    Each voxel's score is the log-likelihood ratio of its intensity, between the line's surroundings
    and a shell outside the line's ends, plus a spheroid prior.
    """
    start_ras, end_ras = np.asarray(start_ras, float), np.asarray(end_ras, float)
    center_ras, radius_mm = (
        (start_ras + end_ras) / 2,
        float(np.linalg.norm(end_ras - start_ras)) / 2,
    )
    if not scan.grid.contains([start_ras, end_ras]).all():
        raise InputError(
            "The diameter lies outside the scan; give RAS millimetres, as Slicer does."
        )
    if not DIAMETER_RANGE_MM[0] <= 2 * radius_mm <= DIAMETER_RANGE_MM[1]:
        raise InputError(
            f"The diameter is {2 * radius_mm:.0f} mm long; drag one of {DIAMETER_RANGE_MM[0]:g} to "
            f"{DIAMETER_RANGE_MM[1]:g} mm."
        )
    voxel_mm = VOXEL_SIZE * radius_mm
    roi = RegionOfInterest(center_ras, np.full(3, 2 * GRID_RADIUS * radius_mm))
    grid = roi.create_grid(voxel_mm)
    offsets = (grid.to_ras(np.moveaxis(np.indices(grid.shape), 0, -1)) - center_ras) / radius_mm
    radii = np.linalg.norm(offsets, axis=-1)
    along = offsets @ (end_ras - center_ras) / radius_mm
    across = np.sqrt(np.maximum(radii**2 - along**2, 0))

    intensities_hu = ndimage.gaussian_filter(
        resample_windowed(scan, grid, SOFT_TISSUE_WINDOW_HU),
        NOISE_SIGMA_MM / voxel_mm,
        mode="nearest",
    )
    bins = ((intensities_hu - intensities_hu.min()) // BIN_HU).astype(int)
    core_mask = np.hypot(along / CORE_RADII[0], across / CORE_RADII[1]) <= 1
    shell_mask = (radii >= SHELL_RADII[0]) & (radii <= SHELL_RADII[1])
    # Fat and gas would dilute the host organ's share of the shell, and make it look like lesion.
    if (tissue_mask := shell_mask & (intensities_hu > MIN_TISSUE_HU)).any():
        shell_mask = tissue_mask
    inside, outside = (_estimate_density(bins, mask) for mask in (core_mask, shell_mask))
    log_ratios = np.log(inside / outside).clip(*LOG_RATIO_RANGE)[bins]
    is_fat = (intensities_hu <= MIN_TISSUE_HU) & (inside[bins] < 10 * MIN_DENSITY)
    log_ratios[is_fat] = LOG_RATIO_RANGE[0]
    log_ratios = ndimage.gaussian_filter(log_ratios, SMOOTHING_SIGMA / VOXEL_SIZE)
    scores = log_ratios + PRIOR_SLOPE * (1 - np.hypot(along, across / PRIOR_WIDTH))
    # The user's line is inside the lesion, and nothing far beyond its ends is.
    scores = np.maximum(scores, PRIOR_SLOPE * 0.2 * (1 - np.hypot(along, across / 0.2)))
    scores = np.minimum(scores, PRIOR_SLOPE * (MAX_RADIUS - radii))
    components, _ = ndimage.label(scores > 0)
    mask = ndimage.binary_fill_holes(components == components.flat[radii.argmin()])
    scores = np.where(mask, 1, -1) * np.abs(scores)

    box = scan.grid.find_enclosing_box(roi.pad(scan.grid.spacing.max() / 2).corners_ras())
    scan_grid = scan.grid.crop_to_box(box)
    scan_scores = resample(Volume(scores.astype(np.float32), grid.affine), scan_grid, fill=-99)
    # A lesion that is thinner than a slice keeps its best voxel.
    scan_mask = (scan_scores > 0) | (scan_scores == scan_scores.max())
    surface_ras = grid.to_ras(np.argwhere(mask & ~ndimage.binary_erosion(mask)))
    diameter_mm = float(spatial.distance.pdist(surface_ras).max()) + voxel_mm / 2
    return Lesion(box, scan_mask, int(scan_mask.sum()) * scan.grid.voxel_ml, diameter_mm)


def _estimate_density(bins: Array, mask: Array) -> Array:
    counts = np.bincount(bins[mask], minlength=bins.max() + 1) / np.count_nonzero(mask)
    return np.asarray(ndimage.gaussian_filter1d(counts, HISTOGRAM_SIGMA_BINS) + MIN_DENSITY)


def create_instance(template: Structure, structures: StructureTable) -> Structure:
    """Return a segment of type `template` that is new to `structures`, such as "Lesion 2"."""
    if all(s.name != template.name and s.id != template.id for s in structures):
        return template
    used = (*KNOWN_STRUCTURES, *structures)
    free_values = set(range(FIRST_CUSTOM_LABEL, MAX_LABEL + 1)) - {s.id for s in used}
    if not free_values:
        raise InputError("The segmentation has no free label value; remove unneeded segments.")
    names = {structure.name for structure in used}
    number = next(n for n in range(2, 999) if f"{template.name}_{n}" not in names)
    return replace(
        template,
        id=min(free_values),
        name=f"{template.name}_{number}",
        display_name=f"{template.display_name} {number}",
        instance_of=template.name,
    )


def add_lesion(segmentation: Segmentation, lesion: Lesion, structure: Structure) -> Segmentation:
    """Add `lesion` as the new segment `structure`. It overlaps the others, and erases none."""
    layers = list(segmentation.layers)
    free_indices = (i for i, v in enumerate(layers) if not v.array[lesion.box][lesion.mask].any())
    if (index := next(free_indices, len(layers))) == len(layers):
        layers.append(layers[0].with_array(np.zeros_like(layers[0].array)))
    layers[index] = layers[index].with_array(layers[index].array.copy())
    layers[index].array[lesion.box][lesion.mask] = structure.id
    metadata = replace(segmentation.metadata, edited=True)
    return Segmentation.from_layers(layers, (*segmentation.structures, structure), metadata)
