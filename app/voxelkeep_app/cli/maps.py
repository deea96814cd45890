"""Commands for the noise ceiling and the maps."""

import typer

app = typer.Typer()
