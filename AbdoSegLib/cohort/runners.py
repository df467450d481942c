"""Running tasks in local processes or on a Dask cluster.

Workers import this module before they limit their threads, so it imports no numerical library.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any, Protocol

from AbdoSegLib.errors import InputError, MissingPackageError

# Each worker holds a scan and the network's features in memory.
MAX_DEFAULT_WORKERS = 4
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
CONNECT_TIMEOUT_S = 10
NO_WORKER_TIMEOUT_S = 30
POLL_INTERVAL_S = 1
# A Dask worker has a thread for each core, but one scan already uses all cores.
_one_task_per_process = threading.Lock()


class Runnable[Result](Protocol):
    def run(self) -> Result: ...

    def create_failure(self, message: str) -> Result: ...


def run_locally[Result](
    tasks: Sequence[Runnable[Result]], worker_count: int | None = None
) -> Generator[Result]:
    """Yield each task's result. A task whose process dies is tried once more, in a new one."""
    core_count = os.cpu_count() or 1
    worker_count = min(worker_count or min(core_count, MAX_DEFAULT_WORKERS), len(tasks))
    pending = deque((task, False) for task in tasks)
    # One pool for each worker, since a dead process fails every task of its pool.
    idle_pools: list[ProcessPoolExecutor] = []
    running: dict[Future[Result], tuple[ProcessPoolExecutor, Runnable[Result], bool]] = {}
    other_children = set(multiprocessing.active_children())
    # A worker that is killed cannot remove the DICOM files that it unpacked.
    with tempfile.TemporaryDirectory(prefix="abdoseg-") as temporary_directory:
        try:
            while pending or running:
                while pending and len(running) < worker_count:
                    settings = (max(core_count // worker_count, 1), temporary_directory)
                    pool = idle_pools.pop() if idle_pools else _create_pool(*settings)
                    task, is_retry = pending[0]
                    with suppress(BrokenProcessPool):
                        running[pool.submit(task.run)] = (pool, task, is_retry)
                        pending.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    pool, task, is_retry = running.pop(future)
                    if not isinstance(future.exception(), BrokenProcessPool | SystemExit):
                        idle_pools.append(pool)
                        yield future.result()
                        continue
                    pool.shutdown()
                    if is_retry:
                        yield task.create_failure(
                            "The work stopped unexpectedly; it may have run out of memory."
                        )
                    else:
                        pending.append((task, True))
        finally:
            if running:
                for process in set(multiprocessing.active_children()) - other_children:
                    process.terminate()
            for pool in (*idle_pools, *(pool for pool, _, _ in running.values())):
                pool.shutdown()


def _create_pool(thread_count: int, temporary_directory: str) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, _initialize_worker, (thread_count, temporary_directory))


def _initialize_worker(thread_count: int, temporary_directory: str) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            shutil.rmtree(temporary_directory, ignore_errors=True)
            os._exit(1)

    # The parent handles Ctrl-C. Its SIGTERM unwinds the task, which removes partial files.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count)))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    tempfile.tempdir = temporary_directory


def run_on_cluster[Result](tasks: Sequence[Runnable[Result]], scheduler: str) -> Generator[Result]:
    """Only paths are sent, so the workers must see the same files. Dask replaces dead workers."""
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise MissingPackageError(
            'A cluster needs Dask; run `pip install ".[cluster]"`.'
        ) from error
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}; check its address.") from error
    pending, last_worker_time = deque(tasks), time.monotonic()
    running: dict[Any, Runnable[Result]] = {}
    with client:
        while pending or running:
            if worker_count := len(client.nthreads()):
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_S:
                raise InputError(
                    f"The Dask cluster at {scheduler} has had no workers for "
                    f"{NO_WORKER_TIMEOUT_S} s; start one with `dask worker {scheduler}`."
                )
            # The one extra task makes an adaptive cluster start a worker.
            while pending and len(running) <= worker_count:
                task = pending.popleft()
                running[client.submit(_run_exclusively, task, pure=False)] = task
            with suppress(TimeoutError):
                distributed.wait(list(running), POLL_INTERVAL_S, FIRST_COMPLETED)
            for future in [future for future in running if future.done()]:
                task = running.pop(future)
                if future.status == "finished":
                    yield future.result()
                    continue
                is_error = future.status == "error"
                cause = type(future.exception()).__name__ if is_error else future.status
                yield task.create_failure(
                    f"The work stopped unexpectedly on the cluster ({cause})."
                )


def _run_exclusively[Result](task: Runnable[Result]) -> Result:
    with _one_task_per_process:
        return task.run()
