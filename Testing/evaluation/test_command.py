from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from AbdoSegLib import anatomy
from AbdoSegLib.cli.main import main
from AbdoSegLib.errors import MissingPackageError, ScanRefusedError
from AbdoSegLib.evaluation import evaluator
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.methods.atlas.store import load_atlas
from AbdoSegLib.storage.tables import read_table
from Testing.methods.atlas.test_method import create_phantom
from Testing.segmentation.test_importing import SCHEME_VALUES, write_relabelled


def read_rows(name, **filters):
    table = read_table(Path("out", name), ())
    return [row for row in table if filters.items() <= row.items()]


def test_two_methods_are_compared_and_absent_organs_are_left_out(
    tmp_path, monkeypatch, sample_scan, sample_labels
):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("=external").mkdir()
    reference = sample_labels.array
    write_volume(sample_scan, Path("data/a_ct.nii.gz"))
    no_gallbladder = reference * (reference != anatomy.GALLBLADDER.id)
    write_volume(sample_labels.with_array(no_gallbladder), Path("data/a_labels.nii.gz"))
    shifted = np.roll(reference * (reference != anatomy.SPLEEN.id), 6, axis=1)
    write_volume(sample_labels.with_array(shifted), Path("=external/a.nii.gz"))
    assert (
        main(["evaluate", "data", "-o", "out", "--method", "densevnet", "--method", "=external"])
        == 0
    )

    (absent,) = read_rows("scores.csv", method="densevnet", structure="gallbladder")
    assert (absent["note"], absent["dice"]) == ("absent", "")
    assert float(absent["result_ml"]) > 5
    assert absent["trained_on"] == "False"
    assert read_rows("summary.csv", structure="gallbladder") == []
    (missed,) = read_rows("scores.csv", method="'=external", structure="spleen")
    assert (missed["note"], float(missed["dice"]), missed["hausdorff95_mm"]) == ("missed", 0, "")
    assert {row["first_better"] for row in read_rows("comparison.csv", structure="liver")} == {"1"}
    assert Image.open("out/plots.png").height == 1000


@pytest.fixture
def sample_dataset(tmp_path, monkeypatch, sample_scan, sample_labels):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    write_volume(sample_scan, Path("data/a_ct.nii.gz"))
    write_volume(sample_labels, Path("data/a_labels.nii.gz"))


def test_results_with_another_scheme_are_refused_until_it_is_given(
    sample_dataset, sample_labels, capsys
):
    Path("results").mkdir()
    label_values = dict(enumerate(SCHEME_VALUES["amos"], start=1))
    write_relabelled(sample_labels, label_values, Path("results/a.nii.gz"))
    command = ["evaluate", "data", "-o", "out"]
    assert main([*command, "--method", "results"]) == 2
    assert "give --label-scheme amos" in capsys.readouterr().err
    assert main([*command, "--label-scheme", "amos"]) == 2
    assert "describes a directory of results" in capsys.readouterr().err
    assert main([*command, "--method", "results", "--label-scheme", "amos"]) == 0
    assert [float(row["dice"]) for row in read_rows("scores.csv")] == [1] * 13


def test_only_a_refused_scan_scores_zero(sample_dataset, monkeypatch, capsys):
    errors = [MissingPackageError("No runtime."), ScanRefusedError("No abdomen.")]
    monkeypatch.setattr(evaluator, "predict_segmentation", Mock(side_effect=errors))
    assert main(["evaluate", "data", "-o", "out"]) == 2
    assert "No runtime." in capsys.readouterr().err
    assert not Path("out").exists()
    assert main(["evaluate", "data", "-o", "out"]) == 0
    assert {(float(row["dice"]), row["note"]) for row in read_rows("scores.csv")} == {
        (0, "No abdomen.")
    }


@pytest.fixture
def phantom_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("structures.csv").write_text("id,name\n40,core\n2,box\n")
    subjects = "aabcde"
    table = [f"case{seed},{subject},train" for seed, subject in enumerate(subjects)]
    Path("cases.csv").write_text("\n".join(["case,subject,split", *table]))
    for seed in range(len(subjects)):
        for volume, kind in zip(create_phantom(seed), ("ct", "labels"), strict=True):
            write_volume(volume, Path(f"case{seed}_{kind}.nii.gz"))


def test_a_folds_atlas_excludes_its_test_subjects(phantom_dataset):
    assert (
        main(["evaluate", ".", "-o", "out", "--method", "atlas", "--folds", "5", "--voxel", "1.5"])
        == 0
    )
    folds = {row["case"]: row["fold"] for row in read_rows("scores.csv")}
    assert folds["case0"] == folds["case1"]
    assert len(load_atlas(Path(f"out/fold_{folds['case0']}/atlas.npz")).subjects) == 4
    assert min(float(row["mean_dice"]) for row in read_rows("summary.csv")) > 0.8


def test_each_fold_trains_its_own_network(tmp_path, monkeypatch, sample_scan, sample_labels):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_volume(sample_scan, Path(f"{name}_ct.nii.gz"))
        write_volume(sample_labels, Path(f"{name}_labels.nii.gz"))
    training = ["--fine-tune", "--steps", "1", "--workers", "0"]
    assert main(["evaluate", ".", "-o", "out", "--folds", "2", *training]) == 0
    for row in read_rows("scores.csv", structure="liver"):
        (trained_case,) = torch.load(f"out/fold_{row['fold']}/checkpoint.pt")["run"]["cases"]
        assert trained_case != row["case"]
        assert float(row["dice"]) > 0.8
        # Both cases are the same scan under two names.
        assert row["trained_on"] == "True"
