"""Fields that several requests share, and how a wrong one is refused."""

import os
from collections.abc import Collection, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from voxelkeep.errors import InputError

_Item = TypeVar("_Item")
_Model = TypeVar("_Model", bound=BaseModel)


def explain(error: ValidationError) -> str:
    """Words each of pydantic's complaints as a sentence that names its field."""
    sentences = []
    for problem in error.errors():
        names = [part for part in problem["loc"] if isinstance(part, str) and part.isidentifier()]
        field = f"{names[-1]}: " if names else ""
        sentences.append(f"{field}{problem['msg']}.")
    return " ".join(dict.fromkeys(sentences))


def validated(model: type[_Model], /, **values: Any) -> _Model:
    """Makes a `model` of the values, or refuses them as `InputError`."""
    try:
        return model(**values)
    except ValidationError as error:
        raise InputError(explain(error)) from error


def check_name(name: str) -> str:
    """Trims the name of a subject, a model or a gallery, and refuses one that could not be part of a file's name."""
    name = name.strip()
    if not name.strip(".") or len(name) > 64 or not name.isprintable() or "/" in name or "\\" in name:
        raise InputError(f"{name!r} cannot be a name. Use 1 to 64 printable characters, without / or \\.")
    return name


def _as_path(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and (not value or "\0" in value):
        raise ValueError(f"{value!r} cannot be a path")
    return value


def _absolute(path: Path) -> Path:
    """Expands `~`, and makes the path absolute, since a job runs in another process and so in another folder."""
    try:
        path = path.expanduser().absolute()
        path.exists()
    except PermissionError:  # Whoever opens it says so.
        pass
    except (OSError, RuntimeError) as error:
        raise ValueError(f"this cannot be a path ({getattr(error, 'strerror', error)})") from error
    return path


def _as_several(values: Any) -> Any:
    if isinstance(values, str | int | float | os.PathLike):
        return [values]
    return () if values is None else values


def _as_text(value: Any) -> Any:
    """Refuses a number, so that one meant for the next argument is never taken for a reason."""
    if isinstance(value, int | float):
        raise ValueError("expected text, and got a number")
    return "" if value is None else value


def _not_a_boolean(value: Any) -> Any:
    """Refuses True and False, so that a mask over trials is never read as the numbers 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("expected a number, and got True or False")
    return value


Name = Annotated[str, AfterValidator(check_name)]
Text = Annotated[str, BeforeValidator(_as_text)]
Number = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_a_boolean)]
OnePath = Annotated[Path, BeforeValidator(_as_path), AfterValidator(_absolute)]
# One value stands for a list of one.
Several = Annotated[tuple[_Item, ...], BeforeValidator(_as_several)]
Paths = Several[OnePath]

if TYPE_CHECKING:  # What a caller may pass. Inside a method that checks its arguments, it has been converted.
    PathLike = Path | str
    PathsLike = PathLike | Sequence[PathLike] | None
    Numbers = Collection[int]
    Names = Collection[str]
    Day = date | str
else:
    PathLike = OnePath
    PathsLike = Paths
    Numbers = Several[Number]
    Names = Several[str]
    Day = date


def one_path(value: object, name: str = "path") -> Path:
    """Checks and converts a path that no annotation covers."""
    try:
        return TypeAdapter(OnePath).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name}: {explain(error)}") from error


def as_paths(paths: PathsLike) -> list[Path]:
    """Lists one path, several, or none."""
    return [Path(path) for path in _as_several(paths)]
