"""Fields that several requests share, and how a wrong one is refused."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationError

from voxelkeep.errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)


def explain(error: ValidationError) -> str:
    """Words each of pydantic's complaints as a sentence that names its field."""
    sentences = []
    for problem in error.errors():
        field = f"{problem['loc'][-1]}: " if problem["loc"] else ""
        sentences.append(f"{field}{problem['msg']}.")
    return " ".join(sentences)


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


def _absolute(path: Path) -> Path:
    # A job runs in another process, and so in another folder.
    return path.expanduser().absolute()


def _as_several(paths: Any) -> Any:
    if isinstance(paths, str | Path):
        return [paths]
    return paths or ()


Name = Annotated[str, AfterValidator(check_name)]
OnePath = Annotated[Path, AfterValidator(_absolute)]
Paths = Annotated[tuple[OnePath, ...], BeforeValidator(_as_several)]
