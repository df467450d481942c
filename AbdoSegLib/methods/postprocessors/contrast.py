"""Recognising an unenhanced scan from the attenuation of blood."""

from dataclasses import replace

import numpy as np

from AbdoSegLib import anatomy
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.segmentation import Segmentation

# Unenhanced blood has 30-55 HU, and blood in the late phase about 75 HU or more.
MIN_ENHANCED_HU = 70
MAX_SAMPLED_VOXELS = 600_000
UNENHANCED_WARNING = (
    "The scan has no intravenous contrast, so its vessels are uncertain; "
    "use a portal-phase scan to plan a needle path."
)


def measure_attenuation(scan: Volume, segmentation: Segmentation) -> dict[str, float]:
    """Return the median HU of each vessel that has voxels, by structure name."""
    step = int(np.ceil((scan.array.size / MAX_SAMPLED_VOXELS) ** (1 / 3)))
    box = (slice(None, None, step),) * 3
    samples = {
        structure.name: scan.array[box][segmentation.get_mask(structure, box)]
        for structure in segmentation.structures
        if structure.is_vessel
    }
    return {name: float(np.median(values)) for name, values in samples.items() if values.size}


def flag_unenhanced_vessels(scan: Volume, segmentation: Segmentation) -> Segmentation:
    """Set `unenhanced`, and flag the peripancreatic vessels that are unenhanced or missing.

    In an early arterial phase the scan is enhanced, and only its veins are flagged.
    """
    attenuation_hu = measure_attenuation(scan, segmentation)
    aorta_hu = attenuation_hu.get(anatomy.AORTA.name, max(attenuation_hu.values(), default=np.inf))
    unenhanced = aorta_hu < MIN_ENHANCED_HU
    # Partial volume darkens the thin arteries, so the aorta represents them.
    if anatomy.OTHER_ARTERY.name in attenuation_hu:
        attenuation_hu[anatomy.OTHER_ARTERY.name] = aorta_hu
    uncertain = {
        structure.id
        for structure in segmentation.structures
        if structure.name in (anatomy.PORTAL_VEIN.name, anatomy.OTHER_ARTERY.name)
        and (unenhanced or attenuation_hu.get(structure.name, 0) < MIN_ENHANCED_HU)
    }
    metadata = segmentation.metadata
    is_new_warning = unenhanced and UNENHANCED_WARNING not in metadata.warnings
    metadata = replace(
        metadata,
        unenhanced=unenhanced,
        uncertain=metadata.uncertain | uncertain,
        warnings=(*metadata.warnings, UNENHANCED_WARNING) if is_new_warning else metadata.warnings,
    )
    return replace(segmentation, metadata=metadata)
