"""What lies where."""

import os
import re
from pathlib import Path

import platformdirs

CACHE, REPORTS, OLD_FORMATS = "cache", "reports", "old_formats"
OWN_FOLDERS = ("subjects", "targets", "galleries", CACHE)


def subject_folder(subject_id: int) -> str:
    """Named by number, so that no subject's id can lead anywhere."""
    return f"subjects/{subject_id}"


def cache_folder(subject_id: int) -> str:
    return f"{CACHE}/{subject_id}"


def user_cache() -> Path:
    return Path(os.environ.get("VOXELKEEP_CACHE") or platformdirs.user_cache_dir("voxelkeep"))


def tasks_folder(job: int) -> str:
    return f"{CACHE}/tasks/{job}"


def report_name(subject: str, number: int | None, suffix: str) -> str:
    """Without the characters that some file system refuses."""
    plain = re.sub(r'[<>:"/\\|?*%]|^\.', lambda match: f"%{ord(match[0]):02X}", subject)
    return f"{plain}_{'summary' if number is None else f'session-{number:02d}'}{suffix}"
