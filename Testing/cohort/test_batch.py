import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image

from AbdoSegLib.cli.main import main
from AbdoSegLib.cohort import runners, tasks
from AbdoSegLib.cohort.listing import CohortEntry, list_cohort
from AbdoSegLib.cohort.overview import create_status_row, update_overview
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.sample import SAMPLE_CT
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.storage.tables import read_table, write_table
from Testing.cohort.fake_tasks import CrashingTask, ExclusiveTask
from Testing.dicom_series import write_series

SMALL_SCAN = Volume(np.zeros((8, 8, 8), np.int16), np.eye(4))


def read_rows(directory="out"):
    return {row["case"]: row for row in read_table(Path(directory, "cohort.csv"), ["case"])}


def test_every_input_gets_a_row_and_a_second_run_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    shutil.copy(SAMPLE_CT, "scans/first é.NII.GZ")
    Path("scans/cut.nii.gz").write_bytes(SAMPLE_CT.read_bytes()[:9999])
    Path("scans/other.rar").touch()
    assert main(["batch", "scans", "-o", "out", "--workers", "1"]) == 2
    rows = read_rows()
    assert {case: row["status"] for case, row in rows.items()} == {
        "cut": "failed",
        "first é": "done",
        "other_rar": "skipped",
    }
    assert "truncated" in rows["cut"]["message"]
    assert float(rows["first é"]["liver_ml"]) > 1000
    assert Image.open("out/contact_sheet_1.png").width == 800

    modified_ns = Path("out/first é/report.json").stat().st_mtime_ns
    Path("scans").rename("moved")
    Path("moved/cut.nii.gz").unlink()
    assert main(["batch", "moved", "-o", "out", "--export", "glb", "--target-in", "pancreas"]) == 0
    assert "1 of 1 scans were done before" in capsys.readouterr().err
    assert Path("out/first é/report.json").stat().st_mtime_ns == modified_ns
    assert read_rows() == rows
    assert Path("out/first é/glb/organs.glb").exists()
    assert json.loads(Path("out/first é/plan/plan.json").read_bytes())["needle_paths"]


def test_resuming_goes_by_content(tmp_path, sample_scan, sample_case, monkeypatch):
    monkeypatch.setattr(tasks, "segment", lambda *_: sample_case)
    scan_path, directory = tmp_path / "a.nii", tmp_path / "a"

    def run_task(scan, **settings):
        write_volume(scan, scan_path)
        os.utime(scan_path, (0, 0))
        return tasks.Task(CohortEntry("a", scan_path), directory, **settings).run()

    assert not run_task(sample_scan, export_formats=["glb"]).was_resumed
    assert run_task(sample_scan).was_resumed
    report = json.loads((directory / "report.json").read_bytes())
    (directory / "report.json").write_text(json.dumps(report | {"format_version": 99}))
    assert "newer AbdoSeg" in run_task(sample_scan).row["message"]

    other_scan = sample_scan.with_array(sample_scan.array + 1)
    assert "--overwrite" in run_task(other_scan).row["message"]
    (directory / "glb" / "notes.txt").touch()
    assert run_task(other_scan, overwrite=True).row["status"] == "done"
    assert [path.name for path in (directory / "glb").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_failure_names_no_path(tmp_path, is_zipped):
    source = tmp_path / "NAME is 1"
    path = write_series(SMALL_SCAN, source)[3].rename(source / "NAME is.dcm")
    path.write_bytes(path.read_bytes()[:-50])
    if is_zipped:
        source = Path(shutil.make_archive(source, "zip", source))
    outcome = tasks.Task(CohortEntry("case_1", source), tmp_path / "case_1").run()
    assert outcome.row["message"].startswith("A file of the scan is damaged")


def test_dicom_beside_image_files_is_a_case(tmp_path):
    for name, neighbor in (("a", "a_labels.nii.gz"), ("b", "copy.nii.gz"), (".", "c.zip")):
        write_series(SMALL_SCAN, tmp_path / "scans" / name)
        (tmp_path / "scans" / name / neighbor).touch()
    (tmp_path / "scans" / "imagesTr").mkdir()
    (tmp_path / "scans" / "imagesTr" / "d_0000.nii.gz").touch()
    entries = list_cohort(tmp_path / "scans", tmp_path / "out")
    assert {entry.case: len(entry.dicom_files) for entry in entries} == {
        **dict.fromkeys(("a", "b_copy", "c", "imagesTr_d"), 0),
        **dict.fromkeys(("b", "scans"), 8),
    }


def test_an_update_keeps_other_rows_and_a_users_columns_and_files(tmp_path):
    (tmp_path / "cohort.csv").write_text(
        "Case;Notes;status;message;Notes\n7;-3,5;failed;old;=A1*2\nb;Müller;done;;\n", "utf-8"
    )
    (annotated := tmp_path / "contact_sheet_1_annotated.png").touch()
    rows = [create_status_row(case, "done", "") | {"liver_ml": "1.0"} for case in ("007", "c")]
    update_overview(tmp_path, rows, [create_status_row(case, "skipped", "why") for case in "bd"])
    assert (tmp_path / "cohort.csv").read_text("utf-8-sig").splitlines() == [
        "Case,Notes,status,message,Notes,liver_ml",
        '007,"-3,5",done,,=A1*2,1.0',
        "b,Müller,done,,,",
        "c,,done,,,1.0",
        "d,,skipped,why,,",
    ]
    assert annotated.exists()


def test_an_interrupted_batch_leaves_no_unpacked_files(tmp_path):
    for name in ("scans", "temporary"):
        (tmp_path / name).mkdir()
    with zipfile.ZipFile(tmp_path / "scans" / "a.zip", "w") as archive:
        for index in range(3000):
            archive.writestr(f"IM{index}", "")
    command = [sys.executable, "-m", "AbdoSegLib", "batch", tmp_path / "scans", "-o", tmp_path]
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("temporary/*/*/IM0")):
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 130
    assert list((tmp_path / "temporary").iterdir()) == []
    assert read_rows(tmp_path)["a"]["status"] == "skipped"


def test_a_dead_worker_is_replaced_and_its_task_tried_once_more(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    results = dict(runners.run_locally([CrashingTask(tmp_path / str(n), n) for n in (2, 1, 0)], 2))
    assert (results[0], results[1]) == ("done", "done")
    assert "stopped unexpectedly" in results[2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "2"]


def test_a_dask_worker_runs_one_scan_at_a_time_and_no_workers_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(runners, "NO_WORKER_TIMEOUT_S", 0.5)
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=0, threads_per_worker=4, **settings) as cluster:
        address = cluster.scheduler_address
        write_volume(SMALL_SCAN, tmp_path / "a.nii")
        command = ["batch", str(tmp_path), "-o", str(tmp_path / "out"), "--scheduler", address]
        with pytest.raises(InputError, match="no workers"):
            list(runners.run_on_cluster([ExclusiveTask(tmp_path / "lock")], address))
        cluster.scale(1)
        cluster.wait_for_workers(1)
        results = runners.run_on_cluster([ExclusiveTask(tmp_path / "lock")] * 4, address)
        assert list(results) == ["done"] * 4
        assert main(command) == 2
    assert "Hounsfield" in read_rows(tmp_path / "out")["a"]["message"]


def test_a_table_names_cases_safely_and_resolves_paths_against_itself(tmp_path):
    table = tmp_path / "cohort.csv"
    table.write_text(
        "Case;Scan;Series;Target\r\n../up;ct\\a.nii;3,2;'-1.5, 2, 3\r\n;b.zip;4.0;Liver\r\n;;\r\n",
        "utf-8-sig",
    )
    assert [(e.case, e.scan, e.series, e.target) for e in list_cohort(table, tmp_path / "out")] == [
        ("_up", tmp_path / "ct" / "a.nii", "3.2", (-1.5, 2, 3)),
        ("b", tmp_path / "b.zip", "4", "Liver"),
    ]
    table.write_text("scan,case\na.nii,Mu\u0308ller\xa01", "utf-8")
    assert list_cohort(table, tmp_path / "out")[0].case == "Müller 1"
    for text, cause in (
        ("scan\na/ct.nii\nb/CT.nii.gz", "both be the case"),
        ('scan,case\na.nii,"a\nb.nii,b', "quotes"),
        ("scan;target\na.nii;1,5 2,5 3", "decimal points"),
    ):
        table.write_text(text)
        with pytest.raises(InputError, match=cause):
            list_cohort(table, tmp_path / "out")


def test_a_users_list_is_not_overwritten_by_the_overview(tmp_path):
    (table := tmp_path / "cohort.csv").write_text(text := f"case,scan\na,{SAMPLE_CT}")
    assert main(["batch", str(table), "-o", str(tmp_path), "--overwrite"]) == 2
    assert table.read_text() == text


def test_text_in_our_tables_is_never_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", [{"case": "=1+1", "ml": -2.5}, {"case": "-a", "@b": "x"}])
    lines = (tmp_path / "t.csv").read_text("utf-8-sig").splitlines()
    assert lines == ["case,ml,'@b", "'=1+1,-2.5,", "'-a,,x"]
