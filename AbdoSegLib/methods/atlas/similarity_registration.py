"""The paper's registration: scale and translation from matched keypoints, organ by organ."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.methods.atlas.keypoints import Keypoints

MAX_DISTANCE_RATIO = 0.92
# A keypoint recurs on adjacent slices, so the second-best match must be beyond this radius.
DUPLICATE_RADIUS_VOXELS = 5
ALTERNATIVE_COUNT = 4
INLIER_RADIUS_VOXELS = 5.0
MIN_INLIERS = 20
SCALE_RANGE = (0.7, 1.4)
HYPOTHESIS_COUNT = 300
REFIT_COUNT = 5
ORGAN_MARGIN_VOXELS = 6


@dataclass(frozen=True, eq=False)
class Matches:
    """Positions in a subject, and the target positions with the most similar descriptors."""

    sources: Array
    targets: Array

    def __len__(self) -> int:
        return len(self.sources)

    def select(self, selected: Array) -> "Matches":
        return Matches(self.sources[selected], self.targets[selected])


@dataclass(frozen=True, eq=False)
class SimilarityTransform:
    scale: float
    shift: Array
    inliers: int

    def __call__(self, positions: Array) -> Array:
        transformed: Array = self.scale * positions + self.shift
        return transformed


def match_descriptors(source: Keypoints, target: Keypoints) -> Matches:
    """Return the nearest descriptors that pass Lowe's ratio test."""
    if len(target.positions) <= ALTERNATIVE_COUNT:
        return Matches(np.empty((0, 3)), np.empty((0, 3)))
    similarity = source.descriptors @ target.descriptors.T
    rows = np.arange(len(similarity))
    nearest, distances = [], []
    for _ in range(1 + ALTERNATIVE_COUNT):
        best = similarity.argmax(axis=1)
        nearest.append(target.positions[best])
        distances.append(np.sqrt(np.maximum(1 - similarity[rows, best], 0)))
        similarity[rows, best] = -1
    is_distinct = np.linalg.norm(np.array(nearest) - nearest[0], axis=2) > DUPLICATE_RADIUS_VOXELS
    is_distinct[-1] = True
    second_best = np.array(distances)[is_distinct.argmax(axis=0), rows]
    return Matches(source.positions, nearest[0]).select(
        distances[0] < MAX_DISTANCE_RATIO * second_best
    )


def fit_similarity_transform(
    matches: Matches, hypothesis_count: int = HYPOTHESIS_COUNT
) -> SimilarityTransform | None:
    """RANSAC on pairs of matches, then least squares on the inliers. None if they are too few."""
    if len(matches) < MIN_INLIERS:
        return None
    pairs = np.random.default_rng(0).integers(len(matches), size=(hypothesis_count, 2))
    scales, shifts = _fit_least_squares(matches.sources[pairs], matches.targets[pairs])
    inliers = _find_inliers(matches, scales, shifts)
    selected = inliers[inliers.sum(axis=1).argmax()]
    for _ in range(2):
        if selected.sum() < MIN_INLIERS:
            return None
        scale, shift = _fit_least_squares(
            matches.sources[None, selected], matches.targets[None, selected]
        )
        (selected,) = _find_inliers(matches, scale, shift)
    return SimilarityTransform(float(scale[0]), shift[0], int(selected.sum()))


def _fit_least_squares(sources: Array, targets: Array) -> tuple[Array, Array]:
    """A scale and a shift for each set of (sets, points, 3) positions."""
    source_mean, target_mean = sources.mean(axis=1), targets.mean(axis=1)
    centered = sources - source_mean[:, None]
    scales = (centered * targets).sum(axis=(1, 2)) / (np.square(centered).sum(axis=(1, 2)) + 1e-6)
    scales = scales.clip(*SCALE_RANGE)
    return scales, target_mean - scales[:, None] * source_mean


def _find_inliers(matches: Matches, scales: Array, shifts: Array) -> Array:
    squared_errors = sum(
        np.square(np.outer(scales, matches.sources[:, axis]) + shifts[:, axis, None] - targets)
        for axis, targets in enumerate(matches.targets.T)
    )
    return np.asarray(squared_errors < INLIER_RADIUS_VOXELS**2)


def fit_organ_transform(
    matches: Matches,
    global_transform: SimilarityTransform,
    subject_bounds: Array,
    organ_bounds: Array,
) -> SimilarityTransform:
    """Refit on the matches in boxes that shrink to the organ, until a fit fails.

    `subject_bounds` and `organ_bounds` are (2, 3): a box's lowest and highest corners.
    """
    final_bounds = organ_bounds + np.array([[-ORGAN_MARGIN_VOXELS], [ORGAN_MARGIN_VOXELS]])
    fit = global_transform
    for fraction in np.linspace(0, 1, REFIT_COUNT + 1)[1:]:
        source_bounds = subject_bounds + fraction * (final_bounds - subject_bounds)
        target_bounds = fit(source_bounds) + np.array(
            [[-INLIER_RADIUS_VOXELS], [INLIER_RADIUS_VOXELS]]
        )
        inside = _is_within_bounds(matches.sources, source_bounds) & _is_within_bounds(
            matches.targets, target_bounds
        )
        if (
            refit := fit_similarity_transform(matches.select(inside), HYPOTHESIS_COUNT // 10)
        ) is None:
            break
        fit = refit
    return fit


def _is_within_bounds(positions: Array, corners: Array) -> Array:
    return np.asarray(((positions >= corners[0]) & (positions <= corners[1])).all(axis=1))
