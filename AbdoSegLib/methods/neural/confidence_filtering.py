"""Removing low-confidence components from the network's output, on its coarse grid.

A component's confidence is the mean probability that the network gives to its voxels.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import Category, StructureTable
from AbdoSegLib.imaging.volume import Array, Grid, Volume, compute_bounding_boxes, pad_box
from AbdoSegLib.quality.components import (
    CONNECTIVITY_26,
    ConnectedComponent,
    find_connected_components,
    find_reachable_components,
    remove_components,
    remove_small_components,
)
from AbdoSegLib.quality.probabilities import Probabilities, pack_probabilities

# For a component that is distant from the rest of its structure.
MIN_COMPONENT_CONFIDENCE = 0.87
# For a removable organ. A component near the minimum volume is more often part of a neighbour.
MIN_PRESENCE_CONFIDENCE = 0.74
MIN_SMALL_PRESENCE_CONFIDENCE = 0.8
# Stones and sludge lower a gallbladder's confidence. From this volume it is kept and flagged.
MIN_UNCERTAIN_CAVITY_ML = 8
# Smaller components are mostly boundary voxels, whose probability is always low.
MIN_SCORED_ORGAN_ML = 20


@dataclass(frozen=True)
class FilteredPrediction:
    """`scores` has each kept structure's logit minus the background's, in its bounding box.

    `confidence` is the mean over the abdominal organs, or 0 unless two of them reach
    `MIN_COMPONENT_CONFIDENCE`. `uncertain` is as in `Prediction`.
    """

    scores: dict[int, Volume]
    probabilities: Probabilities
    confidence: float
    uncertain: frozenset[int]


def remove_low_confidence_components(
    logits: Array, grid: Grid, structures: StructureTable
) -> FilteredPrediction:
    label_values = np.array([0, *(structure.id for structure in structures)], np.uint8)
    labels = Volume(label_values[logits.argmax(axis=0)], grid.affine)
    softmax = np.exp(logits - logits.max(axis=0))
    max_probability = 1 / softmax.sum(axis=0)
    softmax *= max_probability

    def compute_confidence(component: ConnectedComponent) -> float:
        return float(max_probability[component.box][component.mask].mean())

    organ_confidences = []
    uncertain = set()
    spurious: list[ConnectedComponent] = []
    for structure, components in find_connected_components(labels, structures).items():
        if not components:
            continue
        confidences = {component: compute_confidence(component) for component in components}
        # A small, confident component outranks a large, uncertain one.
        main = max(components, key=lambda item: item.volume_ml * confidences[item] ** 8)
        seeds = [c for c in components if c is main or confidences[c] >= MIN_COMPONENT_CONFIDENCE]
        kept = find_reachable_components(seeds, components)
        is_small = main.volume_ml < 2 * structure.min_volume_ml
        threshold = MIN_SMALL_PRESENCE_CONFIDENCE if is_small else MIN_PRESENCE_CONFIDENCE
        if structure.removable and confidences[main] < threshold:
            if main.volume_ml >= structure.min_volume_ml:
                uncertain.add(structure.id)
            if (
                structure.category is not Category.CAVITY
                or main.volume_ml < MIN_UNCERTAIN_CAVITY_ML
            ):
                kept = []
        spurious += [component for component in components if component not in kept]
        is_organ = not (structure.leaves_abdomen or structure.is_tubular)
        if is_organ and main.volume_ml >= MIN_SCORED_ORGAN_ML:
            organ_confidences.append(confidences[main])

    remove_components(spurious)
    logits_by_value = dict(zip(label_values.tolist(), logits, strict=True))
    scores = _compute_scores(logits_by_value, remove_small_components(labels, structures))
    # One organ is not enough: the network can label a heart as liver.
    is_abdomen = sum(value >= MIN_COMPONENT_CONFIDENCE for value in organ_confidences) >= 2
    return FilteredPrediction(
        scores,
        pack_probabilities(dict(zip(label_values[1:].tolist(), softmax[1:], strict=True)), grid),
        float(np.mean(organ_confidences)) if is_abdomen else 0,
        frozenset(uncertain),
    )


def _compute_scores(logits: dict[int, Array], labels: Volume) -> dict[int, Volume]:
    scores = {}
    for label_value, tight_box in compute_bounding_boxes(labels.array).items():
        box = pad_box(tight_box, 1, labels.grid.shape)
        score = logits[label_value][box] - logits[0][box]
        is_near = ndimage.binary_dilation(labels.array[box] == label_value, CONNECTIVITY_26)
        scores[label_value] = labels.crop_to_box(box).with_array(
            np.where(is_near, score, -np.abs(score))
        )
    return scores
