"""What the commands share: options, the printing of fixes, tables and sessions, and the progress bar."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import voxelkeep
from voxelkeep import jobs, study
from voxelkeep.errors import Fix, InputError
from voxelkeep.progress import Progress, Tick

EXIT_NEEDS_REVIEW = 3

# The flags and commands that are not spelled like their names in Python.
_SPELLINGS = {
    "columns": "column",
    "create": "init",
    "image": "column image=NAME",
    "onset": "column onset=NAME",
    "repetition_time": "tr",
    "runs": "run",
    "scan_date": "date",
    "tasks": "task",
    "trials": "trial",
    "trigger": "column trigger=NAME",
}

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]
Subject = Annotated[str, typer.Option(metavar="ID", help="The subject's id.")]
SessionNumber = Annotated[int, typer.Option("--session", metavar="N", help="The session, counted from 1.")]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="Default: linear, unless another is better.")
]
VersionNumber = Annotated[int | None, typer.Option("--version", metavar="N", help="Default: the active one.")]
ArrayName = Annotated[
    str | None, typer.Option("--array", metavar="NAME", help="The array that holds the betas, if there are several.")
]
Axes = Annotated[
    str | None, typer.Option("--layout", metavar="AXES", help="The order of the axes, such as trials,voxels.")
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="The reason, which is recorded with your name and the time.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file that Voxelkeep did not write, or that was edited.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", help="Confirm it.")]


def open_study(path: Path) -> voxelkeep.Study:
    """Opens a study. The engine is first imported here, so that `--help` is quick."""
    return voxelkeep.Study(path)


def require_yes(yes: bool, consequence: str) -> None:
    if not yes:
        raise InputError("confirmation_needed", f"{consequence} Add --yes to go ahead.")


def _as_typed(fix: Fix) -> str:
    name = _SPELLINGS.get(fix.name, fix.name.replace("_", "-"))
    if fix.is_action:
        return f"`voxelkeep {name}`"
    if fix.value is None or fix.value is True:
        return f"--{name}"
    value = f"{fix.value:g}" if isinstance(fix.value, float) else str(fix.value)
    return f"--{name} {shlex.quote(value if fix.column is None else f'{fix.column}={value}')}"


def with_fixes(message: str, fixes: Sequence[Fix]) -> str:
    """Ends a message with its fixes in parentheses, as flags and commands."""
    if not fixes:
        return message
    return f"{message.removesuffix('.')} ({' or '.join(map(_as_typed, fixes))})."


def print_table(caption: str, header: list[str], rows: list[list[str]]) -> None:
    """Prints a header and rows in aligned columns, with the caption, if any, below them."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        print("  ".join(cells).rstrip())
    if caption:
        print(caption)


def print_match(rank: int, score: float, name: str, is_shown: bool, probability: str = "") -> None:
    """Prints one line of a ranked list, with a mark if it is the image that was shown."""
    line = f"{rank:3}  {score:8.3f}  {name}"
    if probability:
        line += f"  ({probability})"
    if is_shown:
        line += "  <- shown"
    print(line)


def print_session(subject: str, session: study.SessionStatus) -> None:
    print(
        f"{subject}, session {session.title}: {session.used_trials:,} of {session.trials:,} trials used, "
        f"{session.voxels:,} voxels, weight {session.weight_in_words}. "
        f"State: {session.state}."
    )
    print(f"  Signal: {session.signal}. {session.signal_reason}")
    for note in session.imported.notes:
        print(f"  {with_fixes(note, session.imported.fixes_by_note.get(note, ()))}")
    for flag in session.flags:
        print(f"  {flag.code}: {with_fixes(flag.message, flag.fixes)}")


class ProgressDisplay:
    """Shows progress on stderr, and prints the results of jobs on stdout.

    On a terminal it draws a bar, and in a log it prints a line for each tenth of a job. Pass `progress` to work that
    runs in this process, and `watch` to a call that waits for a job.
    """

    def __init__(self, ended_jobs: set[int]) -> None:
        # Imported here, so that commands without a bar start sooner.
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
        self._printed_results: dict[int, int] = {}  # The number of lines printed so far, by the job's id.
        self.progress = Progress(self._move_bar)

    def _move_bar(self, tick: Tick) -> None:
        self.bar.update(self._task, description=tick.message, completed=tick.fraction)

    def watch(self, job: jobs.Job) -> None:
        """Shows a job's progress, and prints the results that it has added since the last call."""
        message = "Waiting for earlier jobs" if job.state == "queued" else job.message
        self._move_bar(Tick(message, job.fraction))

        tenth = int(10 * job.fraction)
        if self.bar.disable and job.state == "running" and tenth != self._logged_tenth:
            self._logged_tenth = tenth
            print(f"{job.fraction:4.0%} {message}", file=sys.stderr)

        already_printed = self._printed_results.get(job.id, 0)
        for line in job.results[already_printed:]:
            print(line, flush=True)
        self._printed_results[job.id] = len(job.results)

    def watch_one_of_many(self, job: jobs.Job) -> None:
        """Like `watch`, but skips queued and ended jobs, and reports once if a job did not succeed."""
        if job.id in self._ended_jobs or job.state == "queued":
            return
        self.watch(job)
        if job.is_open:
            return
        self._ended_jobs.add(job.id)
        if job.state != "done":
            print(f"{job.title}: {with_fixes(job.message, job.fixes)}", file=sys.stderr)


@contextmanager
def show_progress(ended_jobs: set[int] | None = None) -> Iterator[ProgressDisplay]:
    """Yields a display, whose bar is shown until the block ends.

    `watch_one_of_many` skips the ids in `ended_jobs`, and adds to that set, so several displays can share it.
    """
    display = ProgressDisplay(set() if ended_jobs is None else ended_jobs)
    with display.bar:
        yield display
