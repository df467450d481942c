import logging
import os
import sys
import time

import numpy as np
import pytest

from AbdoSegLib.errors import MissingPackageError
from AbdoSegLib.runtime.requirements import Package, require_packages
from AbdoSegLib.runtime.worker import Worker, WorkerError, report_progress


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setenv("ITK_AUTOLOAD_PATH", "plugins")
    worker = Worker(initializer=set_marker_variable)
    yield worker
    worker.stop()


def set_marker_variable():
    os.environ["WORKER_INITIALIZED"] = "yes"


def open_with_chained_error(path):
    try:
        path.read_bytes()
    except OSError as error:
        raise ValueError(f"bad {path}") from error


def exit_as_launcher_does():
    print("error: [python-real] exit abnormally - Report the problem.", file=sys.stderr, flush=True)
    os._exit(1)


def run_job(worker, *request):
    worker.submit(*request)
    while not worker.poll():
        time.sleep(0.005)
    return worker.result


def test_one_process_serves_many_jobs_and_survives_input_errors(worker):
    process_id = run_job(worker, os.getpid)
    assert run_job(worker, os.getenv, "WORKER_INITIALIZED") == "yes"
    assert run_job(worker, os.getenv, "ITK_AUTOLOAD_PATH") is None
    large = np.arange(3_000_000).reshape(100, -1)
    for array in (large, large.T, large[::3], large[:0]):
        assert np.array_equal(run_job(worker, np.negative, array), -array)
    run_job(worker, print, "Printing must not corrupt the reply")
    with pytest.raises(MissingPackageError, match="absent must be installed"):
        run_job(worker, require_packages, Package("absent", "absent_module", "1", "this test"))
    run_job(worker, report_progress, "surfaces")
    assert run_job(worker, os.getpid) == process_id


def test_unexpected_error_logs_whole_traceback_without_paths(worker, caplog, tmp_path):
    with pytest.raises(WorkerError, match="ValueError"):
        run_job(worker, open_with_chained_error, tmp_path / "Doe_Jane.nii")
    assert not worker.is_alive
    (record,) = caplog.records
    assert record.levelno == logging.ERROR
    for expected in ("FileNotFoundError", "in open_with_chained_error", "path.read_bytes()"):
        assert expected in record.message
    assert "Doe_Jane" not in record.message
    assert os.sep not in record.message


def test_launcher_abort_is_reported_as_possibly_out_of_memory(worker):
    with pytest.raises(WorkerError, match="status 1: it may be out of memory"):
        run_job(worker, exit_as_launcher_does)
