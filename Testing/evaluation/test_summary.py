from types import SimpleNamespace

import numpy as np
import pytest

from AbdoSegLib.anatomy import LIVER, PANCREAS, SPLEEN
from AbdoSegLib.evaluation.evaluator import Score
from AbdoSegLib.evaluation.metrics import SegmentationMetrics
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.evaluation.summary import Summary


def create_scores(metrics):
    cases = [SimpleNamespace(name=f"case{index}", subject=index) for index in range(6)]
    return [Score(case, LIVER, metrics, 1, 1, "") for case in cases]


def test_comparisons_orient_each_metric_and_adjust_for_multiplicity():
    scores = {
        "a": create_scores(SegmentationMetrics(0.9, 1, 5, 0.8)),
        "b": create_scores(SegmentationMetrics(0.8, 2, 5, 0.8)),
    }
    rows = Summary(scores, {}, {}).compare_methods()
    assert [row["first_better"] for row in rows] == [6, 6, 0, 0]
    assert [row["p"] for row in rows] == pytest.approx([1 / 32, 1 / 32, 1, 1])
    assert [row["adjusted_p"] for row in rows] == pytest.approx([1 / 16, 1 / 16, 1, 1])
    assert not any(row["significant"] for row in rows)


def test_dice_is_given_only_for_structures_in_the_reference():
    prediction = np.array([LIVER.id, 0, 0, SPLEEN.id, 0])
    reference = np.array([LIVER.id, LIVER.id, LIVER.id, 0, PANCREAS.id])
    actual = compute_dice_scores(prediction, reference, (LIVER, PANCREAS, SPLEEN))
    assert actual == {LIVER: 0.5, PANCREAS: 0}
