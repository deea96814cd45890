"""Commands that update, activate, add and remove models."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from voxelkeep import study
from voxelkeep.text import parse_changes
from voxelkeep_app.cli.terminal import StudyPath, Subject, open_study, show_progress, with_fixes

app = typer.Typer()

_EXIT_NEEDS_REVIEW = 3

Model = Annotated[str, typer.Option(metavar="NAME")]


@app.command("update")
def update(
    study: StudyPath,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: all.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all.")] = None,
    together: Annotated[bool, typer.Option("--together", help="Take the waiting sessions as one step.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Also retake sessions that the active version lacks.")] = False,
) -> None:
    """Learn each waiting session. Exits 3 if one is held, or in doubt."""
    opened = open_study(study)
    with show_progress() as bar:
        new_versions = opened.update(subject, model, together=together, again=again, watcher=bar.watch)
        if not new_versions:
            print("Nothing to learn.")

    subjects = [status for status in opened.status().subjects if subject in (None, status.id)]
    to_review = [(status.id, session) for status in subjects for session in status.sessions if session.needs_decision]
    for name, session in to_review:
        _print_blocking_flags(name, session)
    if to_review:
        raise typer.Exit(_EXIT_NEEDS_REVIEW)


def _print_blocking_flags(subject: str, session: study.SessionStatus) -> None:
    reasons = " ".join(f"{flag.code}: {with_fixes(flag.message, flag.fixes)}" for flag in session.flags if flag.holds)
    state = "was learned, and is now in doubt" if session.state == "learned" else "is held"
    print(f"{subject}, session {session.number} {state}. {reasons} Accept, replace or exclude it.", file=sys.stderr)


@app.command("activate")
def activate(
    study: StudyPath, subject: Subject, model: Model, version: Annotated[int, typer.Option(metavar="N")]
) -> None:
    """Make a version the active one."""
    open_study(study).activate(subject, model, version)
    print(f"Version {version} of {model} is active for {subject}.")


@app.command("add-model")
def add_model(
    study: StudyPath,
    subject: Subject,
    model: Model,
    recipe: Annotated[str, typer.Option(metavar="linear|mlp|dft|published", help="What to start from.")],
    change: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")] = None,
) -> None:
    """Give a subject another model. It catches up at the next update."""
    opened = open_study(study)
    changes = parse_changes(*(change or ()))
    opened.create_model(subject, model, recipe, changes)
    print(f"Made model {model} for {subject}.")


@app.command("remove-model")
def remove_model(study: StudyPath, subject: Subject, model: Model) -> None:
    """Remove a model that has no version, such as one whose recipe cannot train."""
    open_study(study).remove_model(subject, model)
    print(f"Removed model {model} of {subject}.")
