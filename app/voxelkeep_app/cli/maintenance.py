"""Commands that look after a study (jobs, verifying, backups, pruning, erasing) and check the computer."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import voxelkeep
from voxelkeep import display
from voxelkeep_app.cli.terminal import (
    Overwrite,
    StudyPath,
    Subject,
    Yes,
    open_study,
    print_table,
    require_yes,
    show_progress,
    with_fixes,
)
from voxelkeep_app.window_checks import window_finding

app = typer.Typer()


@app.command("jobs")
def jobs(
    study: StudyPath,
    cancel: Annotated[int | None, typer.Option(metavar="JOB", help="Cancel this job.")] = None,
    retry: Annotated[int | None, typer.Option(metavar="JOB", help="Queue this job again.")] = None,
    log: Annotated[int | None, typer.Option(metavar="JOB", help="Print this job's results and log.")] = None,
) -> None:
    """List unfinished and recent jobs. A job whose worker has died is restarted."""
    queue = open_study(study).jobs
    if cancel is not None:
        queue.cancel(cancel)
    if retry is not None:
        queue.retry(retry)
    queue.resume()
    if log is not None:
        job = queue.get(log)
        print(job.model_copy(update={"message": with_fixes(job.message, job.fixes)}).details)
        return

    rows = []
    for job in queue.recent():
        state = f"{job.fraction:.0%}" if job.state == "running" else job.state
        rows.append([str(job.id), job.title, state, with_fixes(job.message, job.fixes)])
    print_table("", ["Job", "Title", "State", "Message"], rows)


@app.command("verify")
def verify(study: StudyPath) -> None:
    """Check every file and the database, and rebuild damaged files where possible. Exits 1 if anything was damaged."""
    opened = open_study(study)
    with show_progress() as bar:
        damages = opened.verify(bar.progress, bar.watch)
    fixes = [fix for damage in damages for fix in damage.fixes]
    print(with_fixes("\n".join(voxelkeep.views.Views(opened).describe_findings(damages)), fixes))
    if not all(damage.is_harmless for damage in damages):
        raise typer.Exit(1)


@app.command("backup")
def backup(
    study: StudyPath, out: Annotated[Path, typer.Option(metavar="FILE.zip")], overwrite: Overwrite = False
) -> None:
    """Save the study in one archive, and check it. Exits 1 if the backup is incomplete because a file is lost."""
    with show_progress() as bar:
        saved = open_study(study).backup(out, bar.progress, overwrite)
    print(saved.summary)
    if not saved.is_whole:
        raise typer.Exit(1)


@app.command("restore")
def restore(archive: Annotated[Path, typer.Argument(metavar="FILE.zip")], study: StudyPath) -> None:
    """Check a backup, and unpack it into a new folder. Exits 1 if the backup was incomplete."""
    with show_progress() as bar:
        restored = voxelkeep.Study.restore(archive, study, bar.progress)
    print(f"Restored the study {restored.path}")
    if restored.not_restored:
        print(display.restored_without(restored.not_restored))
        raise typer.Exit(1)


@app.command("disk-use")
def disk_use(study: StudyPath) -> None:
    """Show the study's disk use, by kind of file."""
    for kind, size in open_study(study).disk_use().items():
        print(f"{kind:10}{display.size(size):>10}")


@app.command("prune")
def prune(
    study: StudyPath,
    keep: Annotated[
        int, typer.Option(metavar="N", help="The number of recent versions to keep, besides the active one.")
    ] = 3,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: all subjects.")] = None,
) -> None:
    """Delete the weights of old versions. Their scores, curves and reports are kept."""
    freed_bytes = open_study(study).prune(keep, subject)
    print(f"Freed {display.size(freed_bytes)}.")


@app.command("remove-subject")
def remove_subject(study: StudyPath, subject: Subject, yes: Yes = False) -> None:
    """Erase a subject who has withdrawn consent."""
    require_yes(yes, f"This erases all data of {subject}, and cannot be undone.")
    with show_progress() as bar:
        remarks = open_study(study).remove_subject(subject, watcher=bar.watch)
    print(display.removed(subject, remarks))


@app.command("history")
def history(study: StudyPath) -> None:
    """List who did what, and when."""
    for event in open_study(study).history():
        print(f"{event.time:%Y-%m-%d %H:%M:%S %z}\t{event.user}\t{event.subject or ''}\t{event.what}")


@app.command("doctor")
def doctor(
    study: Annotated[Path | None, typer.Argument(metavar="[STUDY]", help="Also check what this study needs.")] = None,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Time a small update on each device.")] = False,
) -> None:
    """Check this computer: the GPU, the window, CLIP's weights, disk space and Slurm. Exits 1 on a problem."""
    opened = open_study(study) if study else None
    findings = [*voxelkeep.Study.doctor(opened, benchmark), window_finding()]
    for finding in findings:
        print(with_fixes(finding.message, finding.fixes))
    if any(finding.is_problem for finding in findings):
        raise typer.Exit(1)


@app.command("save-weights")
def save_weights(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    clip: Annotated[
        str, typer.Option(metavar="NAME", help="The CLIP model: ViT-B/32, ViT-B/16 or ViT-L/14.")
    ] = "ViT-B/32",
    overwrite: Overwrite = False,
) -> None:
    """Save CLIP's weights in a folder, for use on an offline computer."""
    voxelkeep.Study.save_weights(folder, clip, overwrite)
    print(f"Wrote {folder}. On the other computer, pass this folder to `voxelkeep init --clip`.")
