"""Whose a file or folder is, going by `sub-ID` in its path. Ids are in lower case: no two differ only in case."""

import re


def owner_of(name: str) -> str | None:
    """Gives the subject of a file or folder that is called `sub-ID` or `sub-ID_ses-N`."""
    match = re.fullmatch(r"sub-(.+?)(_ses-.*)?", name, re.IGNORECASE)
    return match[1].strip().casefold() if match else None


def subjects_in(path: str) -> set[str]:
    """Gives the subjects that a picture's path names: in a folder, or at the start of a file like `sub-ID_cat.png`."""
    *folders, file = path.split("/")
    names = (*folders, re.split(r"[_.]", file)[0])
    owners = [owner_of(name) for name in names]
    return {owner for owner in owners if owner}


def may_name(path: str, subject: str) -> bool:
    """Says whether a path has `sub-ID` anywhere, as in `sub-ID (copy)`.

    That is enough for a remark, but not to delete.
    """
    return re.search(rf"sub-{re.escape(subject)}(?![^\W_])", path, re.IGNORECASE) is not None
