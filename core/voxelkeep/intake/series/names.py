"""What BIDS and fMRIPrep say of a time series in its file's name."""

import re
from pathlib import Path

_TIME_SERIES = re.compile(r"(^|_)bold\.(nii|nii\.gz|dtseries\.nii|func\.gii|gii)$", re.IGNORECASE)
_SPACE_MODIFIERS = ("cohort", "res", "den")


def entities(path: Path) -> dict[str, str]:
    """Reads the pairs such as `task-pictures` from a file's name."""
    return dict(re.findall(r"(?:^|_)([a-z]+)-([A-Za-z0-9+]+)", path.name))


def is_time_series(path: Path) -> bool:
    """Says whether a file is named as BIDS names a time series."""
    return bool(_TIME_SERIES.search(path.name)) and "beta" not in path.name.casefold()


def is_preprocessed(path: Path) -> bool:
    """Says whether a time series is named as fMRIPrep's main output. Its surfaces have a space and no description."""
    named = entities(path)
    return named.get("desc") == "preproc" or ("space" in named and "desc" not in named)


def task_of(path: Path) -> str | None:
    """Reads a file's task."""
    return entities(path).get("task")


def space_of(path: Path) -> str:
    """Names a file's space as fMRIPrep's option for it does, such as MNI152NLin2009cAsym:res-2."""
    named = entities(path)
    modifiers = [f"{key}-{named[key]}" for key in _SPACE_MODIFIERS if key in named]
    return ":".join([named.get("space", "native"), *modifiers])


def brain_mask_of(path: Path) -> Path | None:
    """Finds the brain mask that fMRIPrep wrote beside a time series."""
    mask = path.with_name(path.name.replace("_desc-preproc_bold.", "_desc-brain_mask."))
    return mask if mask != path and mask.is_file() else None
