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
    if size > limit:
        raise InputError(f"{path.name} has {size:,} {what}; the limit is {limit:,}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Format libraries fail in many ways on a damaged file. All mean the same to the operator."""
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
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path).casefold())]


def in_run_order(paths: Sequence[Path]) -> list[Path]:
    """The order given, unless it is a shell's alphabetical one, which puts run 10 before run 2."""
    alike = len({re.sub(r"\d+", "", str(path)) for path in paths}) <= 2
    # Shells sort by code point, or in most locales without regard to case and punctuation.
    shell_keys = (str, lambda path: re.sub(r"[\W_]", "", str(path).casefold()))
    if alike and any(list(paths) == sorted(paths, key=key) for key in shell_keys):
        return sorted(paths, key=natural_key)
    return list(paths)


def hemisphere(path: Path) -> Hemisphere | None:
    name = path.name.casefold()
    if re.search(r"(^|[._-])(lh|left|hemi-l)[._-]|\.l\.", name):
        return "left"
    return "right" if re.search(r"(^|[._-])(rh|right|hemi-r)[._-]|\.r\.", name) else None


def some(items: Iterable[object], most: int = 5) -> str:
    """A list for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
