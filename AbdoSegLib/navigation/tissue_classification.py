"""Finding obstacles in the CT, outside the labels and inside the crossable ones."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib.anatomy import Category, Structure
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.morphology import dilate_mask, erode_mask, remove_speckle
from AbdoSegLib.navigation.neighborhood import Neighborhood
from AbdoSegLib.navigation.target_region import TargetRegion
from AbdoSegLib.navigation.tissue_thresholds import SOFT_TISSUE_HU, TissueThresholds

# Unlabelled tissue within this many voxels of a crossable label is that label's blurred border,
# unless it is three voxels thick and brighter than `DENSE_TISSUE_HU`.
SEAM_VOXELS = 2
DENSE_TISSUE_HU = 60.0
# The second pass removes the single voxels that the first leaves of a patch of noise.
MIN_BRIGHT_NEIGHBOR_FRACTIONS = (0.35, 0.25)
# Away from the organs, tissue counts as blood above this fraction of its intensity.
BLOOD_FRACTION, MIN_BLOOD_HU = 0.85, 120.0
# Parenchyma that is brighter around the target raises the vessel threshold, up to a limit.
TARGET_RADIUS_MM, MIN_LOCAL_CONTRAST_HU, MAX_LOCAL_INCREASE_HU = 10.0, 22.0, 20.0
# A part of an organ's label that a ball of this radius does not fit into may be a vessel.
MIN_ORGAN_RADIUS_VOXELS = 3


@dataclass(frozen=True, eq=False)
class TissueClasses:
    """Masks on the neighborhood's grid. All but `seam_mask` are obstacles."""

    vessel_mask: Array
    gas_mask: Array
    bone_mask: Array
    soft_tissue_mask: Array
    seam_mask: Array


def classify_tissue(
    neighborhood: Neighborhood,
    thresholds: TissueThresholds,
    region: TargetRegion,
    crossable_structures: list[Structure],
    gut_mask: Array,
) -> TissueClasses:
    intensities_hu = neighborhood.intensities_hu
    crossable_mask = neighborhood.merge_masks(crossable_structures) | region.mass_mask
    unlabelled_mask = neighborhood.unlabelled_mask & ~region.mass_mask
    search_mask = crossable_mask | unlabelled_mask
    tissue_mask = intensities_hu > SOFT_TISSUE_HU
    # The gut's gas and contrast blur beyond its label.
    gut_border = dilate_mask(gut_mask, SEAM_VOXELS)
    target_mask = neighborhood.create_ball_mask(region.target_ras, TARGET_RADIUS_MM)

    blood_like_hu = BLOOD_FRACTION * max(thresholds.blood_hu, MIN_BLOOD_HU)
    bright_mask = unlabelled_mask & (intensities_hu > blood_like_hu)
    for mask in (*map(neighborhood.masks.get, crossable_structures), region.mass_mask):
        if mask is not None and mask.any():
            threshold_hu = _compute_vessel_threshold(intensities_hu, thresholds, mask, target_mask)
            nearby_mask = mask | (dilate_mask(mask, SEAM_VOXELS + 1) & unlabelled_mask)
            bright_mask |= nearby_mask & (intensities_hu > threshold_hu)
    # A pseudoaneurysm can lie inside a collection.
    cavities = [s for s in region.puncture_radii_mm if s.category is Category.CAVITY]
    if (cavity_mask := neighborhood.merge_masks(cavities)).any():
        bright_mask |= cavity_mask & (intensities_hu > blood_like_hu)
        search_mask |= cavity_mask & dilate_mask(cavity_mask & bright_mask, 2)
    contrast_mask = erode_mask(gut_mask) & (intensities_hu > blood_like_hu)
    bright_mask &= ~(dilate_mask(contrast_mask, SEAM_VOXELS + 1) & unlabelled_mask)
    for fraction in MIN_BRIGHT_NEIGHBOR_FRACTIONS:
        bright_mask = remove_speckle(bright_mask, fraction)

    # Each threshold finds only a core, since partial volume blurs the wall around it.
    bone_mask = dilate_mask(search_mask & ~gut_border & (intensities_hu >= thresholds.bone_hu), 2)
    gas_mask = dilate_mask(search_mask & ~gut_border & (intensities_hu <= thresholds.gas_hu), 2)
    vessel_mask = dilate_mask(bright_mask & ~bone_mask) & search_mask & tissue_mask
    dense_mask = unlabelled_mask & (intensities_hu > DENSE_TISSUE_HU)
    vessel_mask |= dilate_mask(vessel_mask) & dense_mask

    punctured_mask = neighborhood.merge_masks(region.puncture_radii_mm)
    border_mask = gut_border | dilate_mask(crossable_mask | punctured_mask, SEAM_VOXELS)
    unlabelled_tissue = unlabelled_mask & tissue_mask
    soft_tissue_mask = dilate_mask(unlabelled_tissue & ~border_mask, SEAM_VOXELS)
    soft_tissue_mask |= dilate_mask(erode_mask(dense_mask))
    soft_tissue_mask &= unlabelled_tissue

    host_mask = neighborhood.merge_masks(region.crossable_structures) | region.mass_mask
    core_mask = erode_mask(host_mask, MIN_ORGAN_RADIUS_VOXELS)
    thin_mask = host_mask & ~dilate_mask(core_mask, MIN_ORGAN_RADIUS_VOXELS + 1) & ~target_mask
    soft_tissue_mask |= thin_mask & (intensities_hu > DENSE_TISSUE_HU)
    return TissueClasses(
        vessel_mask,
        gas_mask & search_mask,
        bone_mask & search_mask & tissue_mask,
        soft_tissue_mask,
        unlabelled_tissue & ~soft_tissue_mask,
    )


def _compute_vessel_threshold(
    intensities_hu: Array, thresholds: TissueThresholds, mask: Array, target_mask: Array
) -> float:
    interior = erode_mask(mask)
    interior = interior if interior.any() else mask
    threshold_hu = thresholds.compute_vessel_threshold(intensities_hu[interior][::3])
    if not len(local_samples_hu := intensities_hu[interior & target_mask]):
        return threshold_hu
    local_hu = np.percentile(local_samples_hu, 60) + MIN_LOCAL_CONTRAST_HU
    return float(np.clip(local_hu, threshold_hu, threshold_hu + MAX_LOCAL_INCREASE_HU))
