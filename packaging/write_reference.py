"""Writes docs/reference.md from the commands and settings in the code. A test checks that the page is up to date."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel

from voxelkeep.learning.recipes import LinearRecipe, NetworkRecipe
from voxelkeep.store import Settings
from voxelkeep_app.cli.main import COMMAND_GROUPS, app

_INTRODUCTION = """# Commands and settings

This page is generated from the code. Each command follows the word `voxelkeep`, and `voxelkeep COMMAND --help` explains
its options. [Scripting](scripting.md) has the exit codes and the output formats."""


def _synopsis(parameter: Any) -> str:
    """Writes an argument as its placeholder, a required option with its value, and any other option by name alone."""
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    if parameter.required:
        return f"{parameter.opts[0]} {parameter.metavar}"
    return f"[{parameter.opts[0]}]"


def _commands(group: typer.Typer, root: Any) -> Iterator[str]:
    for registered in group.registered_commands:
        command = root.commands[registered.name]
        usage = " ".join(map(_synopsis, command.params))
        yield f"- **{command.name}**" + (f" `{usage}`" if usage else "") + f": {command.help}"


def _settings(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if field.description:
            has_default = not field.is_required() and field.default not in (None, "", ())
            setting = f"{name}={field.default}" if has_default else name
            yield f"- `{setting}`: {field.description}"


def reference() -> str:
    """Returns the whole page as Markdown."""
    root = typer.main.get_command(app)
    linear_settings = list(_settings(LinearRecipe))
    blocks = [_INTRODUCTION]
    for title, group in COMMAND_GROUPS.items():
        blocks += [f"## {title}", "\n".join(_commands(group, root))]
    blocks += [
        "## Study settings",
        "Change these with `settings`. Each is shown with its default, if it has one.",
        "\n".join(_settings(Settings)),
        "## Model settings",
        "Give these to `--set`. The linear model has:",
        "\n".join(linear_settings),
        "A network has `target` too, and:",
        "\n".join(line for line in _settings(NetworkRecipe) if line not in linear_settings),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference.md").write_text(reference(), "utf-8")
