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
        Path | None,
        typer.Option(metavar="FILE.npy", help="The images' class tokens, computed with the study's CLIP model."),
    ] = None,
    names: Annotated[
        Path | None, typer.Option(metavar="LIST.txt", help="The image names, one line per row of the embeddings.")
    ] = None,
) -> None:
    """Index a folder of images, or their embeddings, as a gallery to search."""
    with show_progress() as bar:
        open_study(study).add_gallery(name, images=images, embeddings=embeddings, names=names, watcher=bar.watch)


@app.command("galleries")
def galleries(study: StudyPath) -> None:
    """List the study's galleries."""
    entries = open_study(study).galleries()
    rows = [[entry.name, f"{entry.size:,}", entry.images or "embeddings only"] for entry in entries]
    print_table("", ["Gallery", "Images", "Folder"], rows)


@app.command("remove-gallery")
def remove_gallery(study: StudyPath, name: GalleryName) -> None:
    """Delete a gallery's index. The image files are kept."""
    open_study(study).remove_gallery(name)
    print(f"Removed the gallery {name}.")


@app.command("search")
def search(
    study: StudyPath,
    subject: Subject,
    gallery: Annotated[
        str | None, typer.Option(metavar="NAME", help="The gallery to search. Default: the study's test images.")
    ] = None,
    session: Annotated[
        int | None, typer.Option(metavar="N", help="Search with this session's trials. Default: all test trials.")
    ] = None,
    betas: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="Betas whose images are unknown, such as imagery or a blind test."),
    ] = None,
    trial: Annotated[list[int] | None, typer.Option(metavar="K", help="Only this trial.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="The number of images to list per trial.")] = 5,
    classes: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME...", help="The classes to choose from.")
    ] = None,
    true_classes: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A table with the true class of each image or trial.")
    ] = None,
    class_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of that table that holds the classes.")
    ] = None,
    likeness: Annotated[
        bool, typer.Option("--likeness", help="Score the similarity of the retrieved images to the image seen.")
    ] = False,
    network: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=FILE]", help="A network to measure similarity with, besides CLIP."),
    ] = None,
    projector: Annotated[bool, typer.Option("--projector", help="Search with the diffusion projector.")] = False,
    candidates: Annotated[
        int | None,
        typer.Option(metavar="N", help="Rank only this many images, preselected by class token. Default: all."),
    ] = None,
    model: ModelName = None,
    version: VersionNumber = None,
    array: ArrayName = None,
    layout: Axes = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write every trial's results to this file.")
    ] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Search a gallery and classify the results, for a subject's trials or for betas whose images are unknown."""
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
        print("To get the results of every trial, add --out FILE.csv or --json.")


def _print_trial(trial: searches.TrialResult) -> None:
    heading = f"Session {trial.session}, trial {trial.trial}" if trial.session else f"Trial {trial.trial}"
    if trial.shown:
        heading += f", image shown: {trial.shown}"
    print(f"\n{heading}. {display.ROLE_NOTES[trial.role]}")
    for rank, hit in enumerate(trial.top, 1):
        print_match(rank, hit.score, hit.image, hit.is_shown)
    if trial.classes:
        print(f"     Classes: {display.guesses(trial.classes)}")
