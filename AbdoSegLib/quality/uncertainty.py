"""The positions where a method is least certain, for a reviewer to visit."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.quality.probabilities import PROBABILITY_SCALE, Probabilities

# Every boundary is uncertain across one voxel. Blurring leaves only the thicker regions.
BLUR_SIGMA_MM = 5.0
NMS_RADIUS_MM = 25.0
MIN_UNCERTAINTY = 0.3
MAX_PEAKS_PER_STRUCTURE = 3


@dataclass(frozen=True, eq=False)
class UncertaintyPeak:
    """`uncertainty` is 1 where the probability is 0.5 for several millimetres around."""

    structure_id: int
    position_ras: Array
    uncertainty: float


def find_uncertainty_peaks(
    probabilities: Probabilities, roi: RegionOfInterest, flagged: Collection[int] = ()
) -> tuple[UncertaintyPeak, ...]:
    """Return the peaks in `roi`, highest first. A `flagged` label value gets its highest one."""
    peaks = []
    for label_value, volume in probabilities.items():
        probability, spacing = volume.array / np.float32(PROBABILITY_SCALE), volume.grid.spacing
        uncertainty = ndimage.gaussian_filter(
            1 - np.abs(2 * probability - 1), BLUR_SIGMA_MM / spacing, mode="constant", truncate=2.5
        )
        threshold = MIN_UNCERTAINTY
        if label_value in flagged:
            threshold = min(threshold, float(uncertainty.max()))
        voxels = np.argwhere(uncertainty >= threshold)
        positions, values = volume.grid.to_ras(voxels), uncertainty[tuple(voxels.T)]
        values[~roi.contains(positions)] = 0
        for _ in range(MAX_PEAKS_PER_STRUCTURE):
            if not values.any():
                break
            index = values.argmax()
            peaks.append(UncertaintyPeak(label_value, positions[index], float(values[index])))
            values[np.linalg.norm(positions - positions[index], axis=1) < NMS_RADIUS_MM] = 0
    return tuple(sorted(peaks, key=lambda peak: -peak.uncertainty))
