"""What the commands share: common options, and progress on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from voxelkeep.progress import Progress, Tick

if TYPE_CHECKING:
    from voxelkeep import Study
    from voxelkeep.jobs.status import Job
    from voxelkeep.sessions.status import SessionStatus

NEEDS_A_PERSON = 3

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]
Subject = Annotated[str, typer.Option(metavar="ID", help="The participant.")]
SessionNumber = Annotated[int, typer.Option("--session", metavar="N", help="The session, counted from 1.")]
ModelName = Annotated[str | None, typer.Option("--model", metavar="NAME", help="Default: the best on validation.")]
VersionNumber = Annotated[int | None, typer.Option("--version", metavar="N", help="Default: the active one.")]
ArrayName = Annotated[str | None, typer.Option("--array", metavar="NAME", help="Which array of the betas, if asked.")]
Axes = Annotated[str | None, typer.Option("--layout", metavar="AXES", help="Such as trials,voxels, if asked.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def open_study(path: Path) -> "Study":
    from voxelkeep import Study

    return Study(path)


def print_table(caption: str, header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, cells)) for cells in zip(header, *rows, strict=True)]
    for line in (header, *rows):
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    if caption:
        print(caption)


def print_session(subject: str, session: "SessionStatus") -> None:
    print(
        f"{subject}, session {session.number}: {session.used_trials:,} of {session.trials:,} trials used, "
        f"{session.voxels:,} voxels, weight {session.weight:.4f} from {session.weight_source.replace('_', ' ')}. "
        f"It is {session.state}."
    )
    for line in (*session.imported.notes, *(f"{flag.code}: {flag.message}" for flag in session.flags)):
        print(f"  {line}")


class Display:
    """A bar on a terminal; in a log, a line for each tenth of the work."""

    def __init__(self, ended: set[int]) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
        from rich.progress import Progress as Bar

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        )
        self.bar = Bar(
            *columns,
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self.bar.add_task("", total=1)
        self._tenth, self._ended = 0, ended
        self._printed: dict[int, int] = {}
        self.progress = Progress(self._show)

    def _show(self, tick: Tick) -> None:
        self.bar.update(self._task, description=tick.message, completed=tick.fraction)

    def watch(self, job: "Job") -> None:
        message = "Waiting for earlier jobs" if job.state == "queued" else job.message
        self._show(Tick(message, job.fraction))
        if self.bar.disable and job.state == "running" and int(10 * job.fraction) != self._tenth:
            self._tenth = int(10 * job.fraction)
            print(f"{job.fraction:4.0%} {message}", file=sys.stderr)
        for line in job.results[self._printed.get(job.id, 0) :]:
            print(line, flush=True)
        self._printed[job.id] = len(job.results)

    def tell(self, job: "Job") -> None:
        """Like `watch`, for one of many jobs: it also says how the job ended, once."""
        if job.id not in self._ended and job.state != "queued":
            self.watch(job)
            if not job.is_open:
                self._ended.add(job.id)
                if job.state != "done":
                    print(f"{job.title}: {job.message}", file=sys.stderr)


@contextmanager
def display(ended: set[int] | None = None) -> Iterator[Display]:
    shown = Display(set() if ended is None else ended)
    with shown.bar:
        yield shown
