"""Isolating ITK's file I/O from the process's locale and from the encoding of paths."""

import locale
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# ITK formats numbers with the C runtime, to which it also passes UTF-8 paths. On Windows the
# runtime decodes those by LC_CTYPE.
PORTABLE_LOCALE = {locale.LC_NUMERIC: "C"} | (
    {locale.LC_CTYPE: ".UTF-8"} if sys.platform == "win32" else {}
)
_lock = threading.Lock()
# One entry for each active block. Only the first holds the caller's settings.
_saved_locales: list[dict[int, str]] = []


@contextmanager
def use_portable_locale() -> Iterator[None]:
    """Apply `PORTABLE_LOCALE` until the last such block, in any thread, has ended."""
    with _lock:
        _saved_locales.append(
            {category: locale.setlocale(category) for category in PORTABLE_LOCALE}
        )
        if len(_saved_locales) == 1:
            _set_locale(PORTABLE_LOCALE)
    try:
        yield
    finally:
        with _lock:
            settings = _saved_locales.pop()
            if not _saved_locales:
                _set_locale(settings)


def _set_locale(settings: dict[int, str]) -> None:
    for category, name in settings.items():
        locale.setlocale(category, name)


@contextmanager
def open_itk_path(path: Path) -> Iterator[str]:
    """Yield a name by which ITK can access `path`. SimpleITK aborts on one that is not UTF-8."""
    with use_portable_locale():
        if _is_utf8(str(path)):
            yield str(path)
            return
        with tempfile.TemporaryDirectory(prefix="abdoseg-") as directory:
            if _is_utf8(path.name):
                # A detached header needs the files beside it.
                (link := Path(directory, "parent")).symlink_to(path.absolute().parent)
                yield str(link / path.name)
            else:
                link = Path(directory, os.fsencode(path.name).decode("latin-1"))
                link.symlink_to(path.absolute())
                yield str(link)


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
