"""Intensity thresholds that classify tissue without labels, calibrated on each scan."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box, pad_box
from AbdoSegLib.segmentation import Segmentation

SUBSAMPLE_MM = 3.0
# Fat is below this value and fluid above it, also after smoothing.
SOFT_TISSUE_HU = -5.0
GAS_HU = -200.0
BONE_HU = 350.0
# A scan whose values end within this range was stored clipped.
CLIPPED_RANGE_HU = (-500, 500)
# On a clipped scan, gas and bone are the regions that stay this close to the limits.
SATURATION_TOLERANCE_HU = 1.0
MIN_ENHANCED_BLOOD_HU = 85.0
DEFAULT_BLOOD_HU = 150.0
MIN_SAMPLE_COUNT = 20
# The vessel threshold in an organ lies this fraction of the way from parenchyma to blood,
# and within `VESSEL_CONTRAST_RANGE_HU` above the parenchyma.
VESSEL_CONTRAST_FRACTION = 0.45
VESSEL_CONTRAST_RANGE_HU = (18.0, 55.0)
# It also lies this many standard deviations of the parenchyma above its median.
VESSEL_CONTRAST_SIGMAS = 3.0


def subsample_inputs(scan: Volume, segmentation: Segmentation) -> tuple[Volume, Volume]:
    """Return the CT and the flattened labels at about `SUBSAMPLE_MM`, around the labels."""
    strides = np.maximum(np.rint(SUBSAMPLE_MM / scan.grid.spacing), 1).astype(int)
    slices = tuple(slice(None, None, stride) for stride in strides)
    affine = scan.affine @ np.diag([*strides, 1])
    labels = Volume(np.ascontiguousarray(segmentation.labels.array[slices]), affine)
    box = pad_box(compute_bounding_box(labels.array) or (slice(0, 1),) * 3, 8, labels.array.shape)
    coarse_scan = Volume(scan.array[slices], affine).crop_to_box(box)
    return coarse_scan.with_array(np.ascontiguousarray(coarse_scan.array)), labels.crop_to_box(box)


@dataclass(frozen=True)
class TissueThresholds:
    """`is_enhanced` is None if no vessel is labelled."""

    blood_hu: float
    gas_hu: float
    bone_hu: float
    is_enhanced: bool | None
    is_clipped: bool

    @classmethod
    def from_scan(
        cls, coarse_scan: Volume, coarse_labels: Volume, segmentation: Segmentation
    ) -> "TissueThresholds":
        """`coarse_scan` and `coarse_labels` are the result of `subsample_inputs`."""
        is_labelled = coarse_labels.array > 0
        intensities, label_values = coarse_scan.array[is_labelled], coarse_labels.array[is_labelled]
        blood_samples = [
            float(np.percentile(samples, 70))
            for structure in segmentation.structures
            if structure.is_vessel
            and len(samples := intensities[label_values == structure.id]) >= MIN_SAMPLE_COUNT
        ]
        blood_hu = max(blood_samples, default=DEFAULT_BLOOD_HU)
        is_enhanced = blood_hu >= MIN_ENHANCED_BLOOD_HU if blood_samples else None
        minimum_hu, maximum_hu = float(coarse_scan.array.min()), float(coarse_scan.array.max())
        is_clipped = minimum_hu > CLIPPED_RANGE_HU[0]
        bone_hu = max(BONE_HU, blood_hu + 100)
        if is_clipped and blood_hu + 30 < maximum_hu < CLIPPED_RANGE_HU[1]:
            bone_hu = min(bone_hu, maximum_hu - SATURATION_TOLERANCE_HU)
        return cls(
            blood_hu,
            max(GAS_HU, min(minimum_hu + SATURATION_TOLERANCE_HU, -120)),
            bone_hu,
            False if segmentation.metadata.unenhanced else is_enhanced,
            is_clipped,
        )

    def compute_vessel_threshold(self, tissue_samples_hu: Array) -> float:
        """Return the intensity above which a voxel amid `tissue_samples_hu` counts as blood."""
        # Only the upper half of the distribution is free of fat and of hypodense lesions.
        median_hu, tissue_hu, upper_hu = np.percentile(tissue_samples_hu, (50, 70, 84))
        contrast_hu = max(
            VESSEL_CONTRAST_FRACTION * (self.blood_hu - tissue_hu),
            median_hu + VESSEL_CONTRAST_SIGMAS * (upper_hu - median_hu) - tissue_hu,
        )
        return float(tissue_hu + np.clip(contrast_hu, *VESSEL_CONTRAST_RANGE_HU))
