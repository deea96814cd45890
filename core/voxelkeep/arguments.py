"""Checks and converts all that enters `Study`: the types of its arguments, and the wrapper that applies them."""

import inspect
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import date
from functools import cache, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
)

from voxelkeep.errors import InputError

_Item = TypeVar("_Item")
_Model = TypeVar("_Model", bound=BaseModel)
_Class = TypeVar("_Class", bound=type)

# Options that choose some of a kind. Left out, they mean all of it, or the usual ones.
_SELECTIONS = ("labels", "tasks", "prefer", "subjects", "methods", "trials")
# Arguments that name files, and also take the arrays that those would hold.
_ARRAY_ARGUMENTS = ("betas", "mask", "embeddings")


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
        raise InputError("invalid_argument", explain(error)) from error


def check_name(name: str) -> str:
    """Trims the name of a subject, a model or a gallery, and refuses one that could not be part of a file's name."""
    name = name.strip()
    if not name.strip(".") or len(name) > 64 or not name.isprintable() or "/" in name or "\\" in name:
        raise InputError(
            "invalid_name", f"{name!r} is not a valid name. Use 1 to 64 printable characters, without / or \\."
        )
    return name


def _as_path(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and (not value or "\0" in value):
        raise ValueError(f"{value!r} is not a valid path")
    return value


def _absolute(path: Path) -> Path:
    """Expands `~`, and makes the path absolute, since a job runs in another process and so in another folder."""
    try:
        path = path.expanduser().absolute()
        path.exists()
    except PermissionError:  # Whoever opens it says so.
        pass
    except (OSError, RuntimeError) as error:
        raise ValueError(f"this is not a valid path ({getattr(error, 'strerror', error)})") from error
    return path


def _as_several(values: Any) -> Any:
    if isinstance(values, str | int | float | os.PathLike):
        return [values]
    return () if values is None else values


def _as_text(value: Any) -> Any:
    """Refuses a number, so that one meant for the next argument is never taken for a reason."""
    if isinstance(value, int | float):
        raise ValueError("expected text, but got a number")
    return "" if value is None else value


def _not_a_boolean(value: Any) -> Any:
    """Refuses True and False, so that a mask over trials is never read as the numbers 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("expected a number, but got True or False")
    return value


Name = Annotated[str, AfterValidator(check_name)]
Text = Annotated[str, BeforeValidator(_as_text)]
Number = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_a_boolean)]
OnePath = Annotated[Path, BeforeValidator(_as_path), AfterValidator(_absolute)]
# One value stands for a list of one.
Several = Annotated[tuple[_Item, ...], BeforeValidator(_as_several)]
Paths = Several[OnePath]

if TYPE_CHECKING:  # What a caller may pass. Inside a method that checks its arguments, it has been converted.
    from numpy.typing import ArrayLike
    from pandas import DataFrame

    PathLike = Path | str
    PathsLike = PathLike | Sequence[PathLike] | None
    OneArrayLike = PathLike | ArrayLike
    ArraysLike = PathsLike | ArrayLike
    TablesLike = PathsLike | DataFrame | Mapping[str, ArrayLike]
    Numbers = Collection[int]
    Names = Collection[str]
    Day = date | str
else:
    PathLike = OneArrayLike = OnePath
    PathsLike = ArraysLike = TablesLike = Paths
    Numbers = Several[Number]
    Names = Several[str]
    Day = date


def one_path(value: object, name: str = "path") -> Path:
    """Checks and converts a path that no annotation covers."""
    try:
        return TypeAdapter(OnePath).validate_python(value)
    except ValidationError as error:
        raise InputError("invalid_argument", f"{name}: {explain(error)}") from error


def as_paths(paths: ArraysLike) -> list[Path]:
    """Lists one path, several, or none. Inside a method that checks its arguments, arrays have become files."""
    return [Path(path) for path in _as_several(paths)]


def _plain(value: Any) -> Any:
    """Turns NumPy's and pandas' values into Python's own, and generators, ranges and sets into lists."""
    if isinstance(value, str):
        try:
            return value.encode().decode()
        except UnicodeEncodeError:
            raise InputError("invalid_unicode", f"{value!a} has a character that is not valid Unicode.") from None
    if isinstance(value, float) and value.is_integer():  # A row of a table with floats in it gives its id as one.
        return int(value)
    if type(value).__name__ == "datetime64":  # With nanoseconds, `tolist` would give a number.
        return value.astype("datetime64[us]").tolist()
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    is_record = isinstance(value, BaseModel | bytes) or hasattr(value, "_fields")
    if isinstance(value, Iterable) and not is_record:
        return [_plain(item) for item in value]
    return value


def _checked_options(options: dict[str, Any]) -> dict[str, Any]:
    """Refuses an empty selection, which would otherwise mean everything. None is the same as leaving it out."""
    for name in _SELECTIONS:
        if options.get(name) == []:
            raise InputError(
                "empty_selection",
                f"`{name}` is empty, so it selects nothing. Give at least one value, or leave the argument out.",
            )
    return {name: value for name, value in options.items() if value is not None or name not in _SELECTIONS}


def _is_numeric_array(value: Any) -> bool:
    if not hasattr(value, "__array__") or not getattr(value, "ndim", 0):
        return False
    return value.__array__().dtype.kind in "biuf"


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def _save(value: Any, stem: Path) -> Path:
    """Writes an array as .npy, or a table as .csv, and returns the file."""
    import numpy as np  # Opening a study loads neither library.

    if not stem.name.endswith("trials"):
        np.save(stem.with_suffix(".npy"), np.asarray(value))
        return stem.with_suffix(".npy")

    import pandas as pd

    try:
        pd.DataFrame(value).to_csv(stem.with_suffix(".csv"), index=False)
    except (TypeError, ValueError) as error:
        raise InputError("invalid_argument", f"trials must be a table with a row for each trial ({error}).") from None
    return stem.with_suffix(".csv")


def _as_files(name: str, value: Any, method: str, cleanup: ExitStack) -> Any:
    """Puts arrays and tables, one or one for each run, into temporary files, so that the usual readers check them."""
    is_in_memory = _is_table if name == "trials" else _is_numeric_array
    runs = value if isinstance(value, list | tuple) else [value]
    if name not in (*_ARRAY_ARGUMENTS, "trials") or not runs or not all(map(is_in_memory, runs)):
        return value
    if method.startswith("start_"):
        raise InputError(
            "invalid_argument",
            f"{name}: give files instead of data in memory, since the job may still be running after this program "
            "ends.",
        )
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "arrays")
    folder.mkdir()
    if len(runs) == 1:
        return _save(runs[0], folder / name)
    return [_save(run, folder / f"run-{number}_{name}") for number, run in enumerate(runs, 1)]


def _with_named_options(method: Callable[..., Any]) -> inspect.Signature:
    """Spells a method's `**options: Unpack[...]` out as keyword parameters, for `help` and a notebook's completion."""
    signature = inspect.signature(method)
    *parameters, last = signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return signature
    # The other annotations stay unresolved, since they would import what the method uses.
    hints = get_type_hints(SimpleNamespace(__annotations__={last.name: last.annotation}), method.__globals__)
    (options,) = get_args(hints[last.name])
    for name, annotation in options.__annotations__.items():
        parameters.append(inspect.Parameter(name, last.KEYWORD_ONLY, default=..., annotation=annotation))
    return signature.replace(parameters=parameters)


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method as pydantic's `validate_call` does, but builds the check at its first call.

    Building them all at import, with their return types, would load NumPy before a study can open.
    """
    signature = _with_named_options(method)
    own = inspect.signature(method).parameters
    annotated = {
        name: parameter.annotation
        for name, parameter in own.items()
        if parameter.annotation is not parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
    }

    @cache
    def model() -> type[BaseModel]:
        fields: dict[str, Any] = {name: (annotation, None) for name, annotation in annotated.items()}
        config = ConfigDict(coerce_numbers_to_str=True)
        return create_model(method.__name__, __module__=method.__module__, __config__=config, **fields)

    @wraps(method)
    def checked_method(*arguments: Any, **keywords: Any) -> Any:
        try:
            call = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise InputError("invalid_argument", f"{method.__name__}: {error}.") from None
        with ExitStack() as cleanup:
            given = {
                name: _plain(_as_files(name, call.pop(name), method.__name__, cleanup))
                for name in list(call)
                if name not in ("self", "cls")
            }
            # Options are checked by the request that they fill.
            options = {name: given.pop(name) for name in list(given) if name not in annotated}
            if "options" in own:
                options = _checked_options(options)
            if given:
                converted = validated(model(), **given)
                given = {name: getattr(converted, name) for name in given}
            return method(**call, **given, **options)

    checked_method.__signature__ = signature  # type: ignore[attr-defined]
    return checked_method


def checks_arguments(cls: _Class) -> _Class:
    """Makes each public method of a class convert its arguments to their annotated types, or raise `InputError`."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_"):
            continue
        if isinstance(member, staticmethod | classmethod):
            setattr(cls, name, type(member)(_checking(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, _checking(member))
    return cls
