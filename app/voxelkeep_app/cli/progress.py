"""Shows a command's progress on stderr, and its jobs' results on stdout."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from voxelkeep.progress import Progress, Tick

if TYPE_CHECKING:
    from voxelkeep.jobs.status import Job


class ProgressDisplay:
    """A bar on a terminal; in a log, a line for each tenth of the work.

    Give `progress` to work that runs in this process, and `watch` to a wait for a job.
    """

    def __init__(self, ended_jobs: set[int]) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
        from rich.progress import Progress as Bar

        self.bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self.bar.add_task("", total=1)
        self._logged_tenth = 0
        self._ended_jobs = ended_jobs
        self._printed_results: dict[int, int] = {}  # How many lines, by job.
        self.progress = Progress(self._move_bar)

    def _move_bar(self, tick: Tick) -> None:
        self.bar.update(self._task, description=tick.message, completed=tick.fraction)

    def watch(self, job: "Job") -> None:
        """Shows how far a job has got, and prints those of its results that are new."""
        message = "Waiting for earlier jobs" if job.state == "queued" else job.message
        self._move_bar(Tick(message, job.fraction))

        if self.bar.disable and job.state == "running":
            tenth = int(10 * job.fraction)
            if tenth != self._logged_tenth:
                self._logged_tenth = tenth
                print(f"{job.fraction:4.0%} {message}", file=sys.stderr)

        already_printed = self._printed_results.get(job.id, 0)
        for line in job.results[already_printed:]:
            print(line, flush=True)
        self._printed_results[job.id] = len(job.results)

    def watch_one_of_many(self, job: "Job") -> None:
        """Watches a job from its start to its end. If it ends badly, this says so, once."""
        if job.id in self._ended_jobs or job.state == "queued":
            return
        self.watch(job)
        if job.is_open:
            return
        self._ended_jobs.add(job.id)
        if job.state != "done":
            print(f"{job.title}: {job.message}", file=sys.stderr)


@contextmanager
def show_progress(ended_jobs: set[int] | None = None) -> Iterator[ProgressDisplay]:
    """Gives a display, whose bar is shown until the block ends.

    `ended_jobs` holds the ids that `watch_one_of_many` passes over. It adds to the set, so displays can share one.
    """
    display = ProgressDisplay(set() if ended_jobs is None else ended_jobs)
    with display.bar:
        yield display
