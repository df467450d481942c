import os
from unittest.mock import Mock

from AbdoSegLib.runtime import progress as progress_module
from AbdoSegLib.runtime.progress import Progress
from AbdoSegLib.runtime.stderr import suppress_native_stderr


def test_a_repeated_step_is_reported_each_time_and_its_durations_are_summed(monkeypatch):
    monkeypatch.setattr(progress_module, "time", Mock(perf_counter=iter([0, 2, 10, 13]).__next__))
    reported = []
    progress = Progress(reported.append)
    for _ in range(2):
        with progress.step("segment"):
            pass
    assert (reported, progress.seconds) == (["segment"] * 2, {"segment": 5})


def test_native_stderr_is_suppressed_only_inside_the_block(capfd):
    with suppress_native_stderr():
        os.write(2, b"inside")
    os.write(2, b"after")
    assert capfd.readouterr().err == "after"
