from dataclasses import replace

import numpy as np
import pytest

from AbdoSegLib import anatomy
from AbdoSegLib.methods import postprocessors
from AbdoSegLib.methods.postprocessors import (
    Postprocessor,
    apply_postprocessors,
    register_postprocessor,
)
from AbdoSegLib.methods.protocol import BodyRegion
from AbdoSegLib.pipeline import segment
from AbdoSegLib.segmentation import Segmentation
from Testing.shapes import crop_slices

TOY = Postprocessor("toy", f"{__name__}:relabel_spleen_as_lesion", BodyRegion.ABDOMEN)


def relabel_spleen_as_lesion(scan, segmentation):
    label_map = segmentation.labels.array.copy()
    label_map[label_map == anatomy.SPLEEN.id] = anatomy.LESION.id
    return Segmentation(
        scan.with_array(label_map),
        (*segmentation.structures, anatomy.LESION),
        replace(segmentation.metadata, warnings=("Relabelled.",)),
    )


@pytest.fixture(autouse=True)
def _register_toy(monkeypatch):
    monkeypatch.setattr(postprocessors, "POSTPROCESSORS", {})
    register_postprocessor(TOY)


def test_a_registered_postprocessor_runs_after_the_method(sample_scan):
    case = segment(sample_scan)
    assert anatomy.LESION in case.meshes
    assert anatomy.SPLEEN not in case.meshes
    assert case.warnings == ("Relabelled.",)


@pytest.mark.parametrize("body_region", BodyRegion)
def test_imported_labels_are_processed_in_the_declared_region(
    sample_scan, sample_labels, body_region
):
    result = apply_postprocessors(sample_scan, Segmentation.from_ids(sample_labels), body_region)
    assert np.any(result.labels.array == anatomy.LESION.id) == (body_region is TOY.body_region)


def test_a_duplicate_name_and_a_mismatched_grid_are_rejected(sample_scan, sample_labels):
    with pytest.raises(ValueError, match="'toy'"):
        register_postprocessor(Postprocessor("toy", "other:function"))
    with pytest.raises(ValueError, match="does not match"):
        apply_postprocessors(crop_slices(sample_scan, 0, 9), Segmentation.from_ids(sample_labels))
