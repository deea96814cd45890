"""Sorts the reports and exports that lie in a study by what the removal of a subject does with them."""

import base64
import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pypdf

from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import files_under
from voxelkeep.store.ownership import is_own_output
from voxelkeep.store.places import COMPARISON_FILES, REPORTS, report_stem

_INBOX_REPORT = rf"{REPORTS}/[^/]+_session-\d+\.html"


@dataclass(frozen=True)
class Outputs:
    """Paths are relative to the study. Only the first two kinds are erased."""

    theirs: list[str] = field(default_factory=list)  # in `reports/`, with their tables
    showing_their_pictures: list[str] = field(default_factory=list)  # the inbox's, which can be written again
    on_others: list[str] = field(default_factory=list)  # saved by hand
    perhaps_theirs: list[str] = field(default_factory=list)  # reports elsewhere, and exports that name nobody


def _title(report: Path) -> str:
    if report.suffix.casefold() == ".pdf":
        metadata = pypdf.PdfReader(report).metadata
        return (metadata.title if metadata else None) or ""
    match = re.search(r"<title>(.*)</title>", report.read_text("utf-8", "replace"))
    return html.unescape(match[1]) if match else ""


def _subject_of(report: Path) -> str:
    return _title(report).rpartition(": ")[0]


def _shows_any(report: Path, pictures: set[bytes]) -> bool:
    return not pictures.isdisjoint(re.findall(rb'base64,([^"]+)"', report.read_bytes()))


def _is_report(relative: str) -> bool:
    return relative.casefold().endswith((".html", ".pdf"))


def _stem(relative: str) -> str:
    return relative.rpartition(".")[0]


def _is_on_them(export: str, name: str, subjects_by_stem: dict[str, str]) -> bool | None:
    """Whether an export is a table of a report on the subject. None if nothing says whose it is."""
    path = PurePosixPath(export)
    if path.name in COMPARISON_FILES:
        stem = str(path.with_name("report"))
    elif path.parent.name.endswith("_tables"):
        stem = str(path.parent).removesuffix("_tables")
    else:
        return None
    if stem in subjects_by_stem:
        return subjects_by_stem[stem] == name
    # Its report is gone, so only the folder's name can tell.
    default_name = re.fullmatch(r"(.+_)(summary|session-\d+)", PurePosixPath(stem).name)
    return default_name[1] == report_stem(name) if default_name else None


def sort_outputs(files: StudyFiles, name: str, thumbnails: Iterable[bytes]) -> Outputs:
    """Sorts the outputs for the removal of a subject, whose own pictures have these thumbnails."""
    pictures = {base64.b64encode(jpeg) for jpeg in thumbnails}
    own = sorted(path.relative_to(files.root).as_posix() for path in files_under(files, ".") if is_own_output(path))
    reports = {relative: _subject_of(files.root / relative) for relative in own if _is_report(relative)}
    subjects_by_stem = {_stem(relative): subject for relative, subject in reports.items()}
    found = Outputs()
    for relative in own:
        is_theirs = reports[relative] == name if relative in reports else _is_on_them(relative, name, subjects_by_stem)
        if is_theirs and relative.startswith(f"{REPORTS}/"):
            found.theirs.append(relative)
        elif is_theirs or is_theirs is None:
            found.perhaps_theirs.append(relative)
        elif re.fullmatch(_INBOX_REPORT, relative):
            if _shows_any(files.root / relative, pictures):
                found.showing_their_pictures.append(relative)
        elif relative in reports:
            found.on_others.append(relative)
    return found
