from dataclasses import replace

import numpy as np
import pytest

from AbdoSegLib import anatomy, pipeline
from AbdoSegLib.cli.main import main
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_labels
from AbdoSegLib.methods.protocol import BodyRegion, Prediction
from AbdoSegLib.methods.registry import (
    DEFAULT_ATLAS_PATH,
    DEFAULT_MODEL_PATH,
    METHODS,
    MethodSpec,
    Options,
    create_options_for_file,
    load_method,
    register_method,
    select_method,
)
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.storage.archives import write_archive
from AbdoSegLib.storage.formats import FileFormat


class ThresholdMethod:
    structures = (anatomy.BONE,)
    provenance = Provenance("threshold", "300 HU", "cpu", 0)
    needs_abdominal_ct = False

    def __init__(self, options):
        self.warnings = []

    def predict(self, scan, region):
        return Prediction(scan.with_array((scan.array > 300) * np.uint8(anatomy.BONE.id)), {}, 1)

    def compute_confidence(self, scan, region):
        return 1


@pytest.fixture(autouse=True)
def _register_threshold_method():
    register_method(
        MethodSpec("threshold", "Threshold", ThresholdMethod, body_region=BodyRegion.OTHER)
    )
    yield
    del METHODS["threshold"]


def test_a_registered_method_runs_from_the_command_line(tmp_path, sample_scan):
    assert main(["demo", "-o", str(tmp_path), "--method", "threshold"]) == 0
    mask = read_labels(tmp_path / "labels.nii.gz").array > 0
    assert mask.any()
    assert sample_scan.array[mask].min() > 300
    assert (tmp_path / "meshes" / "bone.stl").exists()


def test_prediction_alone_builds_no_mesh(sample_scan, monkeypatch):
    monkeypatch.delattr(pipeline, "Surfaces")
    result = pipeline.predict_segmentation(sample_scan, Options(method="threshold"))
    assert result.metadata.provenance == ThresholdMethod.provenance


def test_settings_select_the_method_or_are_rejected_by_name(tmp_path):
    assert select_method(Options()).name == "densevnet"
    assert select_method(Options(atlas=tmp_path)).name == "atlas"
    with pytest.raises(InputError, match="threshold does not take model"):
        select_method(Options(method="threshold", model=tmp_path))
    with pytest.raises(InputError, match="use auto, densevnet, atlas, threshold"):
        select_method(Options(method="unknown"))


def test_an_archives_kind_selects_the_method(tmp_path):
    assert create_options_for_file(DEFAULT_ATLAS_PATH, "cuda") == Options(method="atlas")
    assert create_options_for_file(DEFAULT_MODEL_PATH, "cpu") == Options(
        method="densevnet", device="cpu"
    )
    write_archive(tmp_path / "other.npz", FileFormat("forest", ""), {}, {})
    with pytest.raises(InputError, match="kind 'forest'"):
        create_options_for_file(tmp_path / "other.npz", "cpu")


def test_only_the_automatic_choice_falls_back_after_an_import_error(monkeypatch):
    def raise_import_error(options):
        raise ImportError("missing library")

    monkeypatch.setitem(
        METHODS, "densevnet", replace(METHODS["densevnet"], load=raise_import_error)
    )
    method = load_method(Options())
    assert method.provenance.method == "atlas"
    assert "missing library" in method.warnings[0]
    with pytest.raises(InputError, match="missing library"):
        load_method(Options(method="densevnet"))
