"""The logit that each voxel near a stroke belongs to the region that the stroke grows."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from AbdoSegLib.anatomy import LIVER, PANCREAS
from AbdoSegLib.correction.features import extract_auto_context_features, extract_features
from AbdoSegLib.correction.stroke_context import StrokeContext
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.storage.paths import DATA_DIRECTORY

WEIGHTS_PATH = DATA_DIRECTORY / "strokes.npz"
# Vessels, ducts and lesions may replace these label values, and no others.
HOST_LABEL_VALUES = (0, LIVER.id, PANCREAS.id)


@cache
def _load_layers() -> list[Array]:
    with np.load(WEIGHTS_PATH) as file:
        return [file[key] for key in sorted(file)]


def apply_classifier(
    layers: Sequence[Array], context: StrokeContext, candidates: Array
) -> tuple[Array, Array]:
    """Run two MLPs, of which the second has auto-context features from the first.

    Return the second one's logits and features.
    """
    features = extract_features(context, candidates)
    first_logits = run_mlp(layers[: len(layers) // 2], features)
    features = np.vstack(
        [features, extract_auto_context_features(context, candidates, first_logits)]
    )
    return run_mlp(layers[len(layers) // 2 :], features), features


def run_mlp(layers: Sequence[Array], features: Array) -> Array:
    """Each layer is a matrix whose last column is its bias."""
    values = features
    for layer in layers:
        values = layer[:, :-1] @ (
            values if values is features else np.maximum(values, 0, out=values)
        )
        values += layer[:, -1:]
    result: Array = values[0]
    return result


def predict_logits(context: StrokeContext, candidates: Array) -> Array:
    """Return logits for a removal, or for a structure that the classifier was trained on."""
    return apply_classifier(_load_layers(), context, candidates)[0]


def estimate_similarity_logits(context: StrokeContext, candidates: Array) -> Array:
    logits: Array = _compute_similarity_logits(context)[candidates]
    return logits


def _compute_similarity_logits(context: StrokeContext) -> Array:
    """Score the intensity similarity to the seeds, for structures with no training data."""
    image = context.image
    seed_median = np.median(image[context.seeds])
    surroundings = (
        (context.seed_distance_mm > 4) & (context.seed_distance_mm < 14) & ~context.inside
    )
    # On each side of the seeds' intensity, the threshold is about halfway to the surroundings.
    spread = max(float(np.subtract(*np.percentile(image[context.seeds], (75, 25)))), 12.0)
    similarity = np.full(image.shape, 1.0, np.float32)
    for sign in (-1, 1):
        differences = sign * (image - seed_median)
        contrasts = differences[surroundings & (differences > spread)]
        is_common = len(contrasts) > 0.1 * np.count_nonzero(surroundings)
        threshold = np.percentile(contrasts, 30) * 0.6 if is_common else 4 * spread
        np.minimum(similarity, 1 - differences / max(threshold, spread), out=similarity)
    blocked = ~np.isin(context.labels, (*HOST_LABEL_VALUES, context.stroke.label))
    blocked &= context.stroked_fraction == 0
    path_cost = context.compute_path_cost(
        1 + 30 * np.square((0.6 - similarity).clip(0, 2)), blocked
    )
    excess_cost = np.maximum(path_cost / context.search_radius_mm - 0.7, 0)
    # Small logits let the boundary cost stop leaks into thinner adjacent vessels.
    logits: Array = 1.5 * (similarity.clip(-3, 0.6) - 0.15) - 5 * excess_cost.clip(0, 1)
    return logits
