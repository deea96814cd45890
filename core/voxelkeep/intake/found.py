"""A session that was found in a folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some


@dataclass(frozen=True)
class FoundSession:
    """A session's files, of which none has been opened yet."""

    subject: str
    number: int
    place: Path  # the session's folder, or its first file of betas if it has no folder to itself
    betas: tuple[Path, ...]
    trials: tuple[Path, ...]
    mask: tuple[Path, ...] = ()
    confounds: tuple[Path, ...] = ()
    bold: tuple[Path, ...] = ()  # only where there are no betas
    is_dated: bool = False  # Its number is then only its place among those that were found.
    still_arriving: bool = False
    unplaced: tuple[Path, ...] = ()  # files of voxels that are of no known use

    @property
    def is_complete(self) -> bool:
        """Whether it has both data and a table."""
        return bool((self.betas or self.bold) and self.trials)

    def refuse_unplaced(self) -> None:
        """Refuses a subject's first session that has no mask, beside a file that may be it."""
        if self.unplaced and not self.mask:
            raise InputError(
                f"{some(path.name for path in self.unplaced)} may be the mask of {self.subject}. If so, put “mask” in "
                "its name. If not, move it away, and every voxel is used."
            )

    def files(self) -> dict[str, Any]:
        """Gives the subject, the number and the files, as `Handover` takes them."""
        names = ("subject", "number", "betas", "bold", "trials", "mask", "confounds")
        return {name: getattr(self, name) for name in names}
