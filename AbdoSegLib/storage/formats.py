"""Format versions and migrations. Every stored document is checked and upgraded here."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from AbdoSegLib.errors import DamagedFileError, InputError, NewerFormatError

VERSION_KEY = "format_version"
KIND_KEY = "kind"
READ_ERRORS = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    AttributeError,
    LookupError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)

Document = dict[str, Any]


@dataclass(frozen=True)
class FileFormat:
    """A versioned format. `migrations[n]` converts a document of version n + 1 to version n + 2.

    Appending a migration therefore raises `version`. `remedy` ends the message for a damaged file.
    """

    kind: str
    remedy: str
    migrations: tuple[Callable[[Document], Document], ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def add_header(self, document: Mapping[str, Any]) -> Document:
        return {VERSION_KEY: self.version, KIND_KEY: self.kind, **document}

    def migrate_document(self, document: Document, source_name: str) -> Document:
        """Return `document` with the keys of the current version, and its stored `format_version`.

        A document without a kind is accepted, since version 1 of every format has none.
        """
        stored_version = document[VERSION_KEY]
        if (kind := document.get(KIND_KEY, self.kind)) != self.kind:
            raise InputError(
                f"{source_name} is of kind {kind!r}, not {self.kind!r}; {self.remedy}."
            )
        if float(stored_version) > self.version:
            raise NewerFormatError(
                f"{source_name} is from a newer AbdoSeg (format version {stored_version}; this "
                f"release reads up to {self.version}); update AbdoSeg to use it."
            )
        if float(stored_version) not in range(1, self.version + 1):
            raise ValueError(f"{VERSION_KEY} must be a positive integer, not {stored_version!r}")
        for migrate in self.migrations[int(float(stored_version)) - 1 :]:
            document = migrate(document)
        return document | {VERSION_KEY: stored_version}


@contextmanager
def translate_read_errors(source_name: str, remedy: str) -> Iterator[None]:
    """Raise `DamagedFileError` if the block fails to read or to parse a document."""
    try:
        yield
    except READ_ERRORS as error:
        raise DamagedFileError(f"{source_name} is missing or damaged; {remedy}.") from error
