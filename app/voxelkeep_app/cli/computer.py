"""Commands about this computer, not about one study."""

from pathlib import Path
from typing import Annotated

import typer

from voxelkeep_app.cli.terminal import Overwrite, open_study
from voxelkeep_app.system_libraries import window_finding

app = typer.Typer()


@app.command("doctor")
def doctor(
    study: Annotated[Path | None, typer.Argument(metavar="[STUDY]", help="Also check what it needs.")] = None,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Time a small update on each device.")] = False,
) -> None:
    """Check this computer: the GPU, the window, CLIP's weights, disk space and Slurm. Exits 1 on a problem."""
    from voxelkeep import Study

    opened = open_study(study) if study else None
    findings = [*Study.doctor(opened, benchmark), window_finding()]
    for finding in findings:
        print(finding)
    if any(finding.is_problem for finding in findings):
        raise typer.Exit(1)


@app.command("save-weights")
def save_weights(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    clip: Annotated[str, typer.Option(metavar="NAME", help="ViT-B/32, ViT-B/16 or ViT-L/14.")] = "ViT-B/32",
    overwrite: Overwrite = False,
) -> None:
    """Save CLIP's weights in a folder, to carry to a computer off the network."""
    from voxelkeep import Study

    Study.save_weights(folder, clip, overwrite)
    print(f"Wrote {folder}. On the other computer, give it to `voxelkeep init --clip`.")
