"""What lies where."""

import os
import re
from datetime import datetime
from pathlib import Path

import platformdirs

DATABASE = "study.sqlite"
CACHE = "cache"
REPORTS = "reports"
OLD_FORMATS = "old_formats"
COMPARISON_FILES = ("results.csv", "differences.csv", "table.csv", "report.html", "report.pdf")
OWN_FOLDERS = ("subjects", "targets", "galleries", CACHE)


def subject_folder(subject_id: int) -> str:
    """Gives a subject's folder in the study. It is named by number, so that no subject's name can lead anywhere."""
    return f"subjects/{subject_id}"


def version_folder(subject_id: int, model_id: int, number: int) -> str:
    """Gives the folder in the study that holds a version's weights and rankings."""
    return f"{subject_folder(subject_id)}/models/{model_id}/v{number}"


def cache_folder(subject_id: int) -> str:
    """Gives the folder in the study for what is cached about one subject."""
    return f"{CACHE}/{subject_id}"


def row_key(row_id: int, made: datetime) -> str:
    """Names a row in the cache. Its id is not enough: an older database that is put back gives ids out again."""
    return f"{row_id}-{made:%Y%m%d%H%M%S%f}"


def user_cache() -> Path:
    """Gives this user's cache, which all their studies share. VOXELKEEP_CACHE moves it."""
    return Path(os.environ.get("VOXELKEEP_CACHE") or platformdirs.user_cache_dir("voxelkeep"))


def cached_targets_folder() -> Path:
    """Gives the folder of `KEY/KIND/IDENTITY.npz`, for each set of CLIP weights, kind of target and picture."""
    return user_cache() / "targets"


def cached_target_name(identity: str) -> str:
    """Names a picture's cached target.

    It refuses anything but a hash, so that no study's rows can lead out of the cache.
    """
    return f"{bytes.fromhex(identity).hex()}.npz"


def tasks_folder(job: int) -> str:
    """Gives the folder in the study through which a job talks to its tasks on a cluster."""
    return f"{CACHE}/tasks/{job}"


def tables_folder(report: Path) -> Path:
    """Gives the folder beside a report that holds its tables."""
    return report.with_name(f"{report.stem}_tables")


def report_stem(subject: str) -> str:
    """Gives the start of a subject's reports' names, without the characters that some file system refuses."""
    plain = re.sub(r'[<>:"/\\|?*%]|^\.', lambda match: f"%{ord(match[0]):02X}", subject)
    return f"{plain}_"


def report_name(subject: str, number: int | None, suffix: str) -> str:
    """Gives the default file name of the report on a session or, without a number, of the subject's summary."""
    which = "summary" if number is None else f"session-{number:02d}"
    return f"{report_stem(subject)}{which}{suffix}"
