"""Dice scores."""

import numpy as np

from AbdoSegLib.anatomy import Structure, StructureTable
from AbdoSegLib.imaging.volume import Array


def compute_dice(prediction: Array, reference: Array) -> float:
    """Return the Dice coefficient of two boolean masks, of which at least one is not empty."""
    total = int(np.count_nonzero(prediction)) + int(np.count_nonzero(reference))
    return 2 * int(np.count_nonzero(prediction & reference)) / total


def compute_dice_scores(
    prediction: Array, reference: Array, structures: StructureTable
) -> dict[Structure, float]:
    """Return the Dice of each structure in the label map `reference`, as Gibson et al. do."""
    is_labelled = (prediction > 0) | (reference > 0)
    prediction, reference = prediction[is_labelled], reference[is_labelled]
    return {
        structure: compute_dice(prediction == structure.id, mask)
        for structure in structures
        if (mask := reference == structure.id).any()
    }
