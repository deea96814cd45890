"""Starts a study's worker process, and can keep the next one standing by."""

import subprocess
import tempfile
import threading
import time
from contextlib import suppress

from voxelkeep.errors import VoxelkeepError
from voxelkeep.jobs.scheduling import next_job
from voxelkeep.processes import start_module
from voxelkeep.store.database import Store

_MAX_FAILED_STARTS = 2
_STARTING_SECONDS = 30

# The worker's arguments. With either, it loads what jobs need, and opens the study only once its input ends.
STAND_BY = "--stand-by"
STAND_BY_ON_DEVICE = "--stand-by-on-device"


class _Worker:
    """A worker's process, and the file that takes its output."""

    def __init__(self, store: Store, stands_by: bool) -> None:
        arguments = ["voxelkeep.worker", str(store.root)]
        if stands_by:
            arguments.append(STAND_BY_ON_DEVICE if store.settings().cluster == "none" else STAND_BY)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed once the worker has ended)
        self.process = start_module(arguments, self._output, stdin=subprocess.PIPE)

    def run_to_end(self) -> str:
        """Lets the worker run the jobs that there are, and returns the last line of its output."""
        with self._output as output:
            self.process.communicate()
            output.seek(0)
            lines = output.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""


class Launcher:
    """Starts a study's worker, and gives up on one that keeps failing.

    A worker ends with the queue, and so gives all its memory back. While the launcher keeps warm, another follows it.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._waiter: threading.Thread | None = None  # lives as long as the worker that was last started
        self._started_at = 0.0
        self._failed_starts = 0
        self._last_output = ""
        self._keeps_warm = False
        self._spare: _Worker | None = None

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

    def keep_warm(self, is_wanted: bool) -> None:
        """Starts or dismisses the worker that stands by. While a worker runs, the next one waits for its end."""
        with self._lock:
            self._keeps_warm = is_wanted and not self._store.is_read_only
            if not (self._waiter and self._waiter.is_alive()):
                self._renew_spare()
            if self._spare and not is_wanted:
                threading.Thread(target=self._spare.run_to_end, daemon=True).start()
                self._spare = None

    def _renew_spare(self) -> None:
        with self._lock, suppress(VoxelkeepError, OSError):  # The study may be gone. The next job reports that.
            if self._keeps_warm and not self._spare:
                self._spare = _Worker(self._store, stands_by=True)

    def _start(self) -> threading.Thread:
        """Starts the worker's process, and returns the thread that waits for its end."""
        worker = self._spare or _Worker(self._store, stands_by=False)
        self._spare = None
        thread = threading.Thread(target=self._await, args=(worker,), daemon=True)
        thread.start()
        return thread

    def _await(self, worker: _Worker) -> None:
        """Waits for a worker to end. Notes whether it failed, and the last line of its output."""
        self._last_output = worker.run_to_end()
        # A worker that is killed has a negative code, and counts against its job instead.
        has_failed = worker.process.returncode > 0
        self._failed_starts = self._failed_starts + 1 if has_failed else 0
        if not has_failed:
            self._renew_spare()
