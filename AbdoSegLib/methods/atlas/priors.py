"""Target-specific probabilistic atlases, from the registered subjects' labels."""

import numpy as np
from scipy import ndimage

from AbdoSegLib.imaging.volume import Array, compute_bounding_box
from AbdoSegLib.methods.atlas.registration import PropagatedLabels
from AbdoSegLib.methods.atlas.store import CAVITY, FIRST_ORGAN, OUTSIDE_SCAN

# The paper's tau.
MIN_MUTUAL_DICE = 0.2
# A subject's weight is exp(similarity / temperature).
SIMILARITY_TEMPERATURE = 0.07
BLUR_VOXELS = 0.7


def compute_mutual_overlap(masks: Array, is_in_scan: Array) -> Array:
    """Return each row's mean Dice with the other rows, over the voxels in both scans."""
    float_masks = masks.astype(np.float32)
    sizes = float_masks @ is_in_scan.T.astype(np.float32)
    totals = sizes + sizes.T
    compared = (totals > 0) & ~np.eye(len(masks), dtype=bool)
    dice = 2 * (float_masks @ float_masks.T) / np.maximum(totals, 1)
    means: Array = (dice * compared).sum(axis=1) / np.maximum(compared.sum(axis=1), 1)
    return means


def compute_location_probabilities(votes: list[PropagatedLabels], class_count: int) -> Array:
    """Return (class_count, *shape) probabilities. Each organ excludes its outlier subjects."""
    classes = np.array([vote.classes for vote in votes])
    is_in_scan = classes != OUTSIDE_SCAN
    weights = np.array([vote.similarity for vote in votes])
    weights = np.exp((weights - 1) / np.float32(SIMILARITY_TEMPERATURE), out=weights)
    weights *= is_in_scan

    probabilities = np.zeros((class_count, *classes.shape[1:]), np.float32)
    for class_index, probability in enumerate(probabilities):
        masks = classes == class_index
        if (box := compute_bounding_box(masks.any(axis=0))) is None:
            continue
        selected = np.arange(len(votes))
        if class_index >= FIRST_ORGAN:
            sparse_box = (slice(None), *(slice(span.start, span.stop, 2) for span in box))
            rows = [item[sparse_box].reshape(len(votes), -1) for item in (masks, is_in_scan)]
            overlap = compute_mutual_overlap(*rows)
            # Mutual Dice is low for a small organ, so the better half is always kept.
            selected = selected[overlap >= min(MIN_MUTUAL_DICE, np.median(overlap))]
        total = np.full_like(probability[box], 1e-30)
        for subject in selected:
            probability[box] += weights[subject][box] * masks[subject][box]
            total += weights[subject][box]
        probability[box] /= total
        probability[...] = ndimage.gaussian_filter(probability, BLUR_VOXELS, truncate=3)
    probabilities[CAVITY] += 1e-4
    probabilities /= probabilities.sum(axis=0)
    return probabilities
