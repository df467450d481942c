"""Registration of an atlas's subjects to a target scan."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.methods.atlas.deformable_registration import (
    LocalKeypointMatcher,
    blend_organ_transforms,
)
from AbdoSegLib.methods.atlas.keypoints import (
    LEVEL_STEPS,
    Keypoints,
    PyramidLevel,
    compute_descriptors,
)
from AbdoSegLib.methods.atlas.similarity_registration import (
    Matches,
    SimilarityTransform,
    fit_similarity_transform,
    match_descriptors,
)
from AbdoSegLib.methods.atlas.store import OUTSIDE_SCAN, Atlas, AtlasSubject

MAX_TARGET_KEYPOINTS = 12_000
# The number of local searches at each pyramid level.
SEARCH_COUNTS = (2, 1)
THREAD_COUNT = 2


@dataclass(frozen=True, eq=False)
class GlobalAlignment:
    subject: AtlasSubject
    matches: Matches
    global_transform: SimilarityTransform


@dataclass(frozen=True, eq=False)
class PropagatedLabels:
    """A subject's classes on the target's grid, and the descriptor similarity at each voxel."""

    classes: Array
    similarity: Array


class RegistrationTarget:
    def __init__(self, image: Array, atlas: Atlas) -> None:
        self.image, self.atlas = image, atlas

    @cached_property
    def alignments(self) -> list[GlobalAlignment]:
        """The subjects whose global registration succeeds, in descending order of inliers."""
        level = PyramidLevel(self.image, LEVEL_STEPS[0])
        indices = level.detect_keypoints()[:MAX_TARGET_KEYPOINTS]
        descriptors = compute_descriptors(
            level.extract_features(indices), self.atlas.projections[0]
        )
        keypoints = Keypoints(level.to_position(indices), descriptors)
        alignments = []
        for subject in self.atlas.subjects:
            matches = match_descriptors(subject.keypoints[0], keypoints)
            if transform := fit_similarity_transform(matches):
                alignments.append(GlobalAlignment(subject, matches, transform))
        return sorted(alignments, key=lambda alignment: -alignment.global_transform.inliers)

    def propagate_labels(self, alignments: list[GlobalAlignment]) -> list[PropagatedLabels]:
        levels = [PyramidLevel(self.image, step) for step in LEVEL_STEPS]
        matchers = [
            LocalKeypointMatcher(level, level.compute_dense_descriptors(projection))
            for level, projection in zip(levels, self.atlas.projections, strict=True)
        ]
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            votes = pool.map(
                lambda alignment: self._propagate_subject(alignment, matchers), alignments
            )
        return [vote for vote in votes if vote]

    def _propagate_subject(
        self, alignment: GlobalAlignment, matchers: list[LocalKeypointMatcher]
    ) -> PropagatedLabels | None:
        subject, warp = alignment.subject, None
        for matcher, keypoints, search_count in zip(
            matchers, subject.keypoints, SEARCH_COUNTS, strict=True
        ):
            for _ in range(search_count):
                expected = (
                    warp(keypoints.positions)
                    if warp
                    else blend_organ_transforms(
                        subject, alignment.matches, alignment.global_transform, keypoints.positions
                    )
                )
                if (warp := matcher.match_keypoints(keypoints, expected)) is None:
                    return None
        assert warp is not None
        positions, similarity = warp.rasterize(self.image.shape)
        padded = np.pad(subject.classes, 1, constant_values=OUTSIDE_SCAN)
        voxels = tuple((positions + 1.5).astype(np.int32))
        classes = padded.take(np.ravel_multi_index(voxels, padded.shape, mode="clip"))
        return PropagatedLabels(classes, similarity)
