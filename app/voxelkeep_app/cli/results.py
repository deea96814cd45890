"""Commands that show and export results."""

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep.errors import InputError
from voxelkeep_app.cli.terminal import (
    AsJson,
    ModelName,
    SessionNumber,
    StudyPath,
    Subject,
    VersionNumber,
    display,
    open_study,
)

app = typer.Typer()

Out = Annotated[Path, typer.Option(metavar="FILE")]


@app.command("status")
def status(study: StudyPath, as_json: AsJson = False) -> None:
    """Show every subject's sessions and models."""
    from voxelkeep import wording

    found = open_study(study).status()
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
        return
    if found.simulated:
        print(wording.SIMULATED)
    if not found.subjects:
        print("No session yet. Add one with `voxelkeep add`.")
    for subject in found.subjects:
        print(f"{subject.id}\n  session  state     used/trials  responses  weight  verdict")
        for s in subject.sessions:
            used, responses = f"{s.used_trials}/{s.trials}", wording.percent(s.response_accuracy)
            print(f"  {s.number:7}  {s.state:8}  {used:>11}  {responses:>9}  {s.weight:6.3f}  {s.verdict}")
            for flag in s.flags:
                print(f"{'':11}{flag.code}: {flag.message}")
        for model in subject.models:
            if not model.active:
                print(f"  {model.name}: nothing learned yet")
                continue
            facts, used = model.active.facts, " (used for retrieval)" * (model.name == subject.best_model)
            print(f"  {model.name} v{model.active_version}{used}, {wording.sessions(model.active.sessions)}")
            print(f"    {wording.score_sentence(facts.test['brain_to_image'])}\n    {wording.verdict_sentence(facts)}")
    for problem in found.inbox_problems:
        print(f"Inbox, {problem.folder}: {problem.reason}")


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
    from voxelkeep import wording

    if averaged and image_to_brain:
        raise InputError("Choose --averaged or --image-to-brain, not both.")
    found = open_study(study).retrieve(
        subject,
        session,
        trial,
        k,
        model,
        version,
        "repeats_averaged" if averaged else "image_to_brain" if image_to_brain else "brain_to_image",
    )
    if as_json:
        print(found.model_dump_json(indent=2, exclude_none=True, ensure_ascii=True))
        return
    if found.simulated:
        print(wording.SIMULATED)
    print(f"Shown: {found.shown}. Rank {found.rank} of {found.pool} under {found.model} v{found.version}.")
    print(wording.ROLE_NOTES[found.role])
    for place, match in enumerate(found.top, 1):
        where = f"session {match.session}, trial {match.trial}: " if match.trial else ""
        print(f"{place:3}  {match.score:8.3f}  {where}{match.image}{'  <- shown' * match.is_shown}")


@app.command("report")
def report(
    study: StudyPath,
    subject: Subject,
    out: Annotated[Path, typer.Option(metavar="FILE.html|FILE.pdf")],
    session: Annotated[int | None, typer.Option(metavar="N", help="Without it, the subject's summary.")] = None,
) -> None:
    """Write a session's report, with its tables as CSV beside it."""
    open_study(study).report(subject, session, out)
    print(f"Wrote {out}")


@app.command("report-all")
def report_all(
    study: StudyPath,
    subject: Subject,
    out: Annotated[Path, typer.Option(metavar="DIR")],
    pdf: Annotated[bool, typer.Option("--pdf", help="Instead of HTML.")] = False,
) -> None:
    """Write every session's report, and the subject's summary."""
    opened = open_study(study)
    with display() as shown:
        opened.jobs.wait(opened.start_all_reports(subject, out, ".pdf" if pdf else ".html"), shown.watch)


@app.command("export")
def export(study: StudyPath, subject: Subject, session: SessionNumber, out: Out) -> None:
    """Write a session's used trials, as imported, to an .npz file."""
    open_study(study).export(subject, session, out)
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
) -> None:
    """Write a version's weights, embeddings or voxel map, for a lab's own code."""
    if not (weights or embeddings or voxel_map):
        raise InputError("Say what to write: --weights, --embeddings or --voxel-map.")
    opened = open_study(study)
    if weights:
        opened.export_weights(subject, weights, model, version)
    if embeddings:
        with display() as shown:
            opened.jobs.wait(opened.start_export_embeddings(subject, embeddings, model, version), shown.watch)
    if voxel_map:
        opened.export_voxel_map(opened.inspect(subject, model, version), voxel_map)
