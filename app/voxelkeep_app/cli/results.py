"""Commands that show a study's status and retrievals, and export reports, betas and models."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep import display, learning, study
from voxelkeep.errors import InputError
from voxelkeep_app.cli.terminal import (
    AsJson,
    ModelName,
    Overwrite,
    SessionNumber,
    StudyPath,
    Subject,
    VersionNumber,
    open_study,
    print_match,
    show_progress,
    with_fixes,
)

app = typer.Typer()

_FIGURE_FILE = "FILE.pdf|FILE.svg|FILE.png"

Out = Annotated[Path, typer.Option(metavar="FILE")]
Averaged = Annotated[bool, typer.Option("--averaged", help="Average the image's repeats first.")]
ImageToBrain = Annotated[bool, typer.Option("--image-to-brain", help="Rank trials for the image.")]
Width = Annotated[float, typer.Option(metavar="MM", help="The figure's width.")]
Dpi = Annotated[int, typer.Option(metavar="N", help="The resolution of a PNG.")]


@app.command("status")
def status(study: StudyPath, as_json: AsJson = False) -> None:
    """Show every subject's sessions and models."""
    study_status = open_study(study).status()
    if as_json:
        print(study_status.model_dump_json(indent=2, ensure_ascii=True))
        return

    if study_status.simulated:
        print(display.SIMULATED)
    if not study_status.subjects:
        print("The study has no sessions yet. Import one with `voxelkeep add`.")
    for subject in study_status.subjects:
        print(f"{subject.id}, signal {subject.signal}. {subject.signal_reason}")
        _print_sessions(subject)
        _print_models(subject)
    for problem in study_status.inbox_problems:
        print(f"Inbox, {problem.folder}: {with_fixes(problem.reason, problem.fixes)}")


def _print_sessions(subject: study.SubjectStatus) -> None:
    width = max(len("session"), *(len(session.title) for session in subject.sessions))
    print(f"  {'session':>{width}}  state     signal   used/trials  responses  weight  verdict")
    for session in subject.sessions:
        used = f"{session.used_trials}/{session.trials}"
        responses = display.percent(session.response_accuracy)
        print(
            f"  {session.title:>{width}}  {session.state:8}  {session.signal:7}  {used:>11}  {responses:>9}  "
            f"{session.weight:6.3f}  {session.verdict}"
        )
        if session.signal == "unknown" and session.state != "excluded":
            print(f"           {session.signal_reason}")
        for flag in session.flags:
            print(f"           {flag.code}: {with_fixes(flag.message, flag.fixes)}")


def _print_models(subject: study.SubjectStatus) -> None:
    for model in subject.models:
        if not model.active:
            print(f"  {model.name}: not trained yet")
            continue
        heading = f"{model.name} v{model.active_version}"
        if model.name == subject.best_model:
            heading += " (used for retrieval)"
        elif model.paused:
            heading += " (paused)"
        record = model.active.record
        print(f"  {heading}, {display.sessions(model.active.sessions)}: {display.cost(record)}")
        print(f"    {display.score_sentence(record.test['brain_to_image'])}")
        print(f"    {display.verdict_sentence(record)}")
        if model.active.donors:
            print(f"    {display.borrowed(model.active.donors)}")
        if model.borrows_withdrawn_data:
            print(f"    {display.WITHDRAWN_DATA}")


@app.command("retrieve")
def retrieve(
    study: StudyPath,
    subject: Subject,
    session: SessionNumber,
    trial: Annotated[int, typer.Option(metavar="K", help="The trial's number in the session, from 1.")],
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many candidates to list.")] = 5,
    model: ModelName = None,
    version: VersionNumber = None,
    averaged: Averaged = False,
    image_to_brain: ImageToBrain = False,
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar=_FIGURE_FILE, help="Also write it as a figure.")] = None,
    width: Width = 170,
    dpi: Dpi = 300,
    overwrite: Overwrite = False,
) -> None:
    """List the images that a model retrieves for one trial, and what could explain a miss."""
    opened = open_study(study)
    mode = _mode(averaged, image_to_brain)
    retrieval = opened.retrieve(subject, session, trial, k=k, model=model, version=version, mode=mode)
    if out:
        opened.export_figure(retrieval, out, width, dpi, overwrite)
    if as_json:
        print(retrieval.model_dump_json(indent=2, exclude_none=True, ensure_ascii=True))
        return
    _print_retrieval(retrieval)
    if retrieval.rank > 1:
        explanation = opened.explain(retrieval)
        print(explanation.summary, *(f"  {clue.topic}: {clue.text}" for clue in explanation.clues), sep="\n")
    if out:
        print(f"Wrote {out}")


def _mode(averaged: bool, image_to_brain: bool) -> learning.Mode:
    if averaged and image_to_brain:
        raise InputError("conflicting_options", "Choose --averaged or --image-to-brain, not both.")
    if averaged:
        return "repeats_averaged"
    return "image_to_brain" if image_to_brain else "brain_to_image"


def _print_retrieval(retrieval: study.Retrieval) -> None:
    if retrieval.simulated:
        print(display.SIMULATED)
    print(f"Shown: {retrieval.shown}. {retrieval.outcome}, under {retrieval.model} v{retrieval.version}.")
    print(display.ROLE_NOTES[retrieval.role])
    for rank, match in enumerate(retrieval.top, 1):
        name = f"session {match.session}, trial {match.trial}: {match.image}" if match.trial else match.image
        probability = "" if match.probability is None else f"probability {display.probability(match.probability)}"
        print_match(rank, match.score, name, match.is_shown, probability)


@app.command("contact-sheet")
def contact_sheet(
    study: StudyPath,
    subject: Subject,
    out: Annotated[Path, typer.Option(metavar=_FIGURE_FILE)],
    session: Annotated[int | None, typer.Option(metavar="N", help="Default: all sessions.")] = None,
    count: Annotated[int, typer.Option(metavar="N", help="How many trials, from the best rank to the worst.")] = 12,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many candidates for each.")] = 3,
    model: ModelName = None,
    version: VersionNumber = None,
    averaged: Averaged = False,
    image_to_brain: ImageToBrain = False,
    width: Width = 170,
    dpi: Dpi = 300,
    overwrite: Overwrite = False,
) -> None:
    """Write a figure of many test trials, each with the images that a model retrieves for it."""
    opened = open_study(study)
    sheet = opened.contact_sheet(subject, k, model, version, _mode(averaged, image_to_brain))
    opened.export_figure(
        sheet.where(lambda row: session in (None, row.session)).sample(count), out, width, dpi, overwrite
    )
    print(f"Wrote {out}")


@app.command("report")
def report(
    study: StudyPath,
    out: Annotated[Path, typer.Option(metavar="FILE.html|FILE.pdf")],
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Without it, the whole study.")] = None,
    session: Annotated[int | None, typer.Option(metavar="N", help="Without it, the subject's summary.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the report on a session, a subject or the whole study, with its tables as CSV beside it."""
    if subject is not None:
        open_study(study).report(subject, session, out, overwrite)
    elif session is None:
        open_study(study).report_study(out, overwrite)
    else:
        raise InputError("missing_option", f"Name the subject whose session {session} is meant (--subject).")
    print(f"Wrote {out}")


@app.command("report-all")
def report_all(
    study: StudyPath,
    subject: Subject,
    out: Annotated[Path, typer.Option(metavar="DIR")],
    pdf: Annotated[bool, typer.Option("--pdf", help="Instead of HTML.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write every session's report, and the subject's summary."""
    opened = open_study(study)
    with show_progress() as bar:
        job = opened.start_all_reports(subject, out, suffix=".pdf" if pdf else ".html", overwrite=overwrite)
        opened.jobs.wait(job, bar.watch)


@app.command("export")
def export(study: StudyPath, subject: Subject, session: SessionNumber, out: Out, overwrite: Overwrite = False) -> None:
    """Write a session's used trials, as imported, as .npz, or as NIfTI, CIFTI or GIFTI with a table."""
    for path in open_study(study).export(subject, session, out, overwrite):
        print(f"Wrote {path}")


@app.command("export-model")
def export_model(
    study: StudyPath,
    subject: Subject,
    model: ModelName = None,
    version: VersionNumber = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE.safetensors")] = None,
    embeddings: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Of every used trial.")] = None,
    voxel_map: Annotated[
        Path | None, typer.Option(metavar="FILE.nii.gz", help="Which voxels carry the signal.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a version's weights, embeddings or voxel map, for a lab's own code."""
    if not (weights or embeddings or voxel_map):
        raise InputError("missing_option", "Say what to write: --weights, --embeddings or --voxel-map.")
    opened = open_study(study)
    if weights:
        opened.export_weights(subject, weights, model, version, overwrite)
    if embeddings:
        with show_progress() as bar:
            job = opened.start_export_embeddings(subject, embeddings, model, version, overwrite)
            opened.jobs.wait(job, bar.watch)
    if voxel_map:
        inspection = opened.inspect(subject, model, version)
        opened.export_voxel_map(inspection, voxel_map, overwrite)
