"""A persistent child process for library calls, so that Slicer neither freezes nor crashes.

Requests and replies travel through pipes, so no patient data is written to disk. The pipes are
polled, because Slicer's event loop does not release the GIL to Python threads.
"""

import logging
import os
import pickle
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from AbdoSegLib.errors import InputError
from AbdoSegLib.runtime.tracebacks import format_redacted_traceback

STEP_PREFIX = b"abdoseg-step "
# Slicer's launcher prints this, and exits with status 1, when its child is killed by a signal.
LAUNCHER_ABORT_MESSAGE = b"exit abnormally"
HEARTBEAT_INTERVAL_S = 0.2
POLL_TIMEOUT_S = 0.04
# A poll returns early when no byte has been transferred for this long.
POLL_IDLE_TIMEOUT_S = 0.005
PIPE_BYTES = 1 << 20
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
UINT64 = struct.Struct("<Q")

logger = logging.getLogger(__name__)


class WorkerError(Exception):
    """The child process exited, or its job raised an exception other than `InputError`."""


@dataclass(frozen=True)
class _Failure:
    """The reply of a job that raised. `traceback` is redacted."""

    error: InputError | WorkerError
    traceback: str


def _serialize_message(value: Any) -> list[memoryview]:
    """Return a header with the count and lengths of the buffers, then the uncopied buffers."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    header = b"".join(map(UINT64.pack, (len(parts), *map(len, parts))))
    return [memoryview(header), *parts]


class _MessageReader:
    """Incrementally reads the output of `_serialize_message`."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._buffers = self._allocate_buffers()
        self._unfilled: memoryview | None = next(self._buffers)

    def _allocate_buffers(self) -> Iterator[memoryview]:
        import numpy as np

        yield memoryview(count := bytearray(UINT64.size))
        yield memoryview(lengths := bytearray(UINT64.size * UINT64.unpack(count)[0]))
        for (length,) in UINT64.iter_unpack(lengths):
            self._parts.append(np.empty(length, np.uint8).data)
            if length:
                yield self._parts[-1]

    @property
    def is_done(self) -> bool:
        return self._unfilled is None

    def read_from(self, pipe: Any) -> int | None:
        """Return the number of bytes read: 0 if `pipe` is closed, and None if it would block."""
        assert self._unfilled is not None
        count: int | None = pipe.readinto(self._unfilled)
        self._unfilled = self._unfilled[count or 0 :] or next(self._buffers, None)
        return count

    def deserialize_message(self) -> Any:
        return pickle.loads(self._parts[0], buffers=self._parts[1:])


class Worker:
    """Runs one job at a time: `submit` it, then `poll` until that returns True or raises.

    The child calls `initializer`, a module-level function, as soon as it starts.
    """

    def __init__(
        self,
        python: str = sys.executable,
        threads: int | None = None,
        initializer: Callable[[], None] | None = None,
    ) -> None:
        self.step: str | None = None
        self.result: Any = None
        self.process = subprocess.Popen(
            [python, "-c", f"from {__name__} import serve_requests; serve_requests()"],
            cwd=Path(__file__).parents[2],
            env=os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES if threads else (), str(threads)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pipesize=PIPE_BYTES,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._pipes: list[Any] = [self.process.stdin, self.process.stdout, self.process.stderr]
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
        self._reply = _MessageReader()
        self._stderr = b""
        # This message is far smaller than a pipe's buffer, so one write sends it.
        self._unsent = [memoryview(b"".join(_serialize_message(initializer)))]
        self._transfer_bytes()

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Start `function(*arguments)`, which may call `report_progress`."""
        self._unsent = [part for part in _serialize_message((function, arguments)) if part]
        self._reply, self._stderr, self.step, self.result = _MessageReader(), b"", None, None

    def poll(self) -> bool:
        """Return whether `result` is ready. Raise the job's `InputError`, or a `WorkerError`."""
        was_alive = self.is_alive
        self._stderr += self._pipes[2].read() or b""
        lines = [line.strip() for line in self._stderr.split(b"\n")[:-1] if line.strip()]
        if steps := [line for line in lines if line.startswith(STEP_PREFIX)]:
            self.step = steps[-1].removeprefix(STEP_PREFIX).decode()
        if not was_alive:
            self.stop()
            raise self._create_exit_error([line for line in lines if line not in steps])
        start = last_transfer = time.monotonic()
        while not self._reply.is_done and (now := time.monotonic()) < start + POLL_TIMEOUT_S:
            if self._transfer_bytes():
                last_transfer = now
            elif now > last_transfer + POLL_IDLE_TIMEOUT_S:
                break
            else:
                time.sleep(POLL_IDLE_TIMEOUT_S / 50)
        if not self._reply.is_done:
            return False
        reply, self._reply = self._reply.deserialize_message(), _MessageReader()
        if isinstance(reply, _Failure):
            is_unexpected = isinstance(reply.error, WorkerError)
            level = logging.ERROR if is_unexpected else logging.DEBUG
            logger.log(level, "A worker job failed.\n%s", reply.traceback)
            if is_unexpected:
                self.stop()
            raise reply.error
        self.result = reply
        return True

    def _create_exit_error(self, stderr_lines: list[bytes]) -> WorkerError:
        status = self.process.returncode
        logger.error("The worker exited with status %s in step %s.", status, self.step)
        messages = [line for line in stderr_lines if LAUNCHER_ABORT_MESSAGE not in line]
        return WorkerError(
            f"The worker process stopped unexpectedly with status {status}: "
            + (messages[-1].decode(errors="replace") if messages else "it may be out of memory.")
        )

    def _transfer_bytes(self) -> bool:
        """Write part of the request, or else read part of the reply. Return whether any was."""
        if not self._unsent:
            return bool(self._reply.read_from(self._pipes[1]))
        try:
            count = self._pipes[0].write(self._unsent[0][:PIPE_BYTES]) or 0
        except OSError:
            # The child has exited, which the next poll reports.
            return False
        remainder = self._unsent[0][count:]
        self._unsent[:1] = [remainder] if remainder else []
        return count > 0

    def stop(self) -> None:
        self._unsent = []
        for pipe in self._pipes:
            pipe.close()
        self.process.kill()
        self.process.wait()


def report_progress(step: str) -> None:
    """Set the parent's `Worker.step`. Call this in the child."""
    os.write(sys.stderr.fileno(), b"\n" + STEP_PREFIX + step.encode() + b"\n")


def _exit_when_orphaned(is_busy: threading.Event) -> None:
    """Exit when stderr is closed: killing Slicer's Python launcher leaves its child running."""
    try:
        while is_busy.wait():
            os.write(sys.stderr.fileno(), b"\n")
            time.sleep(HEARTBEAT_INTERVAL_S)
    except OSError:
        os._exit(1)


def _read_request() -> _MessageReader:
    request = _MessageReader()
    while not request.is_done:
        if not request.read_from(sys.stdin.buffer):
            # Interpreter shutdown with torch loaded takes longer than most jobs.
            os._exit(0)
    return request


def _serve_request(replies: BinaryIO, is_busy: threading.Event) -> None:
    request = _read_request()
    is_busy.set()
    try:
        function, arguments = request.deserialize_message()
        reply = function(*arguments)
    except InputError as error:
        reply = _Failure(error, format_redacted_traceback(error))
    except Exception as error:
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        message = f"The worker process stopped unexpectedly with {summary}"
        reply = _Failure(WorkerError(message), format_redacted_traceback(error))
    replies.writelines(_serialize_message(reply))
    replies.flush()
    is_busy.clear()


def serve_requests() -> None:
    """The child's entry point. The first message is the initializer; the others are jobs."""
    is_busy = threading.Event()
    threading.Thread(target=_exit_when_orphaned, args=[is_busy], daemon=True).start()
    # numpy's matrices are small here, and its idle threads would spin on the network's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Slicer's ITK plugins are built for its own process, and it unsets this for its children too.
    os.environ.pop("ITK_AUTOLOAD_PATH", None)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Output that a library prints must not corrupt a reply.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    is_busy.set()
    if initializer := _read_request().deserialize_message():
        initializer()
    is_busy.clear()
    while True:
        _serve_request(replies, is_busy)
