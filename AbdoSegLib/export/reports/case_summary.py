"""The target's size and the contrast phase, as text."""

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import AORTA, PORTAL_VEIN, Category
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.navigation.morphology import find_voxel_indices
from AbdoSegLib.navigation.tissue_thresholds import MIN_ENHANCED_BLOOD_HU, subsample_inputs
from AbdoSegLib.quality.components import CONNECTIVITY_26
from AbdoSegLib.segmentation import Segmentation

# In the arterial phase the aorta exceeds the portal vein by at least this much.
MIN_ARTERIAL_EXCESS_HU = 50


def describe_target(segmentation: Segmentation, target_ras: Array) -> str:
    """Name the lesion or cavity at `target_ras`, with the size of that connected component."""
    structures = segmentation.get_structures_at(target_ras)
    measurable = [s for s in structures if s.category in (Category.LESION, Category.CAVITY)]
    if not measurable:
        location = ", ".join(s.display_name for s in structures) or "unlabelled tissue"
        return f"A point in {location}; no lesion is drawn there, so the size is not known"
    structure = max(measurable, key=lambda candidate: candidate.precedence)
    mask = segmentation.get_mask(structure)
    box = compute_bounding_box(mask)
    assert box is not None
    components = segmentation.labels.crop_to_box(box).with_array(
        ndimage.label(mask[box], CONNECTIVITY_26)[0]
    )
    indices = find_voxel_indices(components.array == components.sample_nearest(target_ras))
    points_ras, grid = components.grid.to_ras(indices), components.grid
    offsets_mm = points_ras - points_ras.mean(axis=0)
    axes = np.linalg.eigh(offsets_mm.T @ offsets_mm)[1]
    # Along an oblique axis, the voxel centres already span the whole extent.
    projected_steps_mm = abs(axes.T @ grid.affine[:3, :3]) / grid.spacing
    padding_mm = projected_steps_mm**8 @ grid.spacing
    extents_mm = sorted((np.ptp(offsets_mm @ axes, axis=0) + padding_mm).tolist(), reverse=True)
    size = " x ".join(f"{extent_mm:.0f}" for extent_mm in extents_mm)
    return f"{structure.display_name}, {size} mm, {len(indices) * grid.voxel_ml:.1f} ml"


def describe_phase(scan: Volume, segmentation: Segmentation) -> str:
    """Estimate the contrast phase from the median intensities of the aorta and the portal vein."""
    coarse_scan, coarse_labels = subsample_inputs(scan, segmentation)
    medians_hu = {
        vessel: float(np.median(values))
        for vessel in (AORTA, PORTAL_VEIN)
        if len(values := coarse_scan.array[coarse_labels.array == vessel.id])
    }
    if not medians_hu:
        return "Not known, since neither the aorta nor the portal vein is labelled"
    if segmentation.metadata.unenhanced or max(medians_hu.values()) < MIN_ENHANCED_BLOOD_HU:
        phase = "Unenhanced"
    elif len(medians_hu) == 1:
        phase = "Enhanced"
    elif medians_hu[AORTA] - medians_hu[PORTAL_VEIN] >= MIN_ARTERIAL_EXCESS_HU:
        phase = "Arterial"
    else:
        phase = "Portal or later"
    values_text = ", ".join(
        f"{vessel.display_name.lower()} {value_hu:.0f} HU"
        for vessel, value_hu in medians_hu.items()
    )
    return f"{phase} (estimated from {values_text})"
