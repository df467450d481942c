"""A quick subset of benchmarks/needle_safety.py."""

import pytest

from AbdoSegLib.anatomy import KNOWN_STRUCTURES
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.navigation.plan import Request, make_plan, plan_needles
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation import scoring

# Validation subjects, with slices of 5, 3.2 and 2 mm, and whether to clip each scan.
CASES = {"crlm_1006_portal": True, "msdliver_032_contrast": True, "pancreasct_0002_portal": False}
CONDITIONS = ("no vessels", "no spleen or kidneys", scoring.RELABELLED)


@pytest.mark.real_data
def test_paths_avoid_structures_whose_labels_are_withheld(real_data):
    scores = scoring.Scores()
    for name, is_clipped in CASES.items():
        scan = read_scan(real_data / "ct" / f"{name}_ct.nii.gz")
        scan = scan.with_array(scan.array.clip(*scoring.CLIP_RANGE_HU)) if is_clipped else scan
        labels = read_labels(real_data / "labels" / f"{name}_labels.nii.gz")
        reference = scoring.ReferenceObstacles(scoring.widen_vein(labels))
        complete = Segmentation(scoring.degrade_labels(labels, "all labels"), KNOWN_STRUCTURES)
        route = make_plan(scan, complete).route
        for target_ras in scoring.find_targets(labels).values():
            for condition in CONDITIONS:
                degraded = scoring.degrade_labels(labels, condition, target_ras)
                segmentation = Segmentation(degraded, KNOWN_STRUCTURES)
                ranking, _ = plan_needles(scan, segmentation, route, Request(target_ras))
                scores.add_paths(ranking.paths, reference)
    assert scores.collision_count == 0
    assert scores.overstated_count <= 0.05 * len(scores.errors_mm)
    assert scores.served_count >= 0.9 * scores.target_count
