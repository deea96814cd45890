"""Small files at the top of a study that say what is under way, so that the next command can finish it after a kill.

They are not rows, since they must also work on a full disk, on a cluster's node, and beside a damaged database.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from voxelkeep.store.digests import DIGEST

# unrecorded: the file that it is about goes, unless the database names it
# pruning, removal: that command has begun
# draft: a backup is being written, in the folder that the marker names
# damaged: the database failed its check
Kind = Literal["unrecorded", "pruning", "removal", "draft", "damaged"]

_PREFIX = ".voxelkeep-"
# A file that only begins like a marker, such as a copy of one, is not a marker.
_ABOUT: dict[Kind, str] = {
    "unrecorded": rf"[\w/]+\.{DIGEST}\.[a-z5]+",
    "pruning": r"\d+-\d+",
    "removal": r"[0-9a-f]{8}",
    "draft": r"voxelkeep-unfinished-[0-9a-f-]+",
    "damaged": "",
}


def marker_name(kind: Kind, about: str = "") -> str:
    """Gives a marker's file name. What it is about may be a path, and so is quoted."""
    return f"{_PREFIX}{kind}-{quote(about, safe='')}"


@dataclass(frozen=True)
class Markers:
    """The markers of the study at `root`."""

    root: Path

    def path(self, kind: Kind, about: str = "") -> Path:
        return self.root / marker_name(kind, about)

    def put(self, kind: Kind, about: str = "") -> None:
        """Makes an empty marker, which needs no room on the disk."""
        path = self.path(kind, about)
        if not os.path.lexists(path):
            path.touch()

    def drop(self, kind: Kind, about: str = "") -> None:
        self.path(kind, about).unlink(missing_ok=True)

    def found(self, kind: Kind) -> list[str]:
        """Lists what the markers of one kind are about."""
        start = marker_name(kind)
        candidates = (unquote(path.name.removeprefix(start)) for path in self.root.glob(f"{start}*"))
        return sorted(about for about in candidates if re.fullmatch(_ABOUT[kind], about))
