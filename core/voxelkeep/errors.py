"""Errors whose message is written for the person at the screen."""

import errno


class VoxelkeepError(Exception):
    """Something failed, and the message says what to do about it."""


class InputError(VoxelkeepError):
    """The input was refused, and the study is as it was."""


class Cancelled(VoxelkeepError):
    """The user stopped the work."""

    def __init__(self) -> None:
        super().__init__("Cancelled. Finished steps are kept.")


class JobFailed(VoxelkeepError):
    """A job ended in an error. Its log is attached as a note."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.add_note(log)


class DamagedStudy(VoxelkeepError):
    """A file of the study is not as it was written."""

    cure = "Run `voxelkeep verify`, which rebuilds what it can, or restore a backup."

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} {self.cure}")
        self.problem = problem


class DamagedDatabase(DamagedStudy):
    """The study's database failed its check."""

    cure = (
        "Nothing more is written to it. Restore your latest backup into a new folder (File, Restore a backup, or "
        "`voxelkeep restore`), and keep this folder: it has the files of any later sessions."
    )


def explain_failure(error: Exception) -> str:
    """Words what happened and what to do, also for failures that come from the system."""
    if isinstance(error, VoxelkeepError):
        return str(error)
    text = str(error).casefold()
    code = getattr(error, "errno", None)
    if code in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in text:
        return "The disk is full. Free some space, and try again. Nothing was lost."
    if "database is locked" in text:
        return "Another program has kept the study locked for minutes. Close it, and try again. Nothing was lost."
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return "Memory ran out. Close other programs or use a smaller mask, and try again. Nothing was lost."
    if isinstance(error, PermissionError) or code == errno.EROFS or "readonly database" in text:
        return f"You may not write there. Ask its owner for permission, or work on a copy. ({error})"
    return f"Something unexpected went wrong: {type(error).__name__}: {error}"
