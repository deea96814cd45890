"""Commands that import sessions, and that inspect a mask before it is used."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import voxelkeep
from voxelkeep import inbox
from voxelkeep.errors import Cancelled, InputError, VoxelkeepError
from voxelkeep.text import counted, pairs
from voxelkeep_app.cli.terminal import (
    EXIT_NEEDS_REVIEW,
    ArrayName,
    Axes,
    Overwrite,
    SessionNumber,
    StudyPath,
    Subject,
    open_study,
    print_session,
    show_progress,
    with_fixes,
)

app = typer.Typer()

# The inbox imports only files that are unchanged between two polls, so even `watch --once` polls twice.
_ONCE_SECONDS = 2

SkipMissing = Annotated[bool, typer.Option("--skip-missing-images", help="Leave out trials whose image is not found.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="N|NAME", help="A region of the mask to use.")]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="Map a column: image, correct, error, answer, answer_key, press, old, run, session, onset, duration, "
        "offset or trigger.",
    ),
]
Keep = Annotated[list[str] | None, typer.Option(metavar="COLUMN=VALUE,...", help="Only such rows are trials.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="COLUMN=VALUE,...", help="Such rows are not trials.")]
IdsFrom = Annotated[int | None, typer.Option(metavar="0|1", help="The images are ids, which count from this.")]
Threshold = Annotated[float | None, typer.Option(metavar="VALUE", help="The mask is the voxels above this value.")]
Resample = Annotated[bool, typer.Option("--resample-mask", help="Resample the mask to the data's grid.")]
Tasks = Annotated[
    list[str] | None, typer.Option("--task", metavar="NAME", help="The task to import, if there are several.")
]
Space = Annotated[str | None, typer.Option(metavar="NAME", help="The space to import, if there are several.")]
Prefer = Annotated[
    list[str] | None, typer.Option(metavar="ENTITY", help="Which version of a run that has several, such as rec-norm.")
]
SkipIncomplete = Annotated[
    bool, typer.Option("--skip-incomplete-runs", help="Leave out runs that lack their events or their time series.")
]
TrimEvents = Annotated[bool, typer.Option("--trim-events", help="Leave out trials that lie outside their run's scan.")]
AutoMask = Annotated[
    str | None,
    typer.Option(metavar="visual|responsive", help="Take a new subject's visual cortex, or the voxels that respond."),
]
RepetitionTime = Annotated[
    float | None, typer.Option("--tr", metavar="SECONDS", help="The repetition time, if the files state it wrongly.")
]
ShiftEvents = Annotated[float, typer.Option(metavar="SECONDS", help="Add this to every onset.")]


def _values_by_column(texts: list[str]) -> dict[str, list[str]]:
    """Parses `COLUMN=VALUE,VALUE` options. An empty option names no column, and so clears an earlier choice."""
    values: dict[str, list[str]] = {}
    for text in filter(None, texts):
        ((column, listed),) = pairs([text]).items()
        values.setdefault(column, []).extend(listed.split(","))
    return values


def _parse_columns(
    texts: list[str] | None, keep: list[str] | None, drop: list[str] | None, ids_from: int | None
) -> dict[str, object] | None:
    """Parses the options about the trial table, if there are any. An empty name leaves its role without a column."""
    columns: dict[str, object] = {role: name or None for role, name in pairs(texts).items()}
    images = [text.removeprefix("image=") for text in texts or () if text.startswith("image=")]
    if len(images) > 1:
        columns |= {"image": images[0], "more_images": images[1:]}
    if keep or drop:
        columns |= {"keep": _values_by_column(keep or []), "drop": _values_by_column(drop or [])}
    if ids_from is not None:
        columns["ids_from"] = ids_from
    return columns or None


@app.command("add")
def add(
    study: StudyPath,
    subject: Subject,
    session: SessionNumber,
    trials: Annotated[list[Path], typer.Option(metavar="FILE...", help="The trial table or events, or one a run.")],
    bold: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="Preprocessed time series.")] = None,
    betas: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="Or single-trial betas.")] = None,
    mask: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="With a subject's first session.")] = None,
    auto_mask: AutoMask = None,
    label: Labels = None,
    threshold: Threshold = None,
    resample_mask: Resample = False,
    column: Column = None,
    keep: Keep = None,
    drop: Drop = None,
    ids_from: IdsFrom = None,
    in_order: Annotated[
        bool, typer.Option("--in-order", help="Pair the files as given, whatever their names.")
    ] = False,
    confounds: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="fMRIPrep's, one a run.")] = None,
    task: Tasks = None,
    space: Space = None,
    prefer: Prefer = None,
    skip_incomplete_runs: SkipIncomplete = False,
    trim_events: TrimEvents = False,
    tr: RepetitionTime = None,
    shift_events: ShiftEvents = 0,
    array: ArrayName = None,
    layout: Axes = None,
    date: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The day of the scan.")] = None,
    notes: Annotated[str, typer.Option(metavar="TEXT")] = "",
    skip_missing_images: SkipMissing = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the session that has this number.")] = False,
    exclusions: Annotated[
        str | None,
        typer.Option(metavar="keep|drop", help="For excluded trials that do not fit the new files, if asked."),
    ] = None,
) -> None:
    """Check one session, and import it."""
    opened = open_study(study)
    subject = subject.strip()
    with show_progress() as bar:
        added = opened.add_session(
            subject,
            session,
            betas or (),
            trials,
            bar.progress,
            bold=bold,
            tasks=task,
            space=space,
            prefer=prefer,
            skip_incomplete_runs=skip_incomplete_runs,
            trim_events=trim_events,
            auto_mask=auto_mask,
            repetition_time=tr,
            shift_events=shift_events,
            mask=mask,
            labels=label,
            threshold=threshold,
            resample_mask=resample_mask,
            columns=_parse_columns(column, keep, drop, ids_from),
            in_order=in_order,
            confounds=confounds,
            array=array,
            layout=layout,
            scan_date=date,
            notes=notes,
            skip_missing_images=skip_missing_images,
            replace=replace,
            exclusions=exclusions,
        )
        # Until the subject has a model, the check would have to download CLIP first, so it is left to the update.
        subject_status = opened.status().subject(subject)
        if subject_status and subject_status.best:
            try:
                added = opened.check(subject, session, bar.watch)
            except VoxelkeepError as error:
                reason = with_fixes(error.message, error.fixes)
                print(f"The session is stored, but could not be checked yet: {reason}", file=sys.stderr)
    print_session(subject, added)


@app.command("next")
def next_session(
    study: StudyPath,
    subject: Subject,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files, and import nothing.")] = False,
) -> None:
    """Find a subject's next session beside the last one. Import it, update the models and write the report."""
    opened = open_study(study)
    proposal = opened.next_session(subject)
    if proposal is None:
        raise InputError(
            "next_session_not_found",
            f"No files named like those of the latest session of {subject} were found. Import them with "
            "`voxelkeep add`.",
        )
    handover = proposal.handover()
    print(f"Session {handover.number} of {subject}:")
    print(*(f"  {path}" for path in (*handover.betas, *handover.bold, *handover.trials, *handover.confounds)), sep="\n")
    if dry_run:
        return
    first = opened.start_add(handover, then_update=True, then_report=True)
    with show_progress() as bar:
        opened.jobs.wait(first, bar.watch)
        for job in reversed(opened.jobs.recent()):
            if job.id > first and job.subject == subject:
                opened.jobs.wait(job.id, bar.watch)
    imported = opened.session(subject, handover.number)
    print_session(subject, imported)
    if imported.needs_decision:
        raise typer.Exit(EXIT_NEEDS_REVIEW)


@app.command("check")
def check(study: StudyPath, subject: Subject, session: SessionNumber) -> None:
    """Run a session's checks now. An update does this too."""
    opened = open_study(study)
    with show_progress() as bar:
        checked = opened.check(subject, session, bar.watch)
    print_session(subject, checked)


def _print_plan(plan: inbox.DatasetPlan) -> None:
    """Prints a line for each session, and one for each group of its runs that share a fate and a reason."""
    for session in plan.sessions:
        print(f"{session.title}: {session.fate_in_words}. {with_fixes(session.reason, session.fixes)}".rstrip())
        for group in session.run_groups:
            print(f"  {group.name}: {group.fate_in_words}. {group.reason}".rstrip())
    print(plan.summary, flush=True)


@app.command("add-dataset")
def add_dataset(
    study: StudyPath,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A BIDS dataset, an NSD tree, or sessions.")],
    subject: Annotated[list[str] | None, typer.Option(metavar="ID", help="Default: all.")] = None,
    variant: Annotated[str | None, typer.Option(metavar="SPACE/NAME", help="Which of NSD's betas.")] = None,
    roi: Annotated[str, typer.Option(metavar="NAME", help="Which of NSD's masks.")] = "nsdgeneral",
    derivatives: Annotated[Path | None, typer.Option(metavar="DIR", help="fMRIPrep's output, if elsewhere.")] = None,
    task: Tasks = None,
    space: Space = None,
    prefer: Prefer = None,
    skip_incomplete_runs: SkipIncomplete = False,
    trim_events: TrimEvents = False,
    tr: RepetitionTime = None,
    shift_events: ShiftEvents = 0,
    mask: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="One mask for every subject.")] = None,
    auto_mask: AutoMask = None,
    label: Labels = None,
    threshold: Threshold = None,
    resample_mask: Resample = False,
    column: Column = None,
    keep: Keep = None,
    drop: Drop = None,
    ids_from: IdsFrom = None,
    skip_missing_images: SkipMissing = False,
    replace: Annotated[bool, typer.Option("--replace", help="Import a session again if it has gained runs.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and import nothing.")] = False,
) -> None:
    """Import every session of an existing dataset that the study does not have yet."""
    opened = open_study(study)
    options: dict[str, Any] = dict(  # noqa: C408 (It reads like the call that it stands for.)
        subjects=subject,
        variant=variant,
        roi=roi,
        derivatives=derivatives,
        tasks=task,
        space=space,
        prefer=prefer,
        skip_incomplete_runs=skip_incomplete_runs,
        trim_events=trim_events,
        auto_mask=auto_mask,
        repetition_time=tr,
        shift_events=shift_events,
        mask=mask,
        labels=label,
        threshold=threshold,
        resample_mask=resample_mask,
        columns=_parse_columns(column, keep, drop, ids_from),
        skip_missing_images=skip_missing_images,
        replace=replace,
    )
    plan = opened.preview_dataset(folder, **options)
    plan.raise_problem()
    _print_plan(plan)
    if dry_run:
        return
    jobs = opened.start_add_dataset(folder, **options)

    failures = 0
    try:
        with show_progress() as bar:
            for job in jobs:
                if opened.jobs.follow(job, bar.watch_one_of_many).state != "done":
                    failures += 1
    except KeyboardInterrupt:
        for job in jobs:
            opened.jobs.cancel(job)
        raise Cancelled from None

    if failures:
        raise InputError("sessions_not_added", f"{failures} of {len(jobs)} sessions were not added.")
    print(f"Added {counted(len(jobs), 'session')}.")


@app.command("watch")
def watch(
    study: StudyPath,
    once: Annotated[bool, typer.Option("--once", help="Import what is there, then stop.")] = False,
    every: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="How often to look in the inbox.")] = 20,
) -> None:
    """Import the sessions that appear in the study's inbox."""
    opened = open_study(study)
    print(f"Watching {opened.path / opened.settings.inbox}", file=sys.stderr)
    ended_jobs = {job.id for job in opened.jobs.recent(100) if not job.is_open}
    held_before: set[tuple[str, int]] = set()
    opened.poll_inbox()
    while True:
        time.sleep(_ONCE_SECONDS if once else every)
        opened.poll_inbox()
        with show_progress(ended_jobs) as bar:
            opened.jobs.drain(bar.watch_one_of_many)

        held = {(subject.id, number) for subject in opened.status().subjects for number in subject.undecided}
        for subject, number in sorted(held - held_before):
            print_session(subject, opened.session(subject, number))
        held_before = held
        if once:
            return


@app.command("regions")
def regions(mask: Annotated[list[Path], typer.Argument(metavar="MASK...")]) -> None:
    """List an atlas's labels, with their names and voxel counts."""
    for region in voxelkeep.Study.regions(mask):
        print(f"{region.label}\t{region.name}\t{region.voxels}")


@app.command("draw-mask")
def draw_mask(
    mask: Annotated[list[Path], typer.Option(metavar="FILE", help="One file, or one a hemisphere.")],
    betas: Annotated[list[Path], typer.Option(metavar="FILE...", help="Volumes of betas.")],
    out: Annotated[Path, typer.Option(metavar="FILE.png")],
    label: Labels = None,
    threshold: Threshold = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a mask over the betas, on their grid, to check it before it fixes a subject's voxels."""
    voxels = voxelkeep.Study.draw_mask(mask, betas, out, overwrite, labels=label, threshold=threshold)
    print(f"Wrote {out}. The mask has {voxels:,} voxels on the betas' grid.")
