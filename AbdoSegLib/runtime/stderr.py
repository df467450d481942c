"""Suppression of native libraries' output on standard error."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STDERR_DESCRIPTOR = 2
_REDIRECTION_LOCK = threading.RLock()


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """ITK's readers print errors that can quote a header, and with it patient data."""
    with _REDIRECTION_LOCK:
        saved_descriptor = os.dup(STDERR_DESCRIPTOR)
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(saved_descriptor, STDERR_DESCRIPTOR)
            os.close(saved_descriptor)
