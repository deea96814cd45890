"""Starts a worker whenever there is work and nobody is doing it."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import IO

from voxelkeep.errors import VoxelkeepError
from voxelkeep.jobs.order import next_in_line
from voxelkeep.store.database import Store

_MOST_FAILED_STARTS = 2
_STARTING_SECONDS = 30


def start_module(arguments: Sequence[str], output: IO[bytes], **environment: str) -> "subprocess.Popen[bytes]":
    """Detached, so that it outlives the window or terminal."""
    return subprocess.Popen(
        # -P keeps the current folder, which may be someone else's study, off the import path.
        [sys.executable, "-P", "-m", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env={**os.environ, **environment},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


class Launcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._running: threading.Thread | None = None
        self._started = 0.0
        self._failed_starts = 0
        self._last_output = ""

    def ensure_worker(self) -> None:
        with self._lock:
            # One that has long been running, while the queue still lacks a worker, has hung.
            is_starting = time.monotonic() - self._started < _STARTING_SECONDS
            if (self._running and self._running.is_alive() and is_starting) or self._store.is_read_only:
                return
            if self._failed_starts >= _MOST_FAILED_STARTS:
                self._failed_starts = 0
                raise VoxelkeepError(f"The worker process could not run. {self._last_output}")
            with self._store.read() as db:
                if not next_in_line(db):
                    return
            self._store.check_if_marked_damaged()
            self._running, self._started = self._start(), time.monotonic()

    def _start(self) -> threading.Thread:
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed once the worker has ended)
        process = start_module(("voxelkeep.jobs.worker", str(self._store.root)), output)
        thread = threading.Thread(target=self._await, args=(process, output), daemon=True)
        thread.start()
        return thread

    def _await(self, process: "subprocess.Popen[bytes]", output: IO[bytes]) -> None:
        with output:
            # A worker that is killed counts against its job instead.
            self._failed_starts = self._failed_starts + 1 if process.wait() > 0 else 0
            output.seek(0)
            self._last_output = "".join(output.read().decode(errors="replace").strip().splitlines()[-1:])
