"""Jobs: work that alternates between the worker process and short steps on the main thread."""

import shutil
from collections.abc import Callable, Generator
from enum import Enum, auto
from typing import Any

from AbdoSegLib.errors import InputError
from AbdoSegLib.pipeline import preload_default_method
from AbdoSegLib.runtime.worker import Worker, WorkerError

# A library function followed by its arguments.
type Call = tuple[Any, ...]
# Yields a `Call` to receive its result from the worker, or None to resume at the next tick.
type Steps[Result] = Generator[Call | None, Any, Result]

# Errors whose message is written for the user. Any other is a bug, and is raised again.
EXPECTED_ERRORS = (InputError, WorkerError, OSError)


class JobState(Enum):
    ACTIVE = auto()
    DONE = auto()
    FAILED = auto()
    CANCELLED = auto()


class Job:
    """Leaves `ACTIVE` exactly once. A job with a `display_name` is shown, and can be cancelled.

    `on_done` receives the result of `work`. `get_cancellation_reason` is called at each tick, and
    cancels the job if it returns a message.
    """

    def __init__(
        self,
        owner: Any,
        work: Call | Steps[Any],
        on_done: Callable[[Any], None] = lambda result: None,
        display_name: str = "",
        get_cancellation_reason: Callable[[], str | None] = lambda: None,
    ) -> None:
        self.owner, self.on_done, self.display_name = owner, on_done, display_name
        self.get_cancellation_reason = get_cancellation_reason
        self.function = work[0] if isinstance(work, tuple) else getattr(work, "gi_code", work)
        self.steps = _call_in_worker(work) if isinstance(work, tuple) else work
        self.state = JobState.ACTIVE
        self.pending_call: Call | None = None
        # A key of `progress.STEPS`, as the worker reported it.
        self.progress_step: str | None = None
        self.result: Any = None
        # Why the job failed or was cancelled. It is None for a job that became obsolete.
        self.error: Exception | None = None

    @property
    def is_active(self) -> bool:
        return self.state is JobState.ACTIVE


def _call_in_worker(call: Call) -> Steps[Any]:
    return (yield call)


class JobQueue:
    """`listeners` receive a job when it is submitted, when it reports progress and when it ends."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.active_jobs: list[Job] = []
        self.listeners: list[Callable[[Job], None]] = []
        self._job_in_worker: Job | None = None

    @property
    def foreground_job(self) -> Job | None:
        return next((job for job in self.active_jobs if job.display_name), None)

    def ensure_worker(self) -> Worker:
        if self.worker and not self._job_in_worker and not self.worker.is_alive:
            self.stop_worker()
        if self.worker is None:
            python = shutil.which("PythonSlicer")
            if python is None:
                raise WorkerError("PythonSlicer was not found; start Slicer through its launcher.")
            self.worker = Worker(python, initializer=preload_default_method)
        return self.worker

    def stop_worker(self) -> None:
        """The call of an active job is sent again to the next worker."""
        if self.worker:
            self.worker.stop()
        self.worker = self._job_in_worker = None

    def submit(self, job: Job) -> Job:
        """Queue `job`, and cancel any earlier job with the same owner and function."""
        for other in self.active_jobs.copy():
            if (other.owner, other.function) == (job.owner, job.function):
                self._finish_job(other, JobState.CANCELLED)
        self.active_jobs.append(job)
        self._notify_listeners(job)
        return job

    def cancel_jobs(self, predicate: Callable[[Job], Any], reason: str | None = None) -> None:
        for job in list(filter(predicate, self.active_jobs)):
            # A background call is shorter than the start-up of a worker.
            if job is self._job_in_worker and job.display_name:
                self.stop_worker()
            self._finish_job(job, JobState.CANCELLED, InputError(reason) if reason else None)

    def process_pending_work(self) -> None:
        """Advance each job that is on the main thread by one step, and poll the worker."""
        for job in self.active_jobs.copy():
            if reason := job.get_cancellation_reason():
                self.cancel_jobs([job].count, reason)
        self._poll_worker()
        for job in self.active_jobs.copy():
            if job.is_active and job.pending_call is None:
                self._resume_job(job)

    def _poll_worker(self) -> None:
        waiting_jobs = (job for job in self.active_jobs if job.pending_call)
        if (job := self._job_in_worker or next(waiting_jobs, None)) is None:
            return
        try:
            worker = self.ensure_worker()
            if not self._job_in_worker and job.pending_call:
                self._job_in_worker = job
                worker.submit(*job.pending_call)
            is_ready = worker.poll()
        except Exception as error:
            self._job_in_worker = None
            if not isinstance(error, InputError):
                self.stop_worker()
            self._resume_job(job, error=error)
            return
        if is_ready:
            result, worker.result, self._job_in_worker = worker.result, None, None
            self._resume_job(job, result)
        elif job.is_active and worker.step != job.progress_step:
            job.progress_step = worker.step
            self._notify_listeners(job)

    def _resume_job(self, job: Job, result: Any = None, error: Exception | None = None) -> None:
        if not job.is_active:
            return
        try:
            try:
                job.pending_call = job.steps.throw(error) if error else job.steps.send(result)
                return
            except StopIteration as stop:
                job.result = stop.value
            # `on_done` may submit a job that would otherwise cancel this one.
            self.active_jobs.remove(job)
            job.on_done(job.result)
        except Exception as failure:
            self._finish_job(job, JobState.FAILED, failure)
            if not isinstance(failure, EXPECTED_ERRORS):
                raise
        else:
            self._finish_job(job, JobState.DONE)

    def _finish_job(self, job: Job, state: JobState, error: Exception | None = None) -> None:
        assert job.is_active
        job.state, job.error, job.pending_call = state, error, None
        job.steps.close()
        if job in self.active_jobs:
            self.active_jobs.remove(job)
        self._notify_listeners(job)

    def _notify_listeners(self, job: Job) -> None:
        for listener in self.listeners.copy():
            listener(job)
