"""Refusing scans and predictions that would put organs in the wrong position."""

from collections.abc import Callable

import numpy as np

from AbdoSegLib.anatomy import ORGANS
from AbdoSegLib.errors import ScanRefusedError
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume, get_boundary_voxels
from AbdoSegLib.methods.localization import NO_ABDOMEN, AbdomenLocalizer, transform_volume
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.schemes import measure_labels

LOW_CONFIDENCE_THRESHOLD = 0.85
# Upper abdomens score above this in the localizer, and pelvises and chests below it.
MIN_CONCLUSIVE_SCORE = 0.47
LANDMARK_ORGANS = (
    *("liver", "spleen", "kidney_left", "kidney_right"),
    *("stomach", "pancreas", "duodenum"),
)
MIN_LANDMARK_FRACTION = 0.6
DIRECTIONS = np.array(["left to right", "front to back", "head to foot"])
RIGHT, ANTERIOR, SUPERIOR = range(3)
REVERSED_RELATIONS = ("left of", "behind", "below")
# The centroid of the first structure lies further in that direction than that of the second.
# Nothing but situs inversus reverses the first two. A variant or surgery can reverse one other.
ORDER_RULES = (
    ("liver", "spleen", RIGHT),
    ("kidney_right", "kidney_left", RIGHT),
    ("kidney_right", "aorta", RIGHT),
    ("aorta", "kidney_left", RIGHT),
    ("aorta", "spleen", RIGHT),
    ("liver", "stomach", RIGHT),
    ("inferior_vena_cava", "aorta", RIGHT),
    ("stomach", "kidney_left", ANTERIOR),
    ("pancreas", "aorta", ANTERIOR),
    ("gallbladder", "aorta", ANTERIOR),
    ("esophagus", "duodenum", SUPERIOR),
    ("esophagus", "pancreas", SUPERIOR),
    ("liver", "kidney_right", SUPERIOR),
    ("spleen", "kidney_left", SUPERIOR),
)
STRICT_RULE_COUNT = 2
NEIGHBOR_RULES = (
    ("pancreas", "duodenum"),
    ("pancreas", "stomach"),
    ("pancreas", "spleen"),
    ("gallbladder", "liver"),
    ("duodenum", "kidney_right"),
)
ORDER_TOLERANCE_MM = 15
MAX_NEIGHBOR_DISTANCE_MM = 200
MIN_VOLUME_ML = 5


def validate_prediction(
    scan: Volume,
    localizer: AbdomenLocalizer | None,
    confidence: float,
    compute_confidence: Callable[[Volume, RegionOfInterest], float],
    *,
    calibrated: bool,
) -> list[str]:
    """Raise if `scan` is mirrored or shows no upper abdomen, and return any warnings.

    Surgery can mislead the localizer, so the method's `confidence` must agree with it. On its own,
    a `confidence` of 0 rules out an abdomen only if the method is `calibrated`.
    """
    if localizer and (signs := localizer.axis_flips) is not None:
        mirrored = AbdomenLocalizer(transform_volume(scan, np.diag(signs)))
        mirrored_confidence = compute_confidence(mirrored.canonical_scan, mirrored.find_crop())
        if mirrored_confidence > max(confidence, LOW_CONFIDENCE_THRESHOLD):
            raise ScanRefusedError(
                f"The anatomy is mirrored {' and '.join(DIRECTIONS[signs < 0])}, from a wrong "
                "header or situs inversus; export the scan again with its true orientation."
            )
    is_confident = confidence >= LOW_CONFIDENCE_THRESHOLD
    is_localized = localizer is None or localizer.score >= MIN_CONCLUSIVE_SCORE
    if (calibrated and confidence == 0) or not (is_confident or is_localized):
        raise ScanRefusedError(NO_ABDOMEN)
    return [] if is_confident else ["The method is unsure of this scan; check every organ."]


def validate_organ_count(segmentation: Segmentation, localizer: AbdomenLocalizer) -> None:
    """Most organs must confirm a weak match, since the atlas is confident on a pelvis too."""
    if localizer.score >= MIN_CONCLUSIVE_SCORE:
        return
    expected = {s.id for s in segmentation.structures if s.name in LANDMARK_ORGANS}
    actual = expected & measure_labels(segmentation.labels).keys()
    if len(actual) < MIN_LANDMARK_FRACTION * len(expected):
        raise ScanRefusedError(NO_ABDOMEN)


def validate_anatomy(segmentation: Segmentation) -> None:
    """Raise if the organs' sides, order or distances are impossible in a supine patient."""
    measurements = measure_labels(segmentation.labels)
    centroids: dict[str, Array] = {}
    names = {}
    for structure in segmentation.structures:
        if (row := measurements.get(structure.id)) is not None and row[3] >= MIN_VOLUME_ML:
            centroids[structure.name] = row[:3]
            names[structure.name] = structure.display_name.lower()
    violations, is_impossible = [], False
    for index, (first, second, axis) in enumerate(ORDER_RULES):
        if {first, second} <= centroids.keys() and (
            centroids[second][axis] - centroids[first][axis] > ORDER_TOLERANCE_MM
        ):
            violations.append(f"the {names[first]} {REVERSED_RELATIONS[axis]} the {names[second]}")
            is_impossible |= index < STRICT_RULE_COUNT
    violations += [
        f"the {names[first]} far from the {names[second]}"
        for first, second in NEIGHBOR_RULES
        if {first, second} <= centroids.keys()
        and np.linalg.norm(centroids[first] - centroids[second]) > MAX_NEIGHBOR_DISTANCE_MM
    ]
    if is_impossible or len(violations) > 1:
        raise ScanRefusedError(
            f"The result is anatomically impossible, with {' and '.join(violations[:2])}; "
            "check the scan's orientation, and that it shows the upper abdomen."
        )


def describe_missing_coverage(segmentation: Segmentation, cut_by_crop: frozenset[int]) -> list[str]:
    """Return a warning that names what a partial scan lacks. The labels are on its whole grid."""
    names = {organ.name for organ in ORGANS if not organ.leaves_abdomen}
    organs = [s for s in segmentation.structures if s.name in names]
    boundary = get_boundary_voxels(segmentation.labels.array)
    cut_values = set(np.unique(boundary[boundary > 0]).tolist())
    if not (cut_names := [s.display_name.lower() for s in organs if s.id in cut_values]):
        return []
    present = measure_labels(segmentation.labels).keys() | cut_values | cut_by_crop
    absent_names = [s.display_name.lower() for s in organs if s.id not in present]
    absence = f", and does not show {', '.join(absent_names)}" if absent_names else ""
    return [f"The scan covers only part of {', '.join(cut_names)}{absence}."]
