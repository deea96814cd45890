"""Commands that index galleries and search them."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep import display, searches
from voxelkeep_app.cli.terminal import (
    ArrayName,
    AsJson,
    Axes,
    ModelName,
    Overwrite,
    StudyPath,
    Subject,
    VersionNumber,
    open_study,
    print_match,
    print_table,
    show_progress,
)

app = typer.Typer()

GalleryName = Annotated[str, typer.Option("--gallery", metavar="NAME")]
_MAX_LISTED = 20


@app.command("add-gallery")
def add_gallery(
    study: StudyPath,
    name: GalleryName,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Any folder of images.")] = None,
    embeddings: Annotated[
        Path | None, typer.Option(metavar="FILE.npy", help="Their class tokens, from the study's CLIP.")
    ] = None,
    names: Annotated[Path | None, typer.Option(metavar="LIST.txt", help="A line for each row of those.")] = None,
) -> None:
    """Index images, or embeddings of them, to retrieve from."""
    with show_progress() as bar:
        open_study(study).add_gallery(name, images=images, embeddings=embeddings, names=names, watcher=bar.watch)


@app.command("galleries")
def galleries(study: StudyPath) -> None:
    """List the study's galleries."""
    entries = open_study(study).galleries()
    rows = [[entry.name, f"{entry.size:,}", entry.images or "no pictures"] for entry in entries]
    print_table("", ["Gallery", "Images", "Folder"], rows)


@app.command("remove-gallery")
def remove_gallery(study: StudyPath, name: GalleryName) -> None:
    """Delete a gallery's index. Its images are not touched."""
    open_study(study).remove_gallery(name)
    print(f"Removed the gallery {name}.")


@app.command("search")
def search(
    study: StudyPath,
    subject: Subject,
    gallery: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the study's test images.")] = None,
    session: Annotated[int | None, typer.Option(metavar="N", help="Default: all test trials.")] = None,
    betas: Annotated[
        list[Path] | None, typer.Option(metavar="FILE...", help="Without images, such as imagery or a blind test.")
    ] = None,
    trial: Annotated[list[int] | None, typer.Option(metavar="K", help="Only this one.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many to list.")] = 5,
    classes: Annotated[list[str] | None, typer.Option("--class", metavar="NAME...", help="To choose from.")] = None,
    true_classes: Annotated[Path | None, typer.Option(metavar="TABLE", help="By image, or by trial.")] = None,
    class_column: Annotated[str | None, typer.Option(metavar="NAME", help="Of that table.")] = None,
    likeness: Annotated[bool, typer.Option("--likeness", help="Score retrieved images against the seen.")] = False,
    network: Annotated[list[str] | None, typer.Option(metavar="NAME[=FILE]", help="For likeness, beside CLIP.")] = None,
    projector: Annotated[bool, typer.Option("--projector", help="Through the diffusion projector.")] = False,
    candidates: Annotated[int | None, typer.Option(metavar="N", help="Taken by class token. Default: all.")] = None,
    model: ModelName = None,
    version: VersionNumber = None,
    array: ArrayName = None,
    layout: Axes = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="For every trial's results.")] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Retrieve from a gallery, and classify, for a subject's trials or for betas that have no image."""
    with show_progress() as bar:
        result = open_study(study).search(
            subject,
            out,
            bar.watch,
            overwrite,
            gallery=gallery,
            session=session,
            betas=betas,
            trials=trial,
            k=k,
            classes=classes or (),
            true_classes=true_classes,
            class_column=class_column,
            likeness=likeness,
            networks=network or (),
            projector=projector,
            candidates=candidates,
            model=model,
            version=version,
            array=array,
            layout=layout,
        )
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        _print_search(result, out, has_chosen_trials=bool(trial))


def _print_search(result: searches.SearchResult, out: Path | None, has_chosen_trials: bool) -> None:
    """Prints a search's summary and scores. Trials are listed if they were chosen, or if there is nothing else."""
    if result.simulated:
        print(display.SIMULATED)
    print(searches.search_summary(result))

    if has_chosen_trials or not (out or result.figures):
        for trial in result.trials[:_MAX_LISTED]:
            _print_trial(trial)

    caption, header, rows = searches.figures_table(result)
    if rows:
        print()
        print_table(caption, header, rows)
    elif caption:
        print(caption)

    if out:
        print(f"Wrote {out}")
    elif len(result.trials) > _MAX_LISTED:
        print("For every trial, add --out FILE.csv or --json.")


def _print_trial(trial: searches.TrialResult) -> None:
    heading = f"Session {trial.session}, trial {trial.trial}" if trial.session else f"Trial {trial.trial}"
    if trial.shown:
        heading += f", shown {trial.shown}"
    print(f"\n{heading}. {display.ROLE_NOTES[trial.role]}")
    for rank, hit in enumerate(trial.top, 1):
        print_match(rank, hit.score, hit.image, hit.is_shown)
    if trial.classes:
        print(f"     Classes: {display.guesses(trial.classes)}")
