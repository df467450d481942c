"""An extension of the paper: deformable registration by a local search for each keypoint."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse, spatial

from AbdoSegLib.imaging.volume import Array, compute_bounding_boxes
from AbdoSegLib.methods.atlas.keypoints import Keypoints, PyramidLevel
from AbdoSegLib.methods.atlas.similarity_registration import (
    Matches,
    SimilarityTransform,
    fit_organ_transform,
)
from AbdoSegLib.methods.atlas.store import FIRST_ORGAN, OUTSIDE_SCAN, AtlasSubject

# In voxels of the level that is searched.
SEARCH_RADIUS = 4
OFFSETS = np.array(list(product(range(-SEARCH_RADIUS, SEARCH_RADIUS + 1), repeat=3)), np.float32)
NEIGHBOR_COUNT = 12
# Each iteration couples a keypoint's displacement more strongly to its neighbours' mean.
COUPLING_WEIGHTS = (0.001, 0.003, 0.01, 0.03, 0.1)
KEYPOINT_BATCH_SIZE = 16
NODE_SPACING_VOXELS = 3


@dataclass(frozen=True, eq=False)
class KeypointWarp:
    """A subject's keypoints, their positions in the target, and the descriptor similarity there."""

    sources: Array
    targets: Array
    similarity: Array

    def __call__(self, positions: Array) -> Array:
        weights = _compute_neighbour_weights(positions, self.sources)
        transformed: Array = positions + weights @ (self.targets - self.sources)
        return transformed

    def rasterize(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return each target voxel's subject position, as (3, *shape), and the similarity there."""
        counts = [size // NODE_SPACING_VOXELS + 2 for size in shape]
        nodes = (
            np.rint(self.targets / NODE_SPACING_VOXELS).astype(int).clip(0, np.array(counts) - 1)
        )
        flat = np.ravel_multi_index(tuple(nodes.T), counts)
        values = (*(self.sources - self.targets).T, self.similarity, np.ones(len(flat)))
        sums = np.array([np.bincount(flat, v, np.prod(counts)).reshape(counts) for v in values])
        # The wide kernel dominates where no keypoint is near.
        sums = ndimage.gaussian_filter(sums, (0, 0.8, 0.8, 0.8)) + 0.02 * ndimage.gaussian_filter(
            sums, (0, 3, 3, 3)
        )
        sums += 1e-7 * np.mean(values, axis=1)[:, None, None, None]
        fields = (sums[:-1] / sums[-1]).astype(np.float32)
        for size in shape:
            steps = np.arange(size)[:, None] / NODE_SPACING_VOXELS - np.arange(fields.shape[1])
            fields = np.tensordot(fields, np.maximum(1 - abs(steps), 0).astype(np.float32), (1, 1))
        for shifts, indices in zip(
            fields, np.indices(shape, np.float32, sparse=True), strict=False
        ):
            shifts += indices
        return fields[:3], fields[3]


class LocalKeypointMatcher:
    """Matches keypoints in one pyramid level of the target."""

    def __init__(self, level: PyramidLevel, descriptors: Array) -> None:
        self.level = level
        padded = np.pad(descriptors, [(SEARCH_RADIUS,) * 2] * 3 + [(0, 0)], "edge")
        side = 2 * SEARCH_RADIUS + 1
        self._windows = sliding_window_view(padded, (side, side, side, padded.shape[-1]))[
            :, :, :, 0
        ]

    def match_keypoints(self, keypoints: Keypoints, expected: Array) -> KeypointWarp | None:
        """Search near the `expected` positions.

        Return None if nearly all are outside the target.
        """
        exact = self.level.to_index(expected)
        centers = np.rint(exact).astype(int)
        inside = ((centers >= 0) & (centers < self.level.image.shape)).all(axis=1)
        if inside.sum() < 2 * NEIGHBOR_COUNT:
            return None
        exact, centers, sources = exact[inside], centers[inside], keypoints.positions[inside]
        similarity = self._compute_similarities(centers, keypoints.descriptors[inside])

        pooling = _compute_neighbour_weights(sources, sources)
        pooled = 0.5 * similarity + 0.5 * (pooling @ similarity)
        rounding = (centers - exact).astype(np.float32)
        displacements = np.zeros_like(rounding)
        squares = np.square(OFFSETS).sum(axis=1)
        for coupling in COUPLING_WEIGHTS:
            regularization = np.column_stack(
                [2 * (displacements - rounding), -np.ones(len(displacements), np.float32)]
            )
            scores = (coupling * regularization) @ np.vstack([OFFSETS.T, squares])
            scores += pooled
            best = scores.argmax(axis=1)
            displacements = pooling @ (OFFSETS[best] + rounding)
        best_similarity = similarity[np.arange(len(best)), best]
        return KeypointWarp(sources, self.level.to_position(exact + displacements), best_similarity)

    def _compute_similarities(self, centers: Array, descriptors: Array) -> Array:
        similarity = np.empty((len(centers), len(OFFSETS), 1), np.float32)
        # Small batches in spatial order keep the search windows in the CPU cache.
        order = np.lexsort((centers // 8).T)
        for start in range(0, len(order), KEYPOINT_BATCH_SIZE):
            rows = order[start : start + KEYPOINT_BATCH_SIZE]
            windows = self._windows[tuple(centers[rows].T)].reshape(len(rows), len(OFFSETS), -1)
            similarity[rows] = windows @ descriptors[rows, :, None]
        return similarity[..., 0]


def _compute_neighbour_weights(positions: Array, keypoints: Array) -> sparse.csr_array:
    """Return a matrix whose rows average the keypoints nearest to each position."""
    distances, nearest = spatial.KDTree(keypoints).query(positions, NEIGHBOR_COUNT)
    weights = np.exp(-np.square(distances / distances[:, -1:])).astype(np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(len(positions) + 1) * NEIGHBOR_COUNT
    shape = (len(positions), len(keypoints))
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), shape)


def blend_organ_transforms(
    subject: AtlasSubject, matches: Matches, global_transform: SimilarityTransform, positions: Array
) -> Array:
    """Transform `positions` by a distance-weighted mean of the organs' similarity transforms."""
    subject_bounds = np.array([np.zeros(3), subject.classes.shape])
    transformed, total = 0.05 * global_transform(positions), np.full((len(positions), 1), 0.05)
    for class_index, box in compute_bounding_boxes(subject.classes).items():
        if FIRST_ORGAN <= class_index < OUTSIDE_SCAN:
            organ_bounds = np.array([[span.start for span in box], [span.stop for span in box]])
            sigma = 3 + (organ_bounds[1] - organ_bounds[0]) / 3
            offsets = (positions - organ_bounds.mean(axis=0)) / sigma
            weight = np.exp(-np.square(offsets).sum(axis=1, keepdims=True) / 2)
            transformed += weight * fit_organ_transform(
                matches, global_transform, subject_bounds, organ_bounds
            )(positions)
            total += weight
    blended: Array = transformed / total
    return blended
