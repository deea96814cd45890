"""Fields that several requests share, and how a wrong one is refused."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationError

from voxelkeep.errors import InputError


def explain(error: ValidationError) -> str:
    return " ".join(
        f"{problem['loc'][-1]}: {problem['msg']}." if problem["loc"] else f"{problem['msg']}."
        for problem in error.errors()
    )


def check_name(name: str) -> str:
    name = name.strip()
    if not name.strip(".") or len(name) > 64 or not name.isprintable() or "/" in name or "\\" in name:
        raise InputError(f"{name!r} cannot be a name. Use 1 to 64 printable characters, without / or \\.")
    return name


Name = Annotated[str, AfterValidator(check_name)]
# A job runs in another process, and so in another folder.
OnePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Paths = Annotated[
    tuple[OnePath, ...], BeforeValidator(lambda paths: [paths] if isinstance(paths, str | Path) else paths or ())
]
_Model = TypeVar("_Model", bound=BaseModel)


def validated(kind: type[_Model], **values: Any) -> _Model:
    try:
        return kind(**values)
    except ValidationError as error:
        raise InputError(explain(error)) from error
