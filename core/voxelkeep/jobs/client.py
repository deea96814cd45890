"""A study's jobs as its clients see them: queueing, following, cancelling and retrying."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from voxelkeep.arguments import Number, checks_arguments
from voxelkeep.errors import Cancelled, InputError, JobFailed, VoxelkeepError
from voxelkeep.jobs import queue
from voxelkeep.jobs.launcher import Launcher
from voxelkeep.jobs.queue import Job
from voxelkeep.jobs.scheduling import is_busy
from voxelkeep.store.database import Db, Store
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import JobRow

Watcher = Callable[[Job], None]
_Answer = TypeVar("_Answer")

_POLL_SECONDS = 0.1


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

    def keep_warm(self, is_wanted: bool = True) -> None:
        """Keeps a worker standing by with torch loaded and the GPU open, so that each job starts at once.

        It ends with this process, or when `is_wanted` is False.
        """
        self._launcher.keep_warm(is_wanted)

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
                raise InputError("read_only", "You have read-only access to the study, so its jobs cannot run.")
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
            "cache_lost", "The result was computed, but could not be read back from the study's cache."
        )
