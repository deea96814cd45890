"""Errors, each with a code, a message for the person at the screen, and its possible fixes as data."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_TORCH_ALLOCATORS = ("DefaultCPUAllocator", "MPS backend out of memory")
_GPU_IS_FULL = ("MPS backend out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
# A fix with one of these names is a method of `Study`. Any other fix is an option.
_ACTIONS = ("create", "doctor", "fix", "prune", "restore", "save_weights", "set_mask", "set_test_images", "verify")
_FIELDS_OF_COLUMNS = ("image", "onset", "trigger", "ids_from", "keep", "drop")


@dataclass(frozen=True)
class Fix:
    """An option or a method of `Study` that may solve a problem, by its name in Python. Each client words it."""

    name: str
    value: bool | int | float | str | None = None  # None if the user has to choose it
    column: str | None = None  # for `keep` and `drop`: the column in which rows have the value

    @property
    def is_action(self) -> bool:
        return self.name in _ACTIONS


def _as_argument(fix: Fix) -> str:
    if fix.name not in _FIELDS_OF_COLUMNS:
        return fix.name if fix.value is None else f"{fix.name}={fix.value!r}"
    value = fix.value if fix.column is None else {fix.column: [fix.value]}
    return f"columns=Columns({fix.name}={'...' if value is None else repr(value)})"


def for_python(message: str, fixes: Sequence[Fix]) -> str:
    """Follows a message with its fixes, as Python's arguments and methods."""
    sentences = [message]
    if arguments := [_as_argument(fix) for fix in fixes if not fix.is_action]:
        sentences.append(f"Pass {' or '.join(arguments)}.")
    if methods := [f"Study.{fix.name}" for fix in fixes if fix.is_action]:
        sentences.append(f"See {' and '.join(methods)}.")
    return " ".join(sentences)


class VoxelkeepError(Exception):
    """Something failed. `code` names the kind of problem, and `message` says what to do about it.

    The message suits every client, so it names no flag, command or menu. Those follow from `fixes`.
    """

    def __init__(self, code: str, message: str, *fixes: Fix) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.fixes = fixes

    def __str__(self) -> str:
        return for_python(self.message, self.fixes)

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call the constructor with `args`, which is not what the constructors take.
        return type(self).__new__, (type(self), *self.args), vars(self)


class InputError(VoxelkeepError):
    """The input was refused, and the study is as it was."""


class WouldOverwrite(InputError):
    """Nothing was written, because the files at `paths` would have been lost. `overwrite=True` replaces them."""

    def __init__(self, paths: Sequence[Path], why: str) -> None:
        others = ""
        if len(paths) == 2:
            others = f" The same applies to {paths[1]}."
        elif len(paths) > 2:
            others = f" The same applies to {len(paths) - 1} more files."
        self.paths = list(paths)
        self.problem = f"{paths[0]} already exists and {why}, so it was not overwritten.{others}"
        message = f"{self.problem} Choose another name, or replace it."
        super().__init__("would_overwrite", message, Fix("overwrite", True))


class NotFitted(VoxelkeepError, ValueError, AttributeError):
    """An estimator was used before it was fitted. It has the same bases as scikit-learn's error for that."""

    def __init__(self, message: str) -> None:
        super().__init__("not_fitted", message)


class DoesNotFit(VoxelkeepError):
    """A run was found to need more memory than its device has, before it began."""

    def __init__(self, message: str) -> None:
        super().__init__("model_too_large", message)


class Cancelled(VoxelkeepError):
    """The user stopped the work."""

    def __init__(self) -> None:
        super().__init__("cancelled", "Cancelled. Finished steps are kept.")


class JobFailed(VoxelkeepError):
    """A job ended in an error, whose code and fixes this has. The job's log is attached as a note."""

    def __init__(self, code: str, message: str, *fixes: Fix, log: str) -> None:
        super().__init__(code, message, *fixes)
        self.add_note(log)


class DamagedStudy(VoxelkeepError):
    """A file of the study is not as it was written."""

    code = "damaged_study"
    advice = "Verify the study to rebuild damaged files where possible, or restore a backup."
    fixes: tuple[Fix, ...] = (Fix("verify"), Fix("restore"))

    def __init__(self, problem: str) -> None:
        super().__init__(self.code, f"{problem} {self.advice}", *self.fixes)
        self.problem = problem


class DamagedDatabase(DamagedStudy):
    """The study's database failed its check."""

    code = "damaged_database"
    advice = (
        "Voxelkeep will not write to the database again. Keep this folder, which has the files of any sessions "
        "imported since your last backup. Restore your latest backup into a new folder."
    )
    fixes = (Fix("restore"),)


def _is_out_of_memory(error: Exception) -> bool:
    """Says whether memory ran out. torch has a type for that on CUDA, and elsewhere only its allocators' names."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return type(error) is RuntimeError and any(name in str(error) for name in _TORCH_ALLOCATORS)


def is_short_of_gpu_memory(error: Exception) -> bool:
    """Says whether work failed for lack of a GPU's memory. CUDA's libraries report that only in words."""
    if type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _GPU_IS_FULL)


def explain_failure(error: Exception) -> VoxelkeepError:
    """Gives any failure a code, and a message that says what to do. One of our own errors is returned as it is."""
    if isinstance(error, VoxelkeepError):
        return error
    number = getattr(error, "errno", None)
    database_error = getattr(getattr(error, "orig", error), "sqlite_errorname", "")  # SQLAlchemy wraps SQLite's.
    if number in (errno.ENOSPC, errno.EDQUOT) or database_error == "SQLITE_FULL":
        return VoxelkeepError("disk_full", "The disk is full. Free some space, and try again. Nothing was lost.")
    if database_error.startswith("SQLITE_BUSY"):
        message = (
            "Another program has kept the study locked for several minutes. Close that program, and try again. "
            "Nothing was lost."
        )
        return VoxelkeepError("study_locked", message)
    if _is_out_of_memory(error):
        message = "Memory ran out. Close other programs or use a smaller mask, and try again. Nothing was lost."
        return VoxelkeepError("out_of_memory", message)
    if number in (errno.EMFILE, errno.ENFILE):
        message = "This computer's limit on open files (ulimit) was reached. Close other programs, or raise the limit."
        return VoxelkeepError("system_limit", message)
    if isinstance(error, PermissionError) or number == errno.EROFS or database_error.startswith("SQLITE_READONLY"):
        message = (
            f"You do not have permission to write there. Ask the owner for permission, or work on a copy. ({error})"
        )
        return VoxelkeepError("permission_denied", message)
    return VoxelkeepError("unexpected", f"Something unexpected went wrong: {type(error).__name__}: {error}")
