"""Every command writes through these functions, so a failure is injected at each of their steps."""

import errno
import os
from itertools import count
from pathlib import Path

import pytest

from AbdoSegLib.errors import WriteError
from AbdoSegLib.storage.atomic_write import stage_output_directory
from AbdoSegLib.storage.tables import append_row

OLD_FILES = {"report": "old", "labels": "old", "meshes/stale": "old", "notes": "the user's"}
NEW_FILES = {"report": "new", "labels": "new", "meshes/added": "new"}


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)


def inject_failure(monkeypatch, failing_index, error):
    """Fail one of the calls that create, flush or move a file."""
    indices = count()

    def wrap(function):
        def call(*arguments, **keywords):
            if next(indices) == failing_index:
                raise error
            return function(*arguments, **keywords)

        return call

    for owner, name in (
        (Path, "write_text"),
        (Path, "write_bytes"),
        (os, "fsync"),
        (os, "replace"),
    ):
        monkeypatch.setattr(owner, name, wrap(getattr(owner, name)))


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_at_any_step_keeps_the_earlier_result(tmp_path, error):
    write_files(tmp_path, OLD_FILES)
    for failing_index in count():
        try:
            with pytest.MonkeyPatch.context() as monkeypatch:
                inject_failure(monkeypatch, failing_index, error)
                replaced = ["report", "labels", "meshes/stale"]
                with stage_output_directory(tmp_path, replaced, overwrite=True) as staging:
                    write_files(staging, NEW_FILES)
            break
        except (WriteError, KeyboardInterrupt):
            assert read_files(tmp_path) == OLD_FILES
    assert failing_index == 12
    assert read_files(tmp_path) == NEW_FILES | {"notes": "the user's"}


@pytest.mark.parametrize("failing_index", range(3))
def test_a_failed_append_keeps_the_table(tmp_path, monkeypatch, failing_index):
    write_files(tmp_path, files := {"cases.csv": "case;split\na;train"})
    inject_failure(monkeypatch, failing_index, OSError(errno.ENOSPC, "No space left"))
    with pytest.raises(OSError, match="No space"):
        append_row(tmp_path / "cases.csv", {"case": "b"})
    assert read_files(tmp_path) == files
