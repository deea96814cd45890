"""The `voxelkeep` command. It exits with 0 on success, 2 for refused input, and 3 if a session needs review."""

import gc
import glob
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from voxelkeep.errors import InputError, explain_failure
from voxelkeep_app.cli import analyses, decisions, galleries, maintenance, models, results, sessions, studies
from voxelkeep_app.cli.terminal import with_fixes

_OPTIONS_WITH_FILES = ("--betas", "--bold", "--trials", "--mask", "--confounds")
_OPTIONS_WITH_MANY_VALUES = (*_OPTIONS_WITH_FILES, "--method", "--class")

COMMAND_GROUPS = {
    "Studies": studies.app,
    "Importing": sessions.app,
    "Decisions": decisions.app,
    "Models": models.app,
    "Results": results.app,
    "Analyses": analyses.app,
    "Galleries": galleries.app,
    "Maintenance": maintenance.app,
}

app = typer.Typer(
    help="Keeps each subject's brain-to-image model up to date. `voxelkeep [STUDY]` opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in COMMAND_GROUPS.values():
    app.registered_commands += group.registered_commands


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"voxelkeep {version('voxelkeep')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Print the release.", callback=_print_version)] = False,
) -> None:
    """Declares the options that stand in place of a command."""


def _matching_files(pattern: str) -> list[str]:
    """Expands wildcards, which the shells of Windows leave to the program. Any other text is returned as it is."""
    if Path(pattern).exists() or not any(wildcard in pattern for wildcard in "*?"):
        return [pattern]
    return sorted(glob.glob(pattern.replace("[", "[[]"))) or [pattern]  # noqa: PTH207 (it may be absolute)


def _repeat_options(arguments: Sequence[str]) -> list[str]:
    """Rewrites `--betas a b` as `--betas a --betas b`, so that wildcards work."""
    rewritten: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-"):
            name = argument.partition("=")[0]
            option = name if name in _OPTIONS_WITH_MANY_VALUES else None
            rewritten.append(argument)
            continue
        for value in _matching_files(argument) if option in _OPTIONS_WITH_FILES else [argument]:
            if option and rewritten[-1] != option:
                rewritten.append(option)
            rewritten.append(value)
    return rewritten


def _implies_open(arguments: Sequence[str]) -> bool:
    """Checks for the short form `voxelkeep [STUDY]`, which leaves out the word `open`."""
    if not arguments:
        return True
    commands = {command.name for command in app.registered_commands}
    return len(arguments) == 1 and arguments[0] not in commands and not arguments[0].startswith("-")


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit code. A failure is explained on stderr."""
    if _implies_open(arguments):
        arguments = ["open", *arguments]
    try:
        app(_repeat_options(arguments), prog_name="voxelkeep")
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        failure = explain_failure(error)
        print(f"voxelkeep: {with_fixes(failure.message, failure.fixes)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def main() -> None:
    gc.set_threshold(100_000)  # Importing libraries creates many objects, but no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot encode must not raise an error.
        sys.stdout.reconfigure(errors="backslashreplace")
    code = run(sys.argv[1:])
    gc.freeze()  # Otherwise Python scans all those objects once more as it exits.
    sys.exit(code)
