"""Per-voxel features of the stroke classifier.

The classifier's weights depend on their order; refit them with tools/fit_strokes.py after a change.
"""

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import HARD_ORGANS
from AbdoSegLib.correction.stroke_context import (
    BARRIER_COST,
    StrokeContext,
    compute_geodesic_distances,
    get_neighbor_pairs,
)
from AbdoSegLib.imaging.volume import Array, get_boundary_voxels

FAT_HU = -30
# By name: an array of the patch's shape, or one value for the whole stroke.
Features = dict[str, Array | float]


def find_candidate_voxels(context: StrokeContext) -> Array:
    """Return a mask of the patch voxels that the stroke may change."""
    is_near = context.seed_distance_mm <= context.search_radius_mm
    return np.asarray((context.inside_fraction < 1) & is_near | context.seeds)


def extract_features(context: StrokeContext, candidates: Array) -> Array:
    """Return a (feature_count, candidate_count) matrix for the mask `candidates`."""
    features = _compute_shape_features(context) | _compute_appearance_features(context)
    return _stack_features(features | _compute_label_features(context), candidates)


def extract_auto_context_features(
    context: StrokeContext, candidates: Array, logits: Array
) -> Array:
    """Return further rows, computed from the first stage's `logits` for the candidates."""
    probability = np.zeros(candidates.shape, np.float32)
    probability[candidates] = 1 / (1 + np.exp(-logits.clip(-20, 20)))
    probability[context.seeds] = 1
    union = context.inside_fraction + (1 - context.inside_fraction) * probability
    blurred = context.blur(probability, 2.5)
    weights = np.square(probability)
    foreground = context.compute_log_likelihood(context.image, weights)
    background = context.compute_log_likelihood(context.image, blurred * (1 - union))
    path_cost = context.compute_path_cost(np.square(1 - probability) ** 2, context.inside)
    features: Features = {
        "probability": probability,
        "probability_fine": blurred,
        "probability_coarse": context.blur(probability, 6),
        "union_fine": context.blur(union, 2.5),
        "union_coarse": context.blur(union, 6),
        "probability_log_likelihood_ratio": (foreground - background)[context.bins],
        "log_probability_path_cost": np.log1p(path_cost.clip(0, 50)),
        "log_volume_ml": float(np.log(weights.sum() * context.patch.grid.voxel_ml + 0.01)),
    }
    return _stack_features(features, candidates)


def _stack_features(features: Features, candidates: Array) -> Array:
    indices = np.flatnonzero(candidates)
    rows = np.empty((len(features), len(indices)), np.float32)
    for row, feature in zip(rows, features.values(), strict=True):
        row[...] = feature.take(indices) if isinstance(feature, np.ndarray) else feature
    return rows


def _compute_shape_features(context: StrokeContext) -> Features:
    """Describe each voxel's position relative to the stroke and to the current boundary."""
    seeds, spacing = context.seeds, context.patch.spacing
    inside_distance = context.compute_distance_map(context.inside)
    nearest = np.ravel_multi_index(tuple(context.nearest_seed), seeds.shape)
    seed_positions = np.argwhere(seeds) * spacing
    variances, axes = np.linalg.eigh(np.cov(seed_positions.T, bias=True))
    # The distance from the seeds' centroid along their principal axis.
    terms = np.ix_(*map(np.multiply, map(np.arange, seeds.shape), axes[:, 2] * spacing))
    projection = np.abs(terms[0] + terms[1] + terms[2] - seed_positions.mean(axis=0) @ axes[:, 2])
    inside_coarse = context.blur(context.inside_fraction, 8)
    return {
        "log_seed_distance": np.log1p(context.seed_distance_mm.astype(np.float32)),
        "relative_seed_distance": context.seed_distance_mm / context.search_radius_mm,
        "log_distance_past_ends": np.log1p(np.maximum(projection - projection[seeds].max(), 0)),
        "log_inside_distance": np.log1p(inside_distance.astype(np.float32)),
        "log_nearest_inside_distance": np.log1p(inside_distance.take(nearest).astype(np.float32)),
        "log_mean_inside_distance": np.log1p(inside_distance[seeds].mean()),
        "log_max_inside_distance": np.log1p(inside_distance[seeds].max()),
        "log_stroke_length": np.log1p(context.length_mm),
        "log_transverse_variance": np.log1p(abs(variances[1])),
        "inside_fraction": context.inside_fraction,
        "inside_fine": context.blur(context.inside_fraction, 3),
        "inside_coarse": inside_coarse,
        "nearest_inside_coarse": inside_coarse.take(nearest),
        "seed_density": np.sqrt(context.blur(seeds, 6)),
        "log_spacing": float(np.log(spacing.max())),
    }


def _compute_appearance_features(context: StrokeContext) -> Features:
    """Describe each voxel's similarity to the seeds, and the edges between it and them."""
    image, inside, seeds = context.image, context.inside, context.seeds
    proximity = np.exp(-context.seed_distance_mm / 12)
    seed_likelihood = context.compute_log_likelihood(np.append(context.seed_hu, image[seeds]))
    inside_likelihood = context.compute_log_likelihood(image, proximity * inside)
    outside_likelihood = context.compute_log_likelihood(image, proximity * ~inside)
    dissimilarity = (seed_likelihood.max() - seed_likelihood)[context.bins]
    ratio = (inside_likelihood - outside_likelihood)[context.bins]
    seed_mean = image[seeds].mean()
    edge_costs = [
        difference + BARRIER_COST * np.logical_or(*get_neighbor_pairs(inside & ~seeds, axis))
        for axis, difference in enumerate(context.differences_hu)
    ]
    tissue = np.clip((image - FAT_HU) / 40 + 0.5, 0, 1)
    tissue_fine = context.blur(tissue, 3)
    inside_mean = (context.blur(image * inside, 4) + 0.01 * seed_mean) / (
        context.blur(inside, 4) + 0.01
    )
    derivatives = np.gradient(image, *context.patch.spacing)
    gradient = np.asarray(np.sqrt(sum(np.square(derivative) for derivative in derivatives)))
    nearest = np.ravel_multi_index(tuple(context.nearest_seed), image.shape)
    tissue_cost = context.compute_path_cost(1 / (0.1 + tissue_fine * tissue) - 0.9, inside)
    edge_cost = compute_geodesic_distances(seeds, edge_costs)
    dissimilarity_cost = context.compute_path_cost(0.05 + np.square(dissimilarity) / 4, inside)
    return {
        "tissue": tissue,
        "tissue_fine": tissue_fine,
        "tissue_coarse": context.blur(tissue, 7),
        "difference_from_inside": (image - inside_mean) / 100,
        "difference_from_nearest_seed": (image - image.take(nearest)) / 100,
        "log_gradient": np.log1p(gradient),
        "log_gradient_blurred": np.log1p(context.blur(gradient, 3)),
        "log_tissue_path_cost": np.log1p(tissue_cost.clip(0, 200)),
        "intensity": image / 100,
        "seed_mean": float(seed_mean / 100),
        "seed_standard_deviation": float(context.seed_hu.std() / 50),
        "high_pass": (image - context.blur(image, 3)) / 50,
        "difference_from_seed_mean": np.abs(image - seed_mean) / 100,
        "dissimilarity": dissimilarity,
        "dissimilarity_blurred": context.blur(dissimilarity, 3.5),
        "log_likelihood_ratio": ratio,
        "log_likelihood_ratio_blurred": context.blur(ratio, 3.5),
        "seed_log_likelihood_ratio": float(ratio[seeds].mean()),
        "log_edge_path_cost": np.log1p(edge_cost.clip(0, 1000) / 20),
        "log_dissimilarity_path_cost": np.log1p(dissimilarity_cost.clip(0, 200)),
    }


def _compute_label_features(context: StrokeContext) -> Features:
    """Describe the stroke's type, the other strokes, and the method's probabilities."""

    def compute_density(mask: Array) -> Array | float:
        return np.asarray(np.sqrt(context.blur(mask, 6))) if mask.any() else 0.0

    seeds, probability = context.seeds, context.inside_probability
    logits = (
        None if probability is None else np.log((probability + 0.01) / (1.01 - probability)) / 3
    )
    return {
        "erases": float(context.erases),
        **{f"affects_{s.name}": float(s.id in context.affected_values) for s in HARD_ORGANS},
        "stroked_fraction": context.stroked_fraction,
        "is_labelled": context.labels > 0,
        "labelled_seed_fraction": float(np.mean(context.labels[seeds] > 0)),
        "is_island": _find_stroked_islands(context),
        "negative_constraint_density": compute_density(context.negative_constraints),
        "positive_constraint_density": compute_density(context.positive_constraints),
        "has_method_logits": float(logits is not None),
        "method_logits": 0.0 if logits is None else logits,
        "seed_method_logit": 0.0 if logits is None else float(logits[seeds].mean()),
    }


def _find_stroked_islands(context: StrokeContext) -> Array:
    """Return a mask of the stroked components that do not touch the patch's boundary."""
    if not context.is_stroked[1:].any():
        return np.zeros_like(context.seeds)
    stroked = (context.stroked_fraction > 0.4) & (context.labels > 0) | context.seeds
    components, count = ndimage.label(stroked)
    is_island = np.zeros(count + 1, bool)
    is_island[components[context.seeds & (context.labels > 0)]] = True
    is_island[get_boundary_voxels(components)] = False
    return np.asarray(is_island[components])
