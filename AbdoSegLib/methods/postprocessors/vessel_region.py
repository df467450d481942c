"""The isotropic region of interest in which vessels are traced."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import Structure
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.resampling import resample, resample_windowed
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Grid, Volume, compute_bounding_box
from AbdoSegLib.methods.postprocessors.contrast import MIN_ENHANCED_HU
from AbdoSegLib.quality.probabilities import PROBABILITY_SCALE
from AbdoSegLib.segmentation import Segmentation

SPACING_MM = 2.0
# Around the pancreas: to the right, anterior and superior; to the left, posterior and inferior.
UPPER_MARGIN_MM = np.array([55, 25, 50])
LOWER_MARGIN_MM = np.array([45, 30, 40])
# About 400 x 300 x 300 mm. Only a wrong pancreas label spans more.
MAX_REGION_VOXELS = 4_500_000
# Filters read this far from a voxel, so voxels nearer to a face are never modified.
BORDER_VOXELS = 4
MIN_SEED_VOXELS = 20
LUMEN_PERCENTILE = 70


@dataclass(frozen=True, eq=False)
class Vessel:
    """`probability` is the method's, on the region's grid. `lumen_hu` is that of its trunks."""

    structure: Structure
    probability: Array
    lumen_hu: float


@dataclass(frozen=True, eq=False)
class VesselRegion:
    """`label_values` maps structure names to the values in `label_map`."""

    grid: Grid
    hounsfield: Array
    label_map: Array
    label_values: dict[str, int]
    vessels: tuple[Vessel, ...]

    @cached_property
    def parenchyma_hu(self) -> Array:
        """The median HU by label value for the liver and the pancreas, and -inf for the others."""
        lookup_table = np.full(256, -np.inf, np.float32)
        for label_value in np.flatnonzero(
            self.create_lookup_table(anatomy.LIVER, anatomy.PANCREAS)
        ):
            values = self.hounsfield[::2, ::2][self.label_map[::2, ::2] == label_value]
            if values.size:
                lookup_table[label_value] = np.median(values)
        return lookup_table

    def create_lookup_table(self, *structures: Structure) -> Array:
        """Return, for each label value, whether it is that of one of `structures`."""
        lookup_table = np.zeros(256, bool)
        lookup_table[
            [self.label_values[s.name] for s in structures if s.name in self.label_values]
        ] = True
        return lookup_table

    def create_traversable_table(self) -> Array:
        """Return, for each label value, whether a vessel may replace it."""
        vessels = (vessel.structure for vessel in self.vessels)
        lookup_table = self.create_lookup_table(anatomy.LIVER, anatomy.PANCREAS, *vessels)
        lookup_table[0] = True
        return lookup_table

    def find_interior_voxels(self, mask: Array) -> Array:
        """Return the flat indices of `mask`, without those within `BORDER_VOXELS` of a face."""
        interior = (slice(BORDER_VOXELS, -BORDER_VOXELS),) * 3
        interior_mask = np.zeros_like(mask)
        interior_mask[interior] = mask[interior]
        return np.flatnonzero(interior_mask)


def create_vessel_region(scan: Volume, segmentation: Segmentation) -> VesselRegion | None:
    """Return None if `segmentation` has no pancreas, or no enhanced vessel near it."""
    labels = segmentation.labels
    structures = {structure.name: structure for structure in segmentation.structures}
    names = [s.name for s in (anatomy.PORTAL_VEIN, anatomy.OTHER_ARTERY) if s.name in structures]
    pancreas = structures.get(anatomy.PANCREAS.name)
    box = compute_bounding_box(labels.array == pancreas.id) if pancreas and names else None
    if box is None:
        return None
    corners_ras = labels.grid.crop_to_box(box).corners_ras()
    crop = RegionOfInterest.from_points(
        [*corners_ras + UPPER_MARGIN_MM, *corners_ras - LOWER_MARGIN_MM]
    )
    grid = crop.clip_to_grid(scan.grid).pad(BORDER_VOXELS * SPACING_MM).create_grid(SPACING_MM)
    if np.prod(grid.shape) > MAX_REGION_VOXELS:
        return None
    hounsfield = resample_windowed(scan, grid, SOFT_TISSUE_WINDOW_HU)
    label_map = resample(
        labels.crop_to_box(labels.grid.find_enclosing_box(grid.corners_ras())),
        grid,
        nearest=True,
        fill=0,
    )
    vessels = []
    for structure in (structures[name] for name in names):
        mask = label_map == structure.id
        if np.count_nonzero(mask) < MIN_SEED_VOXELS:
            continue
        lumen_hu = float(np.percentile(hounsfield[mask], LUMEN_PERCENTILE))
        if lumen_hu >= MIN_ENHANCED_HU:
            probability = _resample_probability(segmentation, structure, mask, grid)
            vessels.append(Vessel(structure, probability, lumen_hu))
    label_values = {name: structure.id for name, structure in structures.items()}
    return (
        VesselRegion(grid, hounsfield, label_map, label_values, tuple(vessels)) if vessels else None
    )


def _resample_probability(
    segmentation: Segmentation, structure: Structure, mask: Array, grid: Grid
) -> Array:
    """Without a method's probabilities, as for imported labels, the blurred `mask` stands in."""
    stored = segmentation.metadata.probabilities.get(structure.id)
    if stored is None:
        blurred: Array = ndimage.gaussian_filter(mask.astype(np.float32), 0.7)
        return blurred
    probability = np.zeros(grid.shape, np.float32)
    stored = stored.with_array(stored.array / np.float32(PROBABILITY_SCALE))
    box = grid.find_enclosing_box(stored.grid.corners_ras())
    if probability[box].size:
        probability[box] = resample(stored, grid.crop_to_box(box), fill=0)
    return probability
