"""The label changes of one stroke, computed by a graph cut on a patch around it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, special

from AbdoSegLib.correction.classifier import predict_logits
from AbdoSegLib.correction.features import find_candidate_voxels
from AbdoSegLib.correction.stroke_context import StrokeContext, get_neighbor_pairs
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.graphcut.cut import Edges, solve_binary_cut
from AbdoSegLib.imaging.volume import (
    Array,
    Box,
    Volume,
    compute_bounding_box,
    get_boundary_voxels,
    offset_box,
    pad_box,
)
from AbdoSegLib.quality.components import CONNECTIVITY_26, MIN_FRAGMENT_ML
from AbdoSegLib.quality.probabilities import Probabilities
from AbdoSegLib.segmentation.overlaps import NO_KEYS, encode_keys

# The cost of 1 mm² of boundary, relative to a logit over 1 mm³.
BOUNDARY_COST = 0.5
# An intensity difference of this size halves the boundary cost.
EDGE_HU = 25.0
# The weight of the logits, against the binary cut, in the subvoxel position of the boundary.
LOGIT_BLEND_WEIGHT = 0.7
MIN_CANDIDATE_LOGIT = -4.0
SEED_LOGIT = 1e6
POTTS_COSTS = np.array([[0, 1], [1, 0]])
# Removed voxels go to a neighbour with this fraction of their boundary and a similar intensity.
MIN_REPLACEMENT_BOUNDARY_FRACTION = 0.3
MAX_REPLACEMENT_DIFFERENCE_HU = 20
# The margin around a change, in patch voxels, in which islands are detected.
ISLAND_MARGIN_VOXELS = 3


@dataclass(frozen=True, eq=False)
class LabelDiff:
    """The flattened labels in a box, before and after.

    `hidden` and `unhidden` are the keys that enter and leave the set of hidden segment voxels.
    """

    box: Box
    before: Array
    after: Array
    hidden: Array = field(default_factory=lambda: NO_KEYS)
    unhidden: Array = field(default_factory=lambda: NO_KEYS)

    def invert(self) -> "LabelDiff":
        return LabelDiff(self.box, self.after, self.before, self.unhidden, self.hidden)

    def compute_key_differences(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the keys that segments gain and those that they lose, visible or not."""
        differs = self.before != self.after
        old = np.append(encode_keys(self.before, differs, self.box, shape), self.unhidden)
        new = np.append(encode_keys(self.after, differs, self.box, shape), self.hidden)
        return np.setdiff1d(new, old, assume_unique=True), np.setdiff1d(
            old, new, assume_unique=True
        )

    def apply(self, labels: Array) -> None:
        np.copyto(labels[self.box], self.after, where=self.before != self.after)

    @property
    def label_values(self) -> set[int]:
        """The label values of the structures that gained or lost voxels."""
        differs = self.before != self.after
        values = (self.before[differs], self.after[differs], self.hidden & 255, self.unhidden & 255)
        counts = np.bincount(np.concatenate(values))
        return set(np.flatnonzero(counts).tolist()) - {0}


def compute_stroke_diff(
    scan: Volume,
    labels: Array,
    stroke: Stroke,
    other_strokes: Sequence[Stroke],
    probabilities: Probabilities,
    estimate_logits: Callable[[StrokeContext, Array], Array] = predict_logits,
) -> LabelDiff:
    """Return the change that satisfies `stroke` and violates none of `other_strokes`.

    Where strokes overlap, the later one applies. `labels` is not modified.
    """
    if not stroke.disagrees_with(labels).any():
        return LabelDiff(stroke.box, labels[stroke.box].copy(), labels[stroke.box].copy())
    new_value = 0 if stroke.removes else stroke.label
    negative_constraints, positive_constraints = _find_constraints(
        labels, [*other_strokes, stroke], new_value
    )
    context = StrokeContext(
        scan, labels, stroke, negative_constraints, positive_constraints, probabilities
    )
    candidates = find_candidate_voxels(context)
    logits = np.full(candidates.shape, -np.inf, np.float32)
    logits[candidates] = estimate_logits(context, candidates)
    logits[context.negative_constraints] = -np.inf
    logits[context.seeds] = SEED_LOGIT
    switched = _solve_patch_cut(context, logits)
    box, grown = _upsample_cut(context, switched, logits)
    before = labels[box]
    grown &= ~context.is_inside[before]
    _remove_small_islands(grown, before, context.is_inside, MIN_FRAGMENT_ML / scan.grid.voxel_ml)
    _set_voxels(grown, box, context.seed_voxels, True)
    if stroke.removes and (replacement := _find_replacement_label(context, switched)):
        new_value = replacement
        negative_constraints, _ = _find_constraints(labels, [*other_strokes, stroke], replacement)
    _set_voxels(grown, box, negative_constraints, False)
    changed_box = compute_bounding_box(grown) or (slice(0, 1),) * 3
    after = np.where(grown[changed_box], np.uint8(new_value), before[changed_box])
    return LabelDiff(offset_box(box, changed_box), before[changed_box].copy(), after)


def _remove_small_islands(
    grown: Array, before: Array, is_inside: Array, max_voxel_count: float
) -> None:
    """Add to `grown` the islands that it would disconnect or enclose, and remove its own."""
    for value in np.unique(before[grown]).tolist():
        if (islands := _find_small_components((before == value) & ~grown, max_voxel_count)).any():
            grown |= np.isin(islands, islands[ndimage.binary_dilation(grown) & (islands > 0)])
    grown &= _find_small_components(grown | is_inside[before], max_voxel_count) == 0


def _find_small_components(mask: Array, max_voxel_count: float) -> Array:
    """Label the components of at most `max_voxel_count` that do not touch the array's faces."""
    components, count = ndimage.label(mask, CONNECTIVITY_26)
    is_small = np.bincount(components.ravel(), minlength=count + 1) <= max_voxel_count
    is_small[0] = False
    is_small[get_boundary_voxels(components)] = False
    return np.asarray(components * is_small[components] if is_small.any() else np.zeros_like(mask))


def _set_voxels(mask: Array, box: Box, voxels: Array, value: bool) -> None:
    local = voxels - [span.start for span in box]
    mask[tuple(local[((local >= 0) & (local < mask.shape)).all(axis=1)].T)] = value


def _find_constraints(
    labels: Array, strokes: Sequence[Stroke], label_value: int
) -> tuple[Array, Array]:
    """Return the voxels that must not get `label_value`, and those that earlier strokes gave it."""
    voxels = np.concatenate([stroke.voxels for stroke in strokes])
    stroke_indices = np.repeat(np.arange(len(strokes)), [len(stroke.voxels) for stroke in strokes])
    flat_indices = np.ravel_multi_index(tuple(voxels.T), labels.shape)
    latest = len(flat_indices) - 1 - np.unique(flat_indices[::-1], return_index=True)[1]
    voxels, stroke_indices = voxels[latest], stroke_indices[latest]
    is_negative = np.array([(stroke.label == label_value) == stroke.removes for stroke in strokes])[
        stroke_indices
    ]
    return voxels[is_negative], voxels[~is_negative & (stroke_indices < len(strokes) - 1)]


def _solve_patch_cut(context: StrokeContext, logits: Array) -> Array:
    spacing, free = context.patch.spacing, logits > MIN_CANDIDATE_LOGIT
    node_map = (np.cumsum(free) - 1).reshape(free.shape)
    gains = logits[free].astype(float)
    edges = []
    for axis, difference in enumerate(context.differences_hu):
        weights = BOUNDARY_COST / spacing[axis] / (1 + np.square(difference / EDGE_HU))
        is_free, nodes, inside = (
            get_neighbor_pairs(a, axis) for a in (free, node_map, context.inside)
        )
        both = is_free[0] & is_free[1]
        edges.append((nodes[0][both], nodes[1][both], weights[both]))
        for side, other_side in ((0, 1), (1, 0)):
            is_boundary = is_free[side] & ~is_free[other_side]
            boundary_gains = np.where(
                inside[other_side][is_boundary], weights[is_boundary], -weights[is_boundary]
            )
            gains += np.bincount(nodes[side][is_boundary], boundary_gains, len(gains))
    switched = np.zeros_like(free)
    switched[free] = solve_binary_cut(
        gains, Edges(*map(np.concatenate, zip(*edges, strict=True))), POTTS_COSTS
    )
    # Keep only the components that contain a seed.
    components, _ = ndimage.label(switched, CONNECTIVITY_26)
    return np.isin(components, np.unique(components[context.seeds]))


def _upsample_cut(context: StrokeContext, switched: Array, logits: Array) -> tuple[Box, Array]:
    """Return a box of the scan and the smoothed cut in it, flush with the previous inside."""
    bounding_box = compute_bounding_box(switched)
    assert bounding_box is not None
    patch_box = pad_box(bounding_box, ISLAND_MARGIN_VOXELS, switched.shape)
    dilated = ndimage.binary_dilation(switched, CONNECTIVITY_26)
    blended = switched + LOGIT_BLEND_WEIGHT * (special.expit(logits) - switched)
    fraction = (context.inside_fraction + (1 - context.inside_fraction) * blended) * dilated
    patch = context.patch
    grown = patch.interpolate(fraction, patch_box) > 0.5
    grown &= patch.interpolate(switched, patch_box) > 0.05
    return patch.to_scan_box(patch_box), grown


def _find_replacement_label(context: StrokeContext, removed: Array) -> int:
    """Return the adjacent structure that the mask `removed` resembles, or 0 for background."""
    boundary = ndimage.binary_dilation(removed) & ~removed & context.inside
    counts = np.bincount(context.labels[boundary], minlength=2)
    counts[context.stroke.label : context.stroke.label + 1] = 0
    replacement = int(counts[1:].argmax()) + 1
    if counts[replacement] <= MIN_REPLACEMENT_BOUNDARY_FRACTION * counts.sum():
        return 0
    removed_median = np.median(context.image[removed])
    nearby = (context.labels == replacement) & (context.seed_distance_mm < context.search_radius_mm)
    if not nearby.any():
        return 0
    return (
        replacement
        if abs(removed_median - np.median(context.image[nearby])) <= MAX_REPLACEMENT_DIFFERENCE_HU
        else 0
    )
