"""Commands that show and export results."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

import voxelkeep
from voxelkeep import display, learning, maps, outlook, study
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
    print_table,
    show_progress,
    with_fixes,
)

app = typer.Typer()

Out = Annotated[Path, typer.Option(metavar="FILE")]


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
        print("No session yet. Add one with `voxelkeep add`.")
    for subject in study_status.subjects:
        print(f"{subject.id}, signal {subject.signal}. {subject.signal_reason}")
        _print_sessions(subject)
        _print_models(subject)
    for problem in study_status.inbox_problems:
        print(f"Inbox, {problem.folder}: {with_fixes(problem.reason, problem.fixes)}")


def _print_sessions(subject: study.SubjectStatus) -> None:
    """Prints a table of a subject's sessions, each with its flags below it."""
    print("  session  state     signal   used/trials  responses  weight  verdict")
    for session in subject.sessions:
        used = f"{session.used_trials}/{session.trials}"
        responses = display.percent(session.response_accuracy)
        print(
            f"  {session.number:7}  {session.state:8}  {session.signal:7}  {used:>11}  {responses:>9}  "
            f"{session.weight:6.3f}  {session.verdict}"
        )
        if session.signal == "unknown" and session.state != "excluded":
            print(f"           {session.signal_reason}")
        for flag in session.flags:
            print(f"           {flag.code}: {with_fixes(flag.message, flag.fixes)}")


def _print_models(subject: study.SubjectStatus) -> None:
    """Prints the active version of each of a subject's models, with its score and verdict."""
    for model in subject.models:
        if not model.active:
            print(f"  {model.name}: nothing learned yet")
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
    trial: Annotated[int, typer.Option(metavar="K", help="Its place among the session's betas, from 1.")],
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many to list.")] = 5,
    model: ModelName = None,
    version: VersionNumber = None,
    averaged: Annotated[bool, typer.Option("--averaged", help="Average the image's repeats first.")] = False,
    image_to_brain: Annotated[bool, typer.Option("--image-to-brain", help="Rank trials for the image.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the images that a model retrieves for one trial."""
    mode = _retrieval_mode(averaged, image_to_brain)
    retrieval = open_study(study).retrieve(subject, session, trial, k=k, model=model, version=version, mode=mode)
    if as_json:
        print(retrieval.model_dump_json(indent=2, exclude_none=True, ensure_ascii=True))
    else:
        _print_retrieval(retrieval)


def _retrieval_mode(averaged: bool, image_to_brain: bool) -> learning.Mode:
    if averaged and image_to_brain:
        raise InputError("conflicting_options", "Choose --averaged or --image-to-brain, not both.")
    if averaged:
        return "repeats_averaged"
    if image_to_brain:
        return "image_to_brain"
    return "brain_to_image"


def _print_retrieval(retrieval: study.Retrieval) -> None:
    if retrieval.simulated:
        print(display.SIMULATED)
    print(
        f"Shown: {retrieval.shown}. Rank {retrieval.rank} of {retrieval.pool} "
        f"under {retrieval.model} v{retrieval.version}."
    )
    print(display.ROLE_NOTES[retrieval.role])
    for rank, match in enumerate(retrieval.top, 1):
        name = match.image
        if match.trial:
            name = f"session {match.session}, trial {match.trial}: {match.image}"
        probability = "" if match.probability is None else f"probability {display.probability(match.probability)}"
        print_match(rank, match.score, name, match.is_shown, probability)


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
    """Write a session's used trials, as imported, to an .npz file."""
    open_study(study).export(subject, session, out, overwrite)
    print(f"Wrote {out}")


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


# -- The command that says whether a subject is worth more sessions.


@app.command("outlook")
def show_outlook(
    study: StudyPath,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: every subject.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a subject is worth more sessions, with the evidence and a forecast."""
    opened = open_study(study)
    outlooks = opened.outlook.of_all() if subject is None else [opened.outlook.of(subject)]
    if as_json:
        print(json.dumps({"subjects": [each.model_dump(mode="json") for each in outlooks]}, indent=2))
        return

    if opened.settings.simulated:
        print(display.SIMULATED)
    if not outlooks:
        print("No session yet. Add one with `voxelkeep add`.")
    for each in outlooks:
        _print_outlook(each)
    if any(each.curve for each in outlooks):
        print(outlook.SCORE_NOTE)


def _print_outlook(result: outlook.Outlook) -> None:
    """Prints a subject's verdict, and below it each finding and the forecast."""
    print(f"{result.subject}: {result.verdict_name}. {result.reason}")
    for finding in result.findings:
        print(f"  {outlook.TOPIC_NAMES[finding.topic]} ({outlook.GRADE_NAMES[finding.grade]}): {finding.text}")
    if result.others:
        print(f"    {result.others_sentence()}")
    print(f"  Forecast: {result.forecast.text}")


# -- Commands for the noise ceiling and the maps.


_MAP_HELP = "ceiling, contribution, explained, share, averaged, ncsnr, field-x, field-y, field-size or coverage."
_OUT_HELP = "Its ending decides: .nii.gz, .func.gii or .dscalar.nii, like the input; .npy; .png; or .csv for tables."
_ANATOMY_HELP = "A volume in the betas' space, or a surface for each hemisphere. It is remembered."
_ATLAS_HELP = "One file, or one for each hemisphere. It is remembered."


def _measure(study: voxelkeep.Study, subject: str, model: str | None, version: int | None) -> maps.BrainMaps:
    """Gives a subject's maps. It shows progress if they must be measured, and any problem with their files."""
    measured = study.maps.try_measure(subject, model, version)
    if isinstance(measured, int):
        with show_progress() as bar:
            study.jobs.wait(measured, bar.watch)
        measured = study.maps.measure(subject, model, version)
    for problem in measured.problems:
        typer.echo(problem, err=True)
    return measured


@app.command("ceiling")
def ceiling(
    study: StudyPath,
    subject: Subject,
    model: ModelName = None,
    version: VersionNumber = None,
    as_json: AsJson = False,
) -> None:
    """Show the noise ceiling, and the share of it that a model explains, by region and session."""
    figures = _measure(open_study(study), subject, model, version).figures
    if as_json:
        print(figures.model_dump_json(indent=2, ensure_ascii=True))
        return

    if figures.simulated:
        print(display.SIMULATED)
    sentences = (maps.ceiling_sentence(figures), maps.share_sentence(figures), maps.details_sentence(figures))
    print("\n".join(sentence for sentence in sentences if sentence))
    for table in (maps.region_table(figures), maps.session_table(figures)):
        if table.rows:
            print()
            print_table(*table)
    print(maps.TERMS)


@app.command("maps")
def write_map(
    study: StudyPath,
    subject: Subject,
    out: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_OUT_HELP)] = None,
    name: Annotated[str, typer.Option("--map", metavar="NAME", help=_MAP_HELP)] = "ceiling",
    anatomy: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_ANATOMY_HELP)] = None,
    atlas: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_ATLAS_HELP)] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Forget the earlier anatomy and atlas.")] = False,
    model: ModelName = None,
    version: VersionNumber = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw or export a map of the noise ceiling, the voxels' contributions or their receptive fields."""
    if not (out or anatomy or atlas or forget):
        raise InputError(
            "missing_option", "Name a file to write (--out), or give the anatomy (--anatomy) or the atlas (--atlas)."
        )
    opened = open_study(study)
    if anatomy or forget:
        opened.maps.set_anatomy(subject, anatomy)
    if atlas or forget:
        opened.maps.set_atlas(subject, atlas)
    if not out:
        return

    measured = _measure(opened, subject, model, version)
    for path in out:
        for written in opened.maps.export(measured, path, name, overwrite):
            print(f"Wrote {written}")
