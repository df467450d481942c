import runpy
import shutil

from AbdoSegLib.imaging.sample import SAMPLE_CT
from Testing.released import RELEASED_DIRECTORY


def test_the_python_examples_of_0_2_0_run_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_CT, "ct.nii.gz")
    variables = runpy.run_path(RELEASED_DIRECTORY / "0.2.0" / "python_examples.txt")
    assert variables["plan"].ranking.paths
    for name in ("out/report.json", "plan/plan.html", "models/organs.glb"):
        assert (tmp_path / name).exists()
