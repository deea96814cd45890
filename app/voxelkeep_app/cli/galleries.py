"""Commands that index galleries and search them."""

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep_app.cli.terminal import (
    ArrayName,
    AsJson,
    Axes,
    ModelName,
    StudyPath,
    Subject,
    VersionNumber,
    display,
    open_study,
    print_table,
)

app = typer.Typer()

GalleryName = Annotated[str, typer.Option("--gallery", metavar="NAME")]
_MOST_LISTED = 20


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
    with display() as shown:
        open_study(study).add_gallery(name, images, embeddings, names, shown.watch)


@app.command("galleries")
def galleries(study: StudyPath) -> None:
    """List the study's galleries."""
    rows = [[entry.name, f"{entry.size:,}", entry.images or "no pictures"] for entry in open_study(study).galleries()]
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
    candidates: Annotated[int | None, typer.Option(metavar="N", help="Taken by class token. Default: 16.")] = None,
    model: ModelName = None,
    version: VersionNumber = None,
    array: ArrayName = None,
    layout: Axes = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="For every trial's results.")] = None,
    as_json: AsJson = False,
) -> None:
    """Retrieve from a gallery, and classify, for a subject's trials or for betas that have no image."""
    from voxelkeep import wording
    from voxelkeep.galleries.showing import figures_table, search_summary

    with display() as shown:
        found = open_study(study).search(
            subject,
            out,
            shown.watch,
            gallery=gallery,
            session=session,
            betas=betas,
            trials=trial or (),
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
        print(found.model_dump_json(indent=2, ensure_ascii=True))
        return
    print(f"{wording.SIMULATED}\n" * found.simulated + search_summary(found))
    for each in found.trials[:_MOST_LISTED] if trial or not (out or found.figures) else ():
        where = f"Session {each.session}, trial" if each.session else "Trial"
        print(f"\n{where} {each.trial}{f', shown {each.shown}' if each.shown else ''}. {wording.ROLE_NOTES[each.role]}")
        for place, hit in enumerate(each.top, 1):
            print(f"{place:3}  {hit.score:8.3f}  {hit.image}{'  <- shown' * hit.is_shown}")
        if each.classes:
            print(f"     Classes: {wording.guesses(each.classes)}")
    caption, header, rows = figures_table(found)
    if rows:
        print()
        print_table(caption, header, rows)
    elif caption:
        print(caption)
    if out:
        print(f"Wrote {out}")
    elif len(found.trials) > _MOST_LISTED:
        print("For every trial, add --out FILE.csv or --json.")
