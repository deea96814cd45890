"""A study's jobs, as seen from outside the worker."""

import time
from collections.abc import Callable
from typing import TypeVar

from voxelkeep.errors import Cancelled, InputError, JobFailed, VoxelkeepError
from voxelkeep.jobs import order, queue
from voxelkeep.jobs.launcher import Launcher
from voxelkeep.jobs.nodes.submissions import withdraw_tasks
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db, Store
from voxelkeep.views.jobs import Job

Watcher = Callable[[Job], None]
_Submitted = TypeVar("_Submitted")
_POLL_SECONDS = 0.1


class Jobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._launcher = Launcher(store)

    def start(self, submit: Callable[[Db], _Submitted]) -> _Submitted:
        with self._store.write() as db:
            job = submit(db)
        self.resume()
        return job

    def resume(self) -> None:
        """Starts a worker if jobs are queued, or if one's worker has died."""
        self._launcher.ensure_worker()

    def drain(self, watcher: Watcher) -> None:
        """Returns when nothing is left to run. Meanwhile `watcher` is shown the recent jobs, oldest first."""
        while True:
            with self._store.read() as db:
                busy, jobs = order.is_busy(db) and not self._store.is_read_only, queue.recent_jobs(db, 100)
            for job in reversed(jobs):
                watcher(job)
            if not busy:
                return
            self.resume()
            time.sleep(5 * _POLL_SECONDS)

    def get(self, job: int) -> Job:
        with self._store.read() as db:
            return Job.model_validate(queue.get_job(db, job))

    def recent(self, count: int = 30) -> list[Job]:
        with self._store.read() as db:
            return queue.recent_jobs(db, count)

    def cancel(self, job: int) -> None:
        with self._store.write() as db:
            queue.cancel(db, job)
        if not self.get(job).is_open:  # No worker is there to do it.
            withdraw_tasks(self._store.files, job)

    def retry(self, job: int) -> None:
        """Queues a job again. One from the inbox takes its folder, and the study's settings, as they are now."""
        with self._store.write() as db:
            row = queue.get_job(db, job)
            if row.unattended and row.state not in OPEN_STATES:
                from voxelkeep.jobs.inbox import look_again  # Its readers of lab formats are slow to load.

                look_again(db, self._store, row)
            queue.retry(db, job)
        self.resume()

    def follow(self, job: int, watcher: Watcher | None = None) -> Job:
        """Returns when the job has ended, in whatever way."""
        while True:
            current = self.get(job)
            if watcher:
                watcher(current)
            if not current.is_open:
                return current
            if self._store.is_read_only:
                raise InputError("The study is read-only for you, so its jobs cannot run.")
            self.resume()
            time.sleep(_POLL_SECONDS)

    def obtain(self, attempt: Callable[[], _Submitted | int]) -> _Submitted:
        """`attempt` gives an answer, or the job after which it will."""
        for _ in range(3):  # An update that ends in between changes which version is asked.
            answer = attempt()
            if not isinstance(answer, int):
                return answer
            self.wait(answer)
        raise VoxelkeepError("The answer was computed, but could not be read back from the study's cache.")

    def wait(self, job: int, watcher: Watcher | None = None) -> Job:
        """Like `follow`, but raises unless the job succeeded. Ctrl-C cancels the job."""
        try:
            ended = self.follow(job, watcher)
        except KeyboardInterrupt:
            self.cancel(job)
            raise
        if ended.state == "refused":
            raise InputError(ended.message)
        if ended.state == "cancelled":
            raise Cancelled
        if ended.state == "failed":
            raise JobFailed(ended.message, ended.log)
        return ended
