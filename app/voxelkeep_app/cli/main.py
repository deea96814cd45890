"""The `voxelkeep` command. Exit 0 on success, 2 for input that is refused, 3 if a session waits for a person."""

import gc
import io
import sys
from collections.abc import Sequence

import typer

from voxelkeep.errors import InputError, explain_failure
from voxelkeep_app.cli import comparing, computer, galleries, jobs, models, results, sessions, studies, upkeep

_MANY_VALUES = ("--betas", "--trials", "--mask", "--confounds", "--method", "--class")

app = typer.Typer(
    help="Keeps each participant's brain-to-image model up to date. `voxelkeep [STUDY]` opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (studies, sessions, models, results, comparing, galleries, jobs, upkeep, computer):
    app.registered_commands += group.app.registered_commands


def _one_value_an_option(arguments: Sequence[str]) -> list[str]:
    """`--betas a b` becomes `--betas a --betas b`, so that a shell's wildcards work."""
    spread: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-"):
            option = name if (name := argument.partition("=")[0]) in _MANY_VALUES else None
        elif option and spread[-1] != option:
            spread.append(option)
        spread.append(argument)
    return spread


def run(arguments: Sequence[str]) -> int:
    commands = {command.name for command in app.registered_commands}
    if not arguments or (len(arguments) == 1 and arguments[0] not in commands and not arguments[0].startswith("-")):
        arguments = ["open", *arguments]
    try:
        app(_one_value_an_option(arguments), prog_name="voxelkeep")
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        print(f"voxelkeep: {explain_failure(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def main() -> None:
    gc.set_threshold(100_000)  # Loading libraries makes many objects and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    code = run(sys.argv[1:])
    gc.freeze()  # Python would otherwise go through them all once more as it exits.
    sys.exit(code)
