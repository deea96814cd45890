"""Files that the user asks for. What was there stays until its replacement is whole, and for good if it is not ours."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.store.drafts import drafting, new_draft_path
from voxelkeep.store.files import rename_over, sync_file, sync_folder
from voxelkeep.store.ownership import is_own_output


def require_suffix(path: Path, *suffixes: str) -> None:
    """Refuses a folder, or a file whose name ends in none of the suffixes."""
    if not path.name.casefold().endswith(suffixes) or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")


def require_folder(path: Path) -> None:
    """Refuses a folder that cannot be written in, or made. Call it before long work whose results go there."""
    absolute = path.absolute()
    nearest = next(place for place in (absolute, *absolute.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Nothing can be written in {path}. Choose another folder.")


def require_replaceable(path: Path, by: Path | None = None) -> None:
    """Refuses to write over a file, unless Voxelkeep wrote it, it is empty, or it is the same as the file `by`."""
    if not os.path.lexists(path) or is_own_output(path):
        return
    if path.is_file() and (path.stat().st_size == 0 or (by and filecmp.cmp(path, by, shallow=False))):
        return
    raise InputError(
        f"{path} is there already, and is not a file as Voxelkeep wrote it, so it was left alone. Choose another "
        "name or folder, or move that file away."
    )


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turns the system's refusal to write at `place` into an `InputError`."""
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{place} cannot be written: {error.strerror}.") from error


def move_into_place(draft: Path, path: Path) -> None:
    """Gives a finished file its name, in a way that survives a power cut. It replaces whatever is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sync_file(draft)
    try:
        rename_over(draft, path)
    except PermissionError as error:
        raise InputError(f"{path} cannot be replaced. If another program has it open, close it there.") from error
    sync_folder(path.parent)


@contextmanager
def output_files(folder: Path) -> Iterator[Path]:
    """Gives a draft to write in. Its files then go to `folder`, unless any would replace a file of someone else's."""
    with writing_to(folder), drafting(new_draft_path(folder)) as draft:
        yield draft
        names = [path.relative_to(draft) for path in draft.rglob("*") if path.is_file()]
        for name in names:
            require_folder((folder / name).parent)
            require_replaceable(folder / name, by=draft / name)
        # Reports come last, so that whoever waits for one finds its tables there.
        for name in sorted(names, key=lambda name: (name.suffix != ".csv", name)):
            move_into_place(draft / name, folder / name)


@contextmanager
def output_file(path: Path, *suffixes: str) -> Iterator[Path]:
    """Gives a path at which to write one file. That then goes to `path`, unless someone else's file is there."""
    require_suffix(path, *suffixes)
    with output_files(path.parent) as draft:
        yield draft / path.name


@contextmanager
def overwritten_file(path: Path, *suffixes: str) -> Iterator[Path]:
    """Gives a path at which to write one file. That then replaces the file at `path`, whoever wrote it.

    This is for formats that do not show who wrote them. For the others, use `output_file`.
    """
    require_suffix(path, *suffixes)
    with writing_to(path), drafting(new_draft_path(path.parent)) as draft:
        yield draft / path.name
        move_into_place(draft / path.name, path)
