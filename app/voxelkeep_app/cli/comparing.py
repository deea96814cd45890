"""The command that compares methods."""

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep.parsing import parse_changes
from voxelkeep_app.cli.progress import show_progress
from voxelkeep_app.cli.terminal import Overwrite, StudyPath, Subject, open_study, print_table

app = typer.Typer()


@app.command("compare")
def compare(
    study: StudyPath,
    subject: Subject,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tables and the report.")],
    protocol: Annotated[
        str | None, typer.Option(metavar="FIRST,LATER", help="Sessions in the first and in each later step.")
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME...", help="`voxelkeep methods` lists them. The first is the baseline."),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N")] = 3,
    experiment: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="continual, ablation, encoders, windows, losses, depth, target, data or region."
        ),
    ] = "continual",
    recipe: Annotated[
        str | None,
        typer.Option(metavar="default|published", help="For `ablation` and `encoders`. Default: the study's."),
    ] = None,
    change: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting of the methods.")
    ] = None,
    published_size: Annotated[bool, typer.Option("--published-size", help="The papers' widths. For a GPU.")] = False,
    atlas: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="For the experiment `region`.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="N|NAME", help="A region. Default: all.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Replay a subject's sessions with several methods. Run it again to go on after a stop."""
    from voxelkeep import wording
    from voxelkeep.comparisons.showing import outcome_table, verdict

    opened = open_study(study)
    with show_progress() as display:
        result = opened.compare(
            subject,
            out,
            display.watch,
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
        print(wording.SIMULATED)
    print_table(*outcome_table(result, "brain_to_image"))
    print(f"\n{verdict(result)}")
    print(f"Wrote {out / 'results.csv'} and the report beside it.")


@app.command("comparisons")
def comparisons(
    study: StudyPath,
    subject: Subject,
    export: Annotated[
        tuple[int, Path] | None, typer.Option(metavar="NUMBER DIR", help="Write this one's tables and report.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """List a subject's finished comparisons."""
    from voxelkeep import wording

    opened = open_study(study)
    if export:
        number, folder = export
        opened.export_comparison(number, folder, overwrite)
        print(f"Wrote the tables and the report in {folder}")
        return
    rows = [[str(entry.id), wording.moment(entry.created), entry.title] for entry in opened.comparisons(subject)]
    print_table("", ["Number", "Finished", "What"], rows)


@app.command("methods")
def methods() -> None:
    """List the methods that `compare` knows. The name of a subject's model is one too."""
    from voxelkeep.experiments import METHOD_DESCRIPTIONS

    rows = [[name, description] for name, description in METHOD_DESCRIPTIONS.items()]
    print_table("", ["Method", "What it is"], rows)
