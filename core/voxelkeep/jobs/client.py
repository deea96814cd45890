"""A study's jobs as its clients see them: queueing, following, cancelling and retrying, and starting the worker."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TypeVar

from voxelkeep.arguments import Number, checks_arguments
from voxelkeep.errors import Cancelled, InputError, JobFailed, VoxelkeepError
from voxelkeep.jobs import queue
from voxelkeep.jobs.queue import Job
from voxelkeep.jobs.scheduling import is_busy, next_job
from voxelkeep.store.database import Db, Store
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import JobRow

Watcher = Callable[[Job], None]
_Answer = TypeVar("_Answer")

_POLL_SECONDS = 0.1
_MAX_FAILED_STARTS = 2
_STARTING_SECONDS = 30

# These make glibc reuse freed blocks of up to 256 MB and ask for huge pages, because page faults slow an update down.
REUSING_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def start_module(arguments: Sequence[str], output: IO[bytes], **environment: str) -> "subprocess.Popen[bytes]":
    """Starts a Python module in a detached process, so that it outlives the window or terminal."""
    return subprocess.Popen(
        # -P keeps the current folder, which may be someone else's study, off the import path.
        [sys.executable, "-P", "-m", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env={**REUSING_MEMORY, **os.environ, **environment},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


class Launcher:
    """Starts a study's worker, and gives up on one that keeps failing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._waiter: threading.Thread | None = None  # lives as long as the worker that was last started
        self._started_at = 0.0
        self._failed_starts = 0
        self._last_output = ""

    def _is_starting(self) -> bool:
        """Says whether a worker that was started a moment ago is still there.

        A worker that has run for long without claiming the next job has hung.
        """
        is_recent = time.monotonic() - self._started_at < _STARTING_SECONDS
        return is_recent and self._waiter is not None and self._waiter.is_alive()

    def ensure_worker(self) -> None:
        """Starts a worker if a job is next in line, unless one is starting already."""
        with self._lock:
            if self._is_starting() or self._store.is_read_only:
                return
            if self._failed_starts >= _MAX_FAILED_STARTS:
                self._failed_starts = 0
                raise VoxelkeepError("worker_failed", f"The worker process could not run. {self._last_output}")
            with self._store.read() as db:
                if not next_job(db):
                    return
            self._store.check_if_marked_damaged()
            self._waiter = self._start()
            self._started_at = time.monotonic()

    def _start(self) -> threading.Thread:
        """Starts the worker's process, and returns the thread that waits for its end."""
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed once the worker has ended)
        process = start_module(("voxelkeep.worker", str(self._store.root)), output)
        thread = threading.Thread(target=self._await, args=(process, output), daemon=True)
        thread.start()
        return thread

    def _await(self, process: "subprocess.Popen[bytes]", output: IO[bytes]) -> None:
        """Waits for a worker to end. Notes whether it failed, and the last line of its output."""
        with output:
            # A worker that is killed has a negative code, and counts against its job instead.
            has_failed = process.wait() > 0
            self._failed_starts = self._failed_starts + 1 if has_failed else 0
            output.seek(0)
            lines = output.read().decode(errors="replace").strip().splitlines()
            self._last_output = lines[-1] if lines else ""


@checks_arguments
class Jobs:
    """Follows, cancels and retries a study's jobs. `before_retry` may renew the request of a job that has ended."""

    def __init__(self, store: Store, before_retry: Callable[[Db, Store, JobRow], None]) -> None:
        self._store = store
        self._before_retry = before_retry
        self._launcher = Launcher(store)

    @contextmanager
    def queueing(self) -> Iterator[Db]:
        """Gives a transaction in which to queue jobs, and starts a worker once it is committed."""
        with self._store.write() as db:
            yield db
        self.resume()

    def resume(self) -> None:
        """Starts a worker if jobs are queued, or if one's worker has died."""
        self._launcher.ensure_worker()

    def drain(self, watcher: Watcher) -> None:
        """Returns when nothing is left to run. Meanwhile `watcher` is shown the recent jobs, oldest first."""
        while True:
            with self._store.read() as db:
                has_work = is_busy(db) and not self._store.is_read_only
                jobs = queue.recent_jobs(db, 100)
            for job in reversed(jobs):
                watcher(job)
            if not has_work:
                return
            self.resume()
            time.sleep(5 * _POLL_SECONDS)

    def get(self, job: Number) -> Job:
        with self._store.read() as db:
            return Job.model_validate(queue.get_job(db, job))

    def recent(self, count: Number = 30) -> list[Job]:
        """Lists the `count` latest jobs and every open one, newest first."""
        with self._store.read() as db:
            return queue.recent_jobs(db, count)

    def cancel(self, job: Number) -> None:
        """Asks a job to stop, and returns at once. Its finished steps are kept."""
        with self._store.write() as db:
            queue.cancel(db, job)
        if not self.get(job).is_open:  # No worker is left to withdraw its tasks.
            queue.withdraw_tasks(self._store.files, job)

    def retry(self, job: Number) -> None:
        """Queues a job again. One from the inbox takes its folder, and the study's settings, as they are now."""
        with self.queueing() as db:
            row = queue.get_job(db, job)
            if row.state not in OPEN_STATES:
                self._before_retry(db, self._store, row)
            queue.retry(db, job)

    def follow(self, job: Number, watcher: Watcher | None = None) -> Job:
        """Waits until a job has ended, in whatever way, and returns it. `watcher` is shown it meanwhile."""
        while True:
            current = self.get(job)
            if watcher:
                watcher(current)
            if not current.is_open:
                return current
            if self._store.is_read_only:
                raise InputError("read_only", "The study is read-only for you, so its jobs cannot run.")
            self.resume()
            time.sleep(_POLL_SECONDS)

    def wait(self, job: Number, watcher: Watcher | None = None) -> Job:
        """Waits like `follow`, but raises unless the job succeeded. Ctrl-C cancels the job."""
        try:
            ended = self.follow(job, watcher)
        except KeyboardInterrupt:
            self.cancel(job)
            raise
        if ended.state == "refused":
            raise InputError(ended.code, ended.message, *ended.fixes)
        if ended.state == "cancelled":
            raise Cancelled
        if ended.state == "failed":
            raise JobFailed(ended.code, ended.message, *ended.fixes, log=ended.log)
        return ended

    def obtain(self, attempt: Callable[[], _Answer | int]) -> _Answer:
        """Waits for an answer. `attempt` returns the answer, or the id of the job that computes it."""
        for _ in range(3):  # An update that ends in between changes which version is asked.
            answer = attempt()
            if not isinstance(answer, int):
                return answer
            self.wait(answer)
        raise VoxelkeepError(
            "cache_lost", "The answer was computed, but could not be read back from the study's cache."
        )
