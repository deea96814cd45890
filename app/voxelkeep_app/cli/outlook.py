"""The command that says whether a subject is worth more sessions."""

import typer

app = typer.Typer()
