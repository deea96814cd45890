"""Checks and converts all that enters `Study`, in one place, by the annotations of its methods."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from pkgutil import resolve_name
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, create_model

from voxelkeep.errors import InputError
from voxelkeep.fields import validated

_Class = TypeVar("_Class", bound=type)
# Options that choose some of a kind. Left out, they mean all of it, or the usual ones.
_SELECTIONS = ("labels", "tasks", "subjects", "methods", "trials")


def instance_of(class_name: str) -> Any:
    """Gives the type of a class that is slow to import, from its name as `module:Class`."""

    def check(value: object) -> object:
        if not isinstance(value, resolve_name(class_name)):
            raise ValueError(f"expected {class_name.partition(':')[2]}, and got {type(value).__name__}")
        return value

    return Annotated[Any, AfterValidator(check)]


def _plain(value: Any) -> Any:
    """Turns NumPy's and pandas' values into Python's own, and generators, ranges and sets into lists."""
    if isinstance(value, str):
        try:
            return value.encode().decode()
        except UnicodeEncodeError:
            raise InputError(f"{value!a} has a character that is not valid Unicode.") from None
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
            raise InputError(f"`{name}` is empty, so it chooses nothing. Name some, or leave it out.")
    return {name: value for name, value in options.items() if value is not None or name not in _SELECTIONS}


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method as pydantic's `validate_call` does, but builds the check at its first call.

    Building them all at import, with their return types, would load NumPy before a study can open.
    """
    signature = inspect.signature(method)
    named = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.annotation is not parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
    }

    @cache
    def model() -> type[BaseModel]:
        fields: dict[str, Any] = {name: (parameter.annotation, None) for name, parameter in named.items()}
        config = ConfigDict(coerce_numbers_to_str=True)
        return create_model(method.__name__, __module__=method.__module__, __config__=config, **fields)

    @wraps(method)
    def checked_method(*arguments: Any, **keywords: Any) -> Any:
        try:
            call = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise InputError(f"{method.__name__}: {error}.") from None
        if given := {name: _plain(value) for name, value in call.arguments.items() if name in named}:
            converted = validated(model(), **given)
            call.arguments.update({name: getattr(converted, name) for name in given})
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                values = _plain(call.arguments.get(name, {}))
                call.arguments[name] = _checked_options(values) if name == "options" else values
        return method(*call.args, **call.kwargs)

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
