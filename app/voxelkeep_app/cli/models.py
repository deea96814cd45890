"""Commands that train and choose models."""

import sys
from typing import Annotated

import typer

from voxelkeep.parsing import parse_changes
from voxelkeep_app.cli.terminal import NEEDS_A_PERSON, StudyPath, Subject, display, open_study

app = typer.Typer()

Model = Annotated[str, typer.Option(metavar="NAME")]


@app.command("update")
def update(
    study: StudyPath,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: all.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all.")] = None,
    together: Annotated[bool, typer.Option("--together", help="Take the waiting sessions as one step.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Also retake sessions that the active version lacks.")] = False,
) -> None:
    """Learn each waiting session. Exits 3 if a held one stayed behind."""
    opened = open_study(study)
    with display() as shown:
        if not opened.update(subject, model, together, again, shown.watch):
            print("Nothing to learn.")
    subjects = [each for each in opened.status().subjects if subject in (None, each.id)]
    held = [(each.id, session) for each in subjects for session in each.sessions if session.state == "held"]
    for name, session in held:
        reasons = " ".join(f"{flag.code}: {flag.message}" for flag in session.flags if flag.holds)
        print(f"{name}, session {session.number} is held. {reasons} Accept, replace or exclude it.", file=sys.stderr)
    if held:
        raise typer.Exit(NEEDS_A_PERSON)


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
    open_study(study).create_model(subject, model, recipe, parse_changes(*change or ()))
    print(f"Made model {model} for {subject}.")


@app.command("remove-model")
def remove_model(study: StudyPath, subject: Subject, model: Model) -> None:
    """Remove a model that has no version, such as one whose recipe cannot train."""
    open_study(study).remove_model(subject, model)
    print(f"Removed model {model} of {subject}.")
