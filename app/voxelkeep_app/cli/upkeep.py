"""Commands that keep a study safe and small."""

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep.errors import InputError
from voxelkeep_app.cli.progress import show_progress
from voxelkeep_app.cli.terminal import Overwrite, StudyPath, Subject, open_study

app = typer.Typer()


@app.command("verify")
def verify(study: StudyPath) -> None:
    """Check every file and the database, and rebuild what can be derived. Exits 1 if anything was damaged."""
    opened = open_study(study)
    with show_progress() as display:
        damages = opened.verify(display.progress, display.watch)
    print("\n".join(opened.describe_findings(damages)))
    if not all(damage.is_harmless for damage in damages):
        raise typer.Exit(1)


@app.command("backup")
def backup(
    study: StudyPath, out: Annotated[Path, typer.Option(metavar="FILE.zip")], overwrite: Overwrite = False
) -> None:
    """Save the study in one archive, and check it. Exits 1 if the study has lost a file that the backup then lacks."""
    with show_progress() as display:
        saved = open_study(study).backup(out, display.progress, overwrite)
    print(saved.summary)
    if not saved.is_whole:
        raise typer.Exit(1)


@app.command("restore")
def restore(archive: Annotated[Path, typer.Argument(metavar="FILE.zip")], study: StudyPath) -> None:
    """Check a backup, and unpack it into a new folder. Exits 1 if it was not complete."""
    from voxelkeep import Study, wording

    with show_progress() as display:
        restored = Study.restore(archive, study, display.progress)
    print(f"Restored the study {restored.path}")
    if restored.not_restored:
        print(wording.restored_without(restored.not_restored))
        raise typer.Exit(1)


@app.command("disk-use")
def disk_use(study: StudyPath) -> None:
    """Show what takes up the study's space."""
    from voxelkeep import wording

    for kind, size in open_study(study).disk_use().items():
        print(f"{kind:10}{wording.size(size):>10}")


@app.command("prune")
def prune(
    study: StudyPath,
    keep: Annotated[int, typer.Option(metavar="N", help="Newest versions to keep, beside the active one.")] = 3,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: all.")] = None,
) -> None:
    """Delete the weights of old versions. Their scores, curves and reports stay."""
    from voxelkeep import wording

    freed_bytes = open_study(study).prune(keep, subject)
    print(f"Freed {wording.size(freed_bytes)}.")


@app.command("remove-subject")
def remove_subject(
    study: StudyPath, subject: Subject, yes: Annotated[bool, typer.Option("--yes", help="Confirm it.")] = False
) -> None:
    """Erase a subject who has withdrawn consent."""
    from voxelkeep import wording

    if not yes:
        raise InputError(f"This erases everything of {subject}, and cannot be undone. Add --yes to go ahead.")
    with show_progress() as display:
        remarks = open_study(study).remove_subject(subject, watcher=display.watch)
    print(wording.removed(subject, remarks))


@app.command("history")
def history(study: StudyPath) -> None:
    """List who did what, and when."""
    for event in open_study(study).history():
        print(f"{event.time:%Y-%m-%d %H:%M:%S %z}\t{event.user}\t{event.subject or ''}\t{event.what}")
