"""Commands that update, activate, add and remove models."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from voxelkeep import study
from voxelkeep.text import parse_changes
from voxelkeep_app.cli.terminal import EXIT_NEEDS_REVIEW, StudyPath, Subject, open_study, show_progress, with_fixes

app = typer.Typer()

Model = Annotated[str, typer.Option(metavar="NAME")]


@app.command("update")
def update(
    study: StudyPath,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: all subjects.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all models.")] = None,
    together: Annotated[bool, typer.Option("--together", help="Train on all pending sessions in one step.")] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Also retrain on sessions that the active version lacks.")
    ] = False,
) -> None:
    """Train the models on each pending session. Exits 3 if a session needs review."""
    opened = open_study(study)
    with show_progress() as bar:
        new_versions = opened.update(subject, model, together=together, again=again, watcher=bar.watch)
        if not new_versions:
            print("There are no new sessions to train on.")

    subjects = [status for status in opened.status().subjects if subject in (None, status.id)]
    to_review = [(status.id, session) for status in subjects for session in status.sessions if session.needs_decision]
    for name, session in to_review:
        _print_blocking_flags(name, session)
    if to_review:
        raise typer.Exit(EXIT_NEEDS_REVIEW)


def _print_blocking_flags(subject: str, session: study.SessionStatus) -> None:
    reasons = " ".join(f"{flag.code}: {with_fixes(flag.message, flag.fixes)}" for flag in session.flags if flag.holds)
    state = "was used for training, and now needs review" if session.state == "learned" else "is held for review"
    print(
        f"{subject}, session {session.number} {state}. {reasons} Accept, replace or exclude the session.",
        file=sys.stderr,
    )


@app.command("prepare-images")
def prepare_images(
    study: StudyPath,
    only: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A list of images, one on each line. Default: all images.")
    ] = None,
) -> None:
    """Embed the images ahead of the scans, so that updates need not wait for CLIP."""
    opened = open_study(study)
    with show_progress() as bar:
        opened.prepare_images(only, watcher=bar.watch)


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
    recipe: Annotated[str, typer.Option(metavar="linear|mlp|dft|published", help="The recipe to start from.")],
    change: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")] = None,
) -> None:
    """Add a model to a subject. The next update trains it on every session."""
    opened = open_study(study)
    changes = parse_changes(*(change or ()))
    opened.create_model(subject, model, recipe, changes)
    print(f"Created model {model} for {subject}.")


@app.command("remove-model")
def remove_model(study: StudyPath, subject: Subject, model: Model) -> None:
    """Remove a model that has no version, such as one whose training failed."""
    open_study(study).remove_model(subject, model)
    print(f"Removed model {model} of {subject}.")
