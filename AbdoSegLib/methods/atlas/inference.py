"""Segmentation of a region of a scan with an atlas."""

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import StructureTable
from AbdoSegLib.errors import ScanRefusedError
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.scores import compute_labels_from_scores
from AbdoSegLib.imaging.volume import (
    Array,
    Grid,
    Volume,
    compute_bounding_box,
    compute_bounding_boxes,
    pad_box,
)
from AbdoSegLib.methods.atlas.building import MARGIN_VOXELS, MIN_SUBJECT_COUNT
from AbdoSegLib.methods.atlas.energy import MrfSolver
from AbdoSegLib.methods.atlas.priors import compute_location_probabilities
from AbdoSegLib.methods.atlas.registration import RegistrationTarget
from AbdoSegLib.methods.atlas.store import FIRST_ORGAN, OUTSIDE_SCAN, Atlas
from AbdoSegLib.methods.protocol import BodyRegion, Prediction
from AbdoSegLib.quality.probabilities import pack_probabilities
from AbdoSegLib.quality.provenance import Provenance

# Only the subjects with the most inliers are warped, which bounds the run time.
MAX_WARPED_SUBJECTS = 20
MIN_REGISTERED_FRACTION = 0.4
# Confidence is 1 - 1 / e when the best third of the subjects average this many inliers.
INLIER_COUNT_SCALE = 30
MAX_REGION_VOXELS = 12_000_000
# The graph cut's voxels are smaller than the atlas's by this factor.
UPSAMPLING_FACTOR = 1.5
MIN_ORGAN_PROBABILITY = 0.1
SMOOTHING_VOXELS = 0.7
# Subjects always differ, so probabilities blend their votes with the final labels.
VOTE_WEIGHT = 0.4


class AtlasPredictor:
    def __init__(self, atlas: Atlas) -> None:
        self.atlas = atlas
        self.warnings: list[str] = []

    @property
    def structures(self) -> StructureTable:
        return self.atlas.structures

    @property
    def provenance(self) -> Provenance:
        return Provenance("atlas", self.atlas.name, "cpu", 0)

    @property
    def needs_abdominal_ct(self) -> bool:
        return self.atlas.body_region is BodyRegion.ABDOMEN

    def compute_confidence(self, scan: Volume, region: RegionOfInterest) -> float:
        return self._estimate_confidence(self._create_target(scan, region)[0])

    def predict(self, scan: Volume, region: RegionOfInterest) -> Prediction:
        target, grid = self._create_target(scan, region)
        self._check_registered(len(target.alignments))
        organ_region = _estimate_organ_region(target, grid).clip_to_grid(grid)
        if organ_region.size_mm.prod() < 0.6 * region.size_mm.prod():
            target, grid = self._create_target(scan, organ_region)
        votes = target.propagate_labels(target.alignments[:MAX_WARPED_SUBJECTS])
        self._check_registered(len(votes))
        class_probabilities = compute_location_probabilities(
            votes, FIRST_ORGAN + len(self.structures)
        )
        label_values = {FIRST_ORGAN + index: s.id for index, s in enumerate(self.structures)}

        classes = self._solve_classes(scan, class_probabilities, grid)
        scores = {}
        for index, box in compute_bounding_boxes(classes.array).items():
            if index in label_values:
                cropped = classes.crop_to_box(pad_box(box, 2, classes.array.shape))
                values = (cropped.array == index).astype(np.float32)
                smoothed = ndimage.gaussian_filter(values, SMOOTHING_VOXELS, mode="nearest")
                scores[label_values[index]] = cropped.with_array(smoothed - 0.45)
        labels = compute_labels_from_scores(
            scores, scan.grid.crop_to_box(scan.grid.find_enclosing_box(region.corners_ras()))
        )
        coarse_classes = resample(classes, grid, nearest=True, fill=0)
        probabilities = pack_probabilities(
            {
                label_values[n]: VOTE_WEIGHT * class_probabilities[n]
                + (1 - VOTE_WEIGHT) * (coarse_classes == n)
                for n in label_values
            },
            grid,
        )
        return Prediction(labels, probabilities, self._estimate_confidence(target))

    def _create_target(
        self, scan: Volume, region: RegionOfInterest
    ) -> tuple[RegistrationTarget, Grid]:
        grid = region.create_grid(self.atlas.sampling.voxel_mm)
        if np.prod(grid.shape) > MAX_REGION_VOXELS or min(grid.shape) < 4:
            raise ScanRefusedError(
                f"The crop ({region.size_mm.round().tolist()} mm) is far too large or small for "
                f"this atlas's {self.atlas.sampling.voxel_mm:g} mm voxels; draw another."
            )
        return RegistrationTarget(self.atlas.sampling.sample(scan, grid), self.atlas), grid

    def _solve_classes(self, scan: Volume, class_probabilities: Array, grid: Grid) -> Volume:
        box = compute_bounding_box(
            class_probabilities[FIRST_ORGAN:].max(axis=0) > MIN_ORGAN_PROBABILITY
        )
        if box is None:
            raise ScanRefusedError(
                "None of the atlas's structures lies in the crop; draw it around them."
            )
        region = RegionOfInterest.from_points(
            grid.crop_to_box(pad_box(box, 3, grid.shape)).corners_ras()
        )
        fine_grid = region.create_grid(self.atlas.sampling.voxel_mm / UPSAMPLING_FACTOR)
        image = Volume(self.atlas.sampling.sample(scan, fine_grid), fine_grid.affine)
        solver = MrfSolver(
            image, [Volume(values, grid.affine) for values in class_probabilities], self.atlas
        )
        return image.with_array(solver.refine(solver.label_clusters()))

    def _estimate_confidence(self, target: RegistrationTarget) -> float:
        top_count = max(len(self.atlas.subjects) // 3, 1)
        inliers = sum(
            alignment.global_transform.inliers for alignment in target.alignments[:top_count]
        )
        return float(1 - np.exp(-inliers / top_count / INLIER_COUNT_SCALE))

    def _check_registered(self, count: int) -> None:
        subject_count = len(self.atlas.subjects)
        if count < max(
            MIN_SUBJECT_COUNT, MIN_REGISTERED_FRACTION * min(subject_count, MAX_WARPED_SUBJECTS)
        ):
            raise ScanRefusedError(
                f"Only {count} of the atlas's {subject_count} scans could be registered "
                "to this one; give a scan of the same body region and modality."
            )


def _estimate_organ_region(target: RegistrationTarget, grid: Grid) -> RegionOfInterest:
    """Return the padded bounds of the subjects' structures under their global transforms."""
    corners = []
    for alignment in target.alignments[:MAX_WARPED_SUBJECTS]:
        classes = alignment.subject.classes
        box = compute_bounding_box((classes >= FIRST_ORGAN) & (classes != OUTSIDE_SCAN))
        assert box is not None
        corners.append(
            alignment.global_transform(np.array([(span.start, span.stop) for span in box]).T)
        )
    low, high = np.percentile(corners, (10, 90), axis=0)
    return RegionOfInterest.from_points(
        grid.to_ras([low[0] - MARGIN_VOXELS, high[1] + MARGIN_VOXELS])
    )
