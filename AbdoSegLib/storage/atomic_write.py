"""Writing files so that an earlier result stays intact until the whole new one is on disk."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from AbdoSegLib.errors import InputError, WriteError

PARTIAL_PREFIX = ".abdoseg-partial-"
BACKUP_PREFIX = ".abdoseg-backup-"


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory that inherits the permissions of `parent`.

    On Windows, files moved out of a `tempfile` directory keep its owner-only access list.
    """
    directory = _create_unique_directory(parent, PARTIAL_PREFIX)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _create_unique_directory(parent: Path, prefix: str) -> Path:
    (directory := parent / f"{prefix}{uuid.uuid4().hex[:8]}").mkdir()
    return directory


def _flush_to_disk(path: Path) -> None:
    """Network file systems report a full disk only here, which must precede any deletion."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` if the block succeeds."""
    with create_staging_directory(path.parent) as staging:
        staged_path = staging / path.name
        yield staged_path
        if path.exists():
            _flush_to_disk(staged_path)
        staged_path.replace(path)


def validate_output_paths(directory: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Raise `InputError` if files with these `names` cannot or may not be put in `directory`."""
    for path in (directory / name for name in names):
        if blocking := [parent for parent in path.parents if parent.is_file()]:
            raise InputError(f"{blocking[0]} is a file; choose a directory for the results.")
        if path.is_dir():
            raise InputError(f"{path} is a directory; choose another output path.")
        if path.exists() and not overwrite:
            raise InputError(
                f"{path} already exists; choose another output path, or add --overwrite."
            )


@contextmanager
def stage_output_directory(
    directory: Path, replaced: Sequence[str], *, overwrite: bool
) -> Iterator[Path]:
    """Yield a directory to write to, whose files move into `directory` if the block succeeds.

    Earlier files with the `replaced` names are removed. The first of those names marks a complete
    result: it leaves first and arrives last.
    """
    validate_output_paths(directory, replaced, overwrite=overwrite)
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(directory) as staging:
            yield staging
            written = [p.relative_to(staging).as_posix() for p in staging.rglob("*") if p.is_file()]
            written.sort(key=lambda name: (name in replaced[:1], name))
            names = list(dict.fromkeys([*replaced, *written]))
            # Another run may have finished here in the meantime.
            validate_output_paths(directory, names, overwrite=overwrite)
            existing = [name for name in names if (directory / name).exists()]
            for name in written if existing else ():
                _flush_to_disk(staging / name)
            if len(written) == 1 and existing in ([], written) and "/" not in written[0]:
                # One atomic step, since the file may be the only copy of an input.
                (staging / written[0]).replace(directory / written[0])
            else:
                _swap_files(staging, directory, written, existing)


def _swap_files(staging: Path, directory: Path, written: list[str], existing: list[str]) -> None:
    """Move `existing` out and `written` in, and roll back if that fails or is interrupted."""
    backup = _create_unique_directory(directory, BACKUP_PREFIX)
    moves = [(directory / name, backup / name) for name in existing]
    moves += [(staging / name, directory / name) for name in written]
    started_moves = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            started_moves.append((source, target))
            source.replace(target)
    except BaseException:
        # If the rollback fails too, the backup remains.
        for source, target in reversed(started_moves):
            if not source.exists():
                target.replace(source)
        shutil.rmtree(backup, ignore_errors=True)
        raise
    shutil.rmtree(backup, ignore_errors=True)


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"The results cannot be written to {directory} ({error.strerror or error}); "
            "choose a writable directory with free space."
        ) from error
