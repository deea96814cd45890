"""What every reader of a lab's files shares: limits, order, and how a failure is worded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from voxelkeep.errors import InputError, VoxelkeepError

MOST_VOXELS = 500_000
MOST_TRIALS = 100_000
MOST_BETAS = 1_000_000_000
MOST_GRID_POINTS = 512**3
MOST_BYTES_UNSTREAMED = 8_000_000_000
MOST_TABLE_BYTES = 100_000_000

Hemisphere = Literal["left", "right"]


def refuse_above(limit: int, size: int, path: Path, what: str) -> None:
    """Refuses a file that has more than `limit` of `what`, such as bytes or trials."""
    if size > limit:
        raise InputError(f"{path.name} has {size:,} {what}; the limit is {limit:,}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read a file into an `InputError` that names it.

    Format libraries fail in many ways on a damaged file. All mean the same to the operator.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        yield
    except (VoxelkeepError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"You do not have permission to read {path}.") from error
    except Exception as error:
        raise InputError(
            f"{path.name} could not be read to its end: it is cut short, damaged, or still being copied "
            f"({error or type(error).__name__})."
        ) from error


def natural_key(path: Path | str) -> list[tuple[str, int]]:
    """Gives a sort key that ignores case and compares digits as numbers, so that run 2 comes before run 10."""
    pieces = re.findall(r"(\D*)(\d*)", str(path).casefold())
    return [(text, int(digits or -1)) for text, digits in pieces]


def _letters_and_digits(path: Path) -> str:
    return re.sub(r"[\W_]", "", str(path).casefold())


def _is_in_shell_order(paths: list[Path]) -> bool:
    # Shells sort by code point, or in most locales without regard to case and punctuation.
    return paths == sorted(paths, key=str) or paths == sorted(paths, key=_letters_and_digits)


def in_run_order(paths: Sequence[Path]) -> list[Path]:
    """Keeps the order given, unless it is a shell's alphabetical one, which puts run 10 before run 2."""
    given = list(paths)
    names_without_numbers = {re.sub(r"\d+", "", str(path)) for path in given}
    if len(names_without_numbers) <= 2 and _is_in_shell_order(given):
        return sorted(given, key=natural_key)
    return given


def hemisphere(path: Path) -> Hemisphere | None:
    """Reads the hemisphere from a file's name, as in `lh.betas.mgh` or `sub-01_hemi-L_betas.gii`."""
    name = path.name.casefold()
    if re.search(r"(^|[._-])(lh|left|hemi-l)[._-]|\.l\.", name):
        return "left"
    if re.search(r"(^|[._-])(rh|right|hemi-r)[._-]|\.r\.", name):
        return "right"
    return None


def some(items: Iterable[object], most: int = 5) -> str:
    """Lists the first few items for a message, and counts the rest: "a, b and 3 more"."""
    texts = [str(item) for item in items]
    listed = ", ".join(texts[:most])
    if len(texts) > most:
        return f"{listed} and {len(texts) - most:,} more"
    return listed
