"""Commands that create, open and configure studies."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import voxelkeep
from voxelkeep.text import pairs
from voxelkeep_app.cli.terminal import StudyPath, open_study, show_progress
from voxelkeep_app.window_checks import require_window

app = typer.Typer()


@app.command("open")
def open_window(study: Annotated[Path | None, typer.Argument(metavar="[STUDY]")] = None) -> None:
    """Open the window. The word `open` can be left out."""
    opened = open_study(study) if study else None
    require_window()
    from voxelkeep_app.gui.application import run_window

    run_window(opened)


@app.command("demo")
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: in your user data.")] = None,
    no_window: Annotated[bool, typer.Option("--no-window", help="Only prepare the study.")] = False,
) -> None:
    """Open a study of simulated subjects, with one session left for you to import."""
    if not no_window:
        require_window()
        from voxelkeep_app.gui.application import run_demo

        run_demo(folder)
        return
    study, job = voxelkeep.Study.demo(folder)
    if job:
        with show_progress() as bar:
            study.jobs.wait(job, bar.watch)
    print(f"The demo, with simulated subjects, is in {study.path}")


@app.command("init")
def init(
    study: StudyPath,
    images: Annotated[Path, typer.Option(metavar="PATH", help="The stimulus folder, or nsd_stimuli.hdf5.")],
    test_images: Annotated[
        Path | None, typer.Option(metavar="LIST.txt", help="One name per line. Default: 10% of the images.")
    ] = None,
    encoder: Annotated[str, typer.Option(metavar="mlp|dft", help="The network beside the linear model.")] = "mlp",
    recipe: Annotated[str, typer.Option(metavar="default|published", help="The network's settings.")] = "default",
    clip: Annotated[
        str, typer.Option(metavar="NAME|DIR", help="ViT-B/32, ViT-B/16, ViT-L/14 or a folder.")
    ] = "ViT-B/32",
) -> None:
    """Make a new study."""
    with show_progress() as bar:
        created = voxelkeep.Study.create(
            study, images, test_images, bar.progress, encoder=encoder, recipe=recipe, clip=clip
        )
    print(f"Made the study {created.path}")


@app.command("settings")
def settings(
    study: StudyPath, changes: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...")] = None
) -> None:
    """Show the study's settings, or change some."""
    opened = open_study(study)
    if changes:
        typed: dict[str, Any] = pairs(changes)  # The study converts each text to its setting's type.
        opened.configure(**typed)
    print(json.dumps(opened.settings.model_dump(mode="json"), indent=2, ensure_ascii=False))
