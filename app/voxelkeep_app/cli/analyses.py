"""Commands that analyse a subject: the outlook, the noise ceiling and its maps, and comparisons of methods."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

import voxelkeep
from voxelkeep import display, experiments, maps, outlook
from voxelkeep.errors import InputError
from voxelkeep.text import parse_changes
from voxelkeep_app.cli.terminal import (
    AsJson,
    ModelName,
    Overwrite,
    StudyPath,
    Subject,
    VersionNumber,
    open_study,
    print_table,
    show_progress,
)

app = typer.Typer()

_MAP_HELP = (
    "The map to write: ceiling, contribution, explained, share, averaged, ncsnr, field-x, field-y, field-size or "
    "coverage."
)
_OUT_HELP = (
    "The file to write. Its extension sets the format: .nii.gz, .func.gii or .dscalar.nii (to match the input), "
    ".npy, .png, or .csv for tables."
)
_ANATOMY_HELP = "An anatomical volume in the betas' space, or a surface for each hemisphere. The study remembers it."
_ATLAS_HELP = "An atlas of regions, as one file or one per hemisphere. The study remembers it."


@app.command("outlook")
def show_outlook(
    study: StudyPath,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: every subject.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show whether more sessions of a subject are likely to help, with the evidence and a forecast."""
    opened = open_study(study)
    outlooks = opened.outlook.of_all() if subject is None else [opened.outlook.of(subject)]
    if as_json:
        print(json.dumps({"subjects": [each.model_dump(mode="json") for each in outlooks]}, indent=2))
        return

    if opened.settings.simulated:
        print(display.SIMULATED)
    if not outlooks:
        print("The study has no sessions yet. Import one with `voxelkeep add`.")
    for each in outlooks:
        _print_outlook(each)
    if any(each.curve for each in outlooks):
        print(outlook.SCORE_NOTE)


def _print_outlook(result: outlook.Outlook) -> None:
    print(f"{result.subject}: {result.verdict_name}. {result.reason}")
    for finding in result.findings:
        print(f"  {outlook.TOPIC_NAMES[finding.topic]} ({outlook.GRADE_NAMES[finding.grade]}): {finding.text}")
    if result.others:
        print(f"    {result.others_sentence()}")
    print(f"  Forecast: {result.forecast.text}")


def _measure(study: voxelkeep.Study, subject: str, model: str | None, version: int | None) -> maps.BrainMaps:
    """Returns a subject's maps, with a progress bar if they must be measured first. Problems go to stderr."""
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
    study: StudyPath, subject: Subject, model: ModelName = None, version: VersionNumber = None, as_json: AsJson = False
) -> None:
    """Show the noise ceiling, and the share of it that a model explains, by region and session."""
    figures = _measure(open_study(study), subject, model, version).figures
    if as_json:
        print(figures.model_dump_json(indent=2, ensure_ascii=True))
        return

    if figures.simulated:
        print(display.SIMULATED)
    sentences = (
        maps.wording.ceiling_sentence(figures),
        maps.wording.share_sentence(figures),
        maps.wording.details_sentence(figures),
    )
    print("\n".join(sentence for sentence in sentences if sentence))
    for table in (maps.wording.region_table(figures), maps.wording.session_table(figures)):
        if table.rows:
            print()
            print_table(*table)
    print(maps.wording.TERMS)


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


@app.command("compare")
def compare(
    study: StudyPath,
    subject: Subject,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables and the report.")],
    protocol: Annotated[
        str | None,
        typer.Option(metavar="FIRST,LATER", help="The number of sessions in the first step, and in each later step."),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME...", help="The methods to compare (see `voxelkeep methods`). The first is the baseline."
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N")] = 3,
    experiment: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help=(
                "The experiment to run: continual, ablation, encoders, windows, losses, depth, target, data or region."
            ),
        ),
    ] = "continual",
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="default|published",
            help="The recipe for the `ablation` and `encoders` experiments. Default: the study's.",
        ),
    ] = None,
    change: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting of the methods.")
    ] = None,
    published_size: Annotated[
        bool, typer.Option("--published-size", help="Use the network widths from the papers. Needs a GPU.")
    ] = False,
    atlas: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The atlas for the `region` experiment.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="N|NAME", help="A region of the atlas. Default: all.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare training methods on a subject's sessions. If it is interrupted, run it again to resume."""
    opened = open_study(study)
    with show_progress() as bar:
        result = opened.compare(
            subject,
            out,
            bar.watch,
            overwrite,
            experiment=experiment,
            recipe=recipe,
            protocol=protocol,
            methods=method,
            seeds=seeds,
            changes=parse_changes(*(change or ())),
            published_size=published_size,
            atlas=atlas or (),
            labels=label,
        )

    if opened.settings.simulated:
        print(display.SIMULATED)
    print_table(*experiments.outcome_table(result, "brain_to_image"))
    print(f"\n{experiments.verdict(result)}")
    print(f"Wrote {out / 'results.csv'} and the report beside it.")


@app.command("comparisons")
def comparisons(
    study: StudyPath,
    subject: Subject,
    export: Annotated[
        tuple[int, Path] | None,
        typer.Option(metavar="NUMBER DIR", help="Write the tables and the report of this comparison."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """List a subject's finished comparisons."""
    opened = open_study(study)
    if export:
        number, folder = export
        opened.export_comparison(number, folder, overwrite)
        print(f"Wrote the tables and the report in {folder}")
        return
    rows = [[str(entry.id), display.moment(entry.created), entry.title] for entry in opened.comparisons(subject)]
    print_table("", ["Number", "Finished", "Comparison"], rows)


@app.command("methods")
def methods() -> None:
    """List the methods for `compare`. The name of a subject's model also works as a method."""
    rows = [[name, description] for name, description in experiments.METHOD_DESCRIPTIONS.items()]
    print_table("", ["Method", "Description"], rows)
