"""Commands that accept and exclude sessions, correct mistakes, and undo either."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep import display
from voxelkeep.views import Views
from voxelkeep_app.cli.sessions import Labels, Resample, Threshold
from voxelkeep_app.cli.terminal import (
    Reason,
    SessionNumber,
    StudyPath,
    Subject,
    Yes,
    open_study,
    print_session,
    require_yes,
    show_progress,
)

app = typer.Typer()

Runs = Annotated[list[int] | None, typer.Option("--run", metavar="N", help="Only this run.")]
Trials = Annotated[list[int] | None, typer.Option("--trial", metavar="K", help="Only this trial.")]


@app.command("accept")
def accept(study: StudyPath, subject: Subject, session: SessionNumber, reason: Reason = "") -> None:
    """Accept a held or excluded session for training."""
    opened = open_study(study)
    opened.accept(subject, session, reason)
    print_session(subject, opened.session(subject, session))


@app.command("fix")
def fix(
    study: StudyPath,
    subject: Subject,
    session: SessionNumber,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show how the first rows would be paired.")] = False,
    reason: Reason = "",
) -> None:
    """Apply the table shift or run swap that a session's flag suggests. The source files are not changed."""
    opened = open_study(study)
    preview = Views(opened).preview_fix(subject, session)
    print(preview.what)
    for trial in preview.trials:
        print(f"  Trial {trial.number}: {trial.after or 'no image'}, instead of {trial.before or 'no image'}")
    if dry_run:
        return
    opened.fix(subject, session, reason)
    print("The fix was applied. To reverse it, run `voxelkeep undo`.")
    with show_progress() as bar:
        checked = opened.check(subject, session, bar.watch)
    print_session(subject, checked)


@app.command("exclude")
def exclude(
    study: StudyPath,
    subject: Subject,
    session: SessionNumber,
    run: Runs = None,
    trial: Trials = None,
    reason: Reason = "",
) -> None:
    """Exclude a session, or some of its runs or trials. The next update retrains the affected models."""
    opened = open_study(study)
    opened.exclude(subject, session, reason, runs=run, trials=trial)
    print_session(subject, opened.session(subject, session))


@app.command("include")
def include(
    study: StudyPath,
    subject: Subject,
    session: SessionNumber,
    run: Runs = None,
    trial: Trials = None,
    reason: Reason = "",
) -> None:
    """Include an excluded session, run or trial again."""
    opened = open_study(study)
    opened.include(subject, session, reason, runs=run, trials=trial)
    print_session(subject, opened.session(subject, session))


@app.command("note")
def note(study: StudyPath, subject: Subject, session: SessionNumber, text: Annotated[str, typer.Argument()]) -> None:
    """Set a session's notes."""
    open_study(study).set_notes(subject, session, text)


@app.command("set-date")
def set_date(
    study: StudyPath,
    subject: Subject,
    session: SessionNumber,
    date: Annotated[
        str, typer.Option(metavar="YYYY-MM-DD", help="The date of the scan. An empty value clears the date.")
    ],
    reason: Reason = "",
) -> None:
    """Correct the date on which a session was scanned."""
    open_study(study).set_date(subject, session, date or None, reason)


@app.command("move")
def move(
    study: StudyPath,
    subject: Subject,
    session: SessionNumber,
    to_subject: Annotated[
        str | None, typer.Option(metavar="ID", help="The subject that the session belongs to.")
    ] = None,
    to_session: Annotated[int | None, typer.Option(metavar="N", help="The correct session number.")] = None,
    reason: Reason = "",
) -> None:
    """Move a session to another subject, or renumber it."""
    with show_progress() as bar:
        moved = open_study(study).move(subject, session, to_subject, to_session, reason, bar.progress)
    print_session(to_subject or subject, moved)


@app.command("remove-session")
def remove_session(
    study: StudyPath, subject: Subject, session: SessionNumber, yes: Yes = False, reason: Reason = ""
) -> None:
    """Remove a session from the study. Its betas are kept, so that this can be undone."""
    require_yes(yes, f"This removes session {session} of {subject} from the study.")
    open_study(study).remove_session(subject, session, reason)
    print(f"Removed session {session} of {subject}. To restore it, run `voxelkeep undo`.")


@app.command("rename-subject")
def rename_subject(
    study: StudyPath,
    subject: Subject,
    to: Annotated[str, typer.Option(metavar="ID", help="The subject's new id.")],
    reason: Reason = "",
) -> None:
    """Change a subject's id."""
    open_study(study).rename_subject(subject, to, reason)
    print(f"{subject} is now {to.strip()}.")


@app.command("set-mask")
def set_mask(
    study: StudyPath,
    subject: Subject,
    mask: Annotated[list[Path], typer.Option(metavar="FILE", help="The new mask, as one file or one per hemisphere.")],
    label: Labels = None,
    threshold: Threshold = None,
    resample_mask: Resample = False,
    reason: Reason = "",
) -> None:
    """Change a subject's mask for all sessions. The next update retrains the subject's models."""
    opened = open_study(study)
    with show_progress() as bar:
        opened.set_mask(
            subject, mask, reason, bar.progress, labels=label, threshold=threshold, resample_mask=resample_mask
        )
    print(f"{opened.decisions()[-1].what}.")


@app.command("set-test-images")
def set_test_images(
    study: StudyPath,
    test_images: Annotated[
        Path | None,
        typer.Option(metavar="LIST.txt", help="A list of the test images. Default: 10% of the images, chosen by hash."),
    ] = None,
    reason: Reason = "",
) -> None:
    """Choose other test images, as long as no model has been trained."""
    opened = open_study(study)
    with show_progress() as bar:
        opened.set_test_images(test_images, reason, bar.progress)
    print(f"{opened.decisions()[-1].what}.")


@app.command("decisions")
def decisions(study: StudyPath) -> None:
    """List all decisions, with their ids."""
    for decision in open_study(study).decisions():
        print(f"{decision.id}\t{'undone' if decision.undone else 'stands'}\t{display.decision(decision)}")


@app.command("undo")
def undo(
    study: StudyPath,
    decision: Annotated[
        int | None, typer.Option(metavar="ID", help="Default: the latest decision that has not been undone.")
    ] = None,
    reason: Reason = "",
) -> None:
    """Undo a decision."""
    undone = open_study(study).undo(decision, reason)
    print(f"Undid “{undone.decision.what}”. {display.to_be_learned(undone.to_learn)}")
