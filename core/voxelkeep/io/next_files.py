"""Finds a subject's next session from the paths of the last one. It goes by names, and never changes the subject."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voxelkeep.text import SESSION_LABEL, bare_id, natural_key

_SESSION_WORD = re.compile(r"(?<![a-z])(ses|sess|session|day|visit|scan)[-_ ]?$", re.IGNORECASE)
_OTHER_WORD = re.compile(r"(?<![a-z])(run|block|part|sub|subj|subject|participant|s|p|v|t)[-_ ]?$", re.IGNORECASE)
# What differs between sessions without saying which one it is: a run's number, and a date with its time.
_VARYING = r"(?:(?<=run)|(?<=run[-_ ]))\d+|\d{4}[-_]?(?:\d\d|[A-Z][a-z]{2})[-_]?\d\d(?:[-_Th.]\d+)*"


class Renaming(NamedTuple):
    """How the paths of one session become those of the next."""

    number: int  # of the last session
    subject: str
    label: tuple[str, str] | None  # the last label and the next, where the paths have ses-<label>
    bare_parts: int  # In this many of a path's last parts, a number counts without a word such as "session" before it.

    def of(self, path: Path) -> Path:
        if self.label:
            last, following = self.label
            renamed = SESSION_LABEL.sub(lambda match: f"ses-{following}" if match[1] == last else match[0], str(path))
            return Path(renamed)
        kept = max(0, len(path.parts) - self.bare_parts) if self.bare_parts else 0
        return Path(*path.parts[:kept], *(re.sub(r"\d+", self._count_on, part) for part in path.parts[kept:]))

    def _count_on(self, digits: re.Match[str]) -> str:
        before = digits.string[: digits.start()]
        if _SESSION_WORD.search(before):
            is_session = True
        else:
            is_in_id = bare_id(self.subject) in (bare_id(before + digits[0]), bare_id(digits.string))
            is_session = self.bare_parts > 0 and not (is_in_id or _OTHER_WORD.search(before))
        if is_session and int(digits[0]) == self.number:
            return str(self.number + 1).zfill(len(digits[0]))
        return digits[0]


def _next_label(path: Path) -> tuple[str, str] | None:
    """Finds the label that follows this path's, among the neighbours of the first folder or file that has it."""
    place = next(each for each in (*reversed(path.parents), path) if SESSION_LABEL.search(each.name))
    start, last, _ = SESSION_LABEL.split(place.name, maxsplit=1)
    neighbours = (SESSION_LABEL.split(each.name, maxsplit=1) for each in place.parent.glob("*"))
    labels = {parts[1] for parts in neighbours if len(parts) > 1 and parts[0] == start}
    later = [label for label in labels if natural_key(label) > natural_key(last)]
    return (last, min(later, key=natural_key)) if later else None


def find_renaming(files: Sequence[Path], subject: str, number: int) -> Renaming | None:
    """Works out, from the data of session `number`, how the next session's are named, if their paths tell."""
    data = files[0]
    if SESSION_LABEL.search(str(data)):
        label = _next_label(data)
        return Renaming(number, subject, label, bare_parts=0) if label else None
    by_word, with_folder, by_name = (Renaming(number, subject, None, bare_parts) for bare_parts in (0, 2, 1))
    if by_word.of(data) != data:
        return by_word
    # A folder such as study1 may have the session's number by chance. Among several files, a name's number is a run's.
    if len(files) == 1 and by_name.of(data) != data and not with_folder.of(data).exists():
        return by_name
    return with_folder if with_folder.of(data) != data else None


def _name_pattern(name: str, others: Sequence[str]) -> str:
    """Matches a file's name with any run or date, and with any number in which it differs from the `others`."""
    parts = re.split(rf"({_VARYING}|\d+)", name)
    alike = [own for other in others if (own := re.split(rf"({_VARYING}|\d+)", other))[::2] == parts[::2]]
    pattern = ""
    for index, part in enumerate(parts):
        is_varying = re.compile(_VARYING).fullmatch(name, len("".join(parts[:index])), len("".join(parts[: index + 1])))
        differs = any(own[index] != part for own in alike)
        pattern += rf"(?:{_VARYING}|\d+)" if is_varying or differs else re.escape(part)
    return pattern


def next_files(paths: Sequence[Path], renaming: Renaming) -> list[Path]:
    """Lists the existing files that are named like `paths` in the next session, which may have other runs.

    A path that the renaming leaves as it is belongs to no one session, and is left out.
    """
    if renaming.bare_parts > 1 and len(paths) == 1 and not renaming.of(paths[0]).parent.exists():
        renaming = renaming._replace(bare_parts=1)  # Its folder has the session's number by chance.
    expected = [renamed for path in paths if (renamed := renaming.of(path)) != path]
    found = {path for path in expected if path.is_dir()}
    for folder in {path.parent for path in expected}:
        names = [path.name for path in expected if path.parent == folder]
        pattern = re.compile("|".join({_name_pattern(name, (names[0], names[-1])) for name in names}))
        found.update(path for path in folder.glob("*") if pattern.fullmatch(path.name))
    return sorted(found, key=natural_key)
