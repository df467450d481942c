"""Versioned `.npz` files: arrays and a JSON description. Loading one cannot run code."""

import base64
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from AbdoSegLib.storage.atomic_write import write_file_atomically
from AbdoSegLib.storage.formats import KIND_KEY, Document, FileFormat, translate_read_errors

DESCRIPTION_KEY = "description"


def _save_archive(
    file: BinaryIO, file_format: FileFormat, description: Document, arrays: Mapping[str, Any]
) -> None:
    text = json.dumps(file_format.add_header(description))
    entries: dict[str, Any] = {**arrays, DESCRIPTION_KEY: text}
    np.savez_compressed(file, **entries)


def write_archive(
    path: Path, file_format: FileFormat, description: Document, arrays: Mapping[str, Any]
) -> None:
    with write_file_atomically(path) as partial, partial.open("wb") as file:
        _save_archive(file, file_format, description, arrays)


def encode_archive(
    file_format: FileFormat, description: Document, arrays: Mapping[str, Any]
) -> str:
    """Return an archive in Base64, which a Slicer scene can hold."""
    _save_archive(file := io.BytesIO(), file_format, description, arrays)
    return base64.b64encode(file.getvalue()).decode()


@contextmanager
def open_archive(
    source: Path | str, file_format: FileFormat, source_name: str
) -> Iterator[tuple[Document, dict[str, Any]]]:
    """Yield the migrated description and the arrays of a file, or of an `encode_archive` string.

    A parsing error, in the block too, becomes a `DamagedFileError` that starts with `source_name`.
    """
    with translate_read_errors(source_name, file_format.remedy):
        opened = source if isinstance(source, Path) else io.BytesIO(base64.b64decode(source))
        with np.load(opened, allow_pickle=False) as file:
            arrays = dict(file)
        description = json.loads(arrays.pop(DESCRIPTION_KEY).item())
        yield file_format.migrate_document(description, source_name), arrays


def read_archive_kind(path: Path, remedy: str) -> str:
    """Return the kind of an archive of any version, without loading its arrays."""
    with translate_read_errors(str(path), remedy), np.load(path, allow_pickle=False) as file:
        description = json.loads(file[DESCRIPTION_KEY].item())
        # The version-1 archives, which state no kind, are models and atlases.
        return str(description.get(KIND_KEY, "atlas" if "members" in description else "model"))
