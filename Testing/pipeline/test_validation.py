import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from AbdoSegLib.anatomy import KIDNEY_RIGHT, LIVER, PANCREAS
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.methods.localization import create_roll_matrix, transform_volume
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.pipeline.validation import (
    describe_missing_coverage,
    validate_anatomy,
    validate_organ_count,
    validate_prediction,
)
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment
from Testing.shapes import crop_slices


def test_no_confidence_refuses_the_scan_only_if_the_model_is_calibrated(sample_scan):
    with pytest.raises(InputError, match="No upper abdomen"):
        validate_prediction(sample_scan, None, 0, None, calibrated=True)
    (warning,) = validate_prediction(sample_scan, None, 0, None, calibrated=False)
    assert "unsure" in warning


def test_a_weak_match_needs_the_methods_confidence_and_most_organs(sample_scan, sample_labels):
    localizer = SimpleNamespace(score=0.4, axis_flips=None)
    with pytest.raises(InputError, match="No upper abdomen"):
        validate_prediction(sample_scan, localizer, 0.5, None, calibrated=False)
    segmentation = Segmentation.from_ids(sample_labels)
    validate_organ_count(segmentation, localizer)
    only_liver = sample_labels.with_array(sample_labels.array * (sample_labels.array == LIVER.id))
    with pytest.raises(InputError, match="No upper abdomen"):
        validate_organ_count(replace(segmentation, labels=only_liver), localizer)


@pytest.mark.parametrize(
    ("linear", "cause"),
    [
        (np.diag([-1, 1, 1]), "the liver left of the spleen"),
        (np.diag([1, -1, 1]), "the stomach behind the left kidney"),
        (np.diag([1, 1, -1]), "the esophagus below the duodenum"),
        (5 * np.eye(3), "the pancreas far from"),
    ],
)
def test_impossible_anatomy_is_refused(sample_labels, linear, cause):
    labels = Volume(sample_labels.array[::3, ::3, ::3], sample_labels.affine * (3, 3, 3, 1))
    validate_anatomy(Segmentation.from_ids(labels))
    with pytest.raises(InputError, match=cause):
        validate_anatomy(Segmentation.from_ids(transform_volume(labels, linear)))


def test_a_partial_scan_names_what_it_lacks(sample_labels):
    segmentation = Segmentation.from_ids(sample_labels)
    assert describe_missing_coverage(segmentation, frozenset()) == []
    start = np.argwhere(sample_labels.array == KIDNEY_RIGHT.id)[:, 0].max() + 1
    labels = crop_slices(sample_labels, start, len(sample_labels.array))
    (warning,) = describe_missing_coverage(replace(segmentation, labels=labels), frozenset())
    assert re.search("only part of .*liver.* does not show .*right kidney", warning)


@pytest.mark.real_data
def test_the_atlas_finds_no_organs_in_a_pelvis(real_data):
    scan = read_scan(real_data / "ct" / "lihc_a10w_portal_ct.nii.gz")
    with pytest.raises(InputError, match="No upper abdomen"):
        segment(crop_slices(scan, 0, 30), Options(method="atlas"))


def test_a_patient_on_their_side_gets_the_same_result(sample_scan, sample_case):
    rotation = create_roll_matrix(100)
    scan = transform_volume(sample_scan, rotation)
    result = segment(scan)
    assert result.labels.grid.matches(scan.grid)
    assert np.allclose(result.metadata.patient_rotation, rotation, atol=0.1)
    assert np.array_equal(sample_case.metadata.patient_rotation, np.eye(3))
    structures = tuple(sample_case.meshes)
    scores = compute_dice_scores(result.labels.array, sample_case.labels.array, structures)
    assert min(scores.values()) > 0.8
    center_ras = rotation @ sample_case.focus_ras
    assert result.crop.contains(center_ras)
    assert result.probabilities[PANCREAS.id].grid.contains(center_ras)
    validate_alignment(scan, result.segmentation)
