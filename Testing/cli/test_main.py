import gzip
import json
import subprocess
import sys

import pytest

from AbdoSegLib.cli.main import main
from AbdoSegLib.imaging.sample import SAMPLE_CT, SAMPLE_LABELS
from Testing.dicom_series import PATIENT, write_series
from Testing.shapes import write_roi


def test_a_dicom_directory_and_a_crop_give_all_outputs_and_no_identifier(
    tmp_path, sample_scan, capfd
):
    series, output = tmp_path / PATIENT, tmp_path / "out"
    write_series(sample_scan, series)
    roi = write_roi(tmp_path / "roi.mrk.json", center=[-60, 0, 0], size=[200, 300, 300])
    assert main(["segment", str(series), "-o", str(output), "--crop", str(roi)]) == 0

    names = {"labels.nii.gz", "segmentation.seg.nrrd", "meshes", "report.json", "preview.png"}
    assert {path.name for path in output.iterdir()} == names
    report = json.loads((output / "report.json").read_text())
    assert report["crop"]["center_ras"] == [60, 0, 0]
    assert report["structures"]["stomach"]["cut_by_crop"]
    assert set(report["timings_s"]) >= {"read", "segment", "surfaces", "write"}
    assert PATIENT not in "".join(capfd.readouterr())
    for path in output.rglob("*.*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert PATIENT.encode() not in content


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["segment", "missing.nii"], "does not exist"),
        (["segment", "notes.txt"], "not a NIfTI"),
        (["segment", "cut.nii.gz"], "truncated"),
        (["segment", "cut.mha"], "truncated"),
        (["segment", "."], "no CT series"),
        (["segment", SAMPLE_LABELS], "Hounsfield"),
        (["segment", SAMPLE_CT, "--crop", "notes.txt"], "not valid JSON"),
        (["segment", SAMPLE_CT, "--crop", "far.json"], "outside the scan"),
        (["train", "."], "no train cases"),
    ],
)
def test_unusable_input_gets_one_sentence_and_status_2(tmp_path, arguments, cause):
    (tmp_path / "notes.txt").write_text("not a scan")
    (tmp_path / "cut.nii.gz").write_bytes(SAMPLE_CT.read_bytes()[:500_000])
    (tmp_path / "cut.mha").write_text("NDims = 3\nDimSize = 9 9 9\nElementType = MET_SHORT\n")
    write_roi(tmp_path / "far.json", center=[0, 0, 2000], size=[99, 99, 99])
    command = [sys.executable, "-m", "AbdoSegLib", *arguments, "-o", "out"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 2
    (line,) = run.stderr.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_earlier_results_are_refused_before_any_work(tmp_path, capsys):
    (tmp_path / "labels.nii.gz").write_text("earlier")
    assert main(["segment", "missing.nii", "-o", str(tmp_path)]) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "AbdoSegLib", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "segment" in run.stdout
    assert "numpy" not in run.stderr
