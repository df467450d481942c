"""Overlap and boundary metrics for one structure (Gibson et al. 2018, and surface Dice)."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib.evaluation.overlap import compute_dice
from AbdoSegLib.imaging.volume import Array, Grid, compute_bounding_box


@dataclass(frozen=True)
class SegmentationMetrics:
    """Distances are between boundary voxels, and each is the mean of its two directions."""

    dice: float
    mean_distance_mm: float
    hausdorff95_mm: float
    surface_dice: float


MISSED_METRICS = SegmentationMetrics(0, np.inf, np.inf, 0)


def compare_masks(
    prediction: Array, reference: Array, grid: Grid, tolerance_mm: float
) -> SegmentationMetrics:
    """Surface Dice is the fraction of boundary voxels within `tolerance_mm` of the other mask's."""
    if not (prediction.any() and reference.any()):
        return MISSED_METRICS
    box = compute_bounding_box(prediction | reference)
    masks = prediction[box], reference[box]
    points = [grid.to_ras(np.argwhere(item & ~ndimage.binary_erosion(item))) for item in masks]
    distances = [
        spatial.KDTree(other, balanced_tree=False).query(item)[0]
        for item, other in (points, points[::-1])
    ]
    return SegmentationMetrics(
        compute_dice(*masks),
        float(np.mean([item.mean() for item in distances])),
        float(np.mean([np.percentile(item, 95) for item in distances])),
        float(np.mean(np.concatenate(distances) <= tolerance_mm + 1e-6)),
    )
