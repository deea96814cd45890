"""Sorts the reports and exports that lie in a study by what the removal of a subject does with them."""

import base64
import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pypdf

from voxelkeep.report.document import STUDY_TITLE
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import files_under
from voxelkeep.store.ownership import is_own_output
from voxelkeep.store.places import COMPARISON_FILES, REPORTS, report_stem

_INBOX_REPORT = rf"{REPORTS}/[^/]+_session-\d+\.html"


@dataclass(frozen=True)
class Outputs:
    """A study's reports and exports, by what a removal does with them.

    Paths are relative to the study. Only `theirs` and `showing_their_pictures` are erased.
    """

    theirs: list[str] = field(default_factory=list)  # in `reports/`, with their tables
    on_everyone: list[str] = field(default_factory=list)  # those of `theirs` that are on the whole study
    showing_their_pictures: list[str] = field(default_factory=list)  # the inbox's, which can be written again
    on_others: list[str] = field(default_factory=list)  # saved by hand
    perhaps_theirs: list[str] = field(default_factory=list)  # reports elsewhere, and exports that name nobody


def _title(report: Path) -> str:
    if report.suffix.casefold() == ".pdf":
        metadata = pypdf.PdfReader(report).metadata
        title = metadata.title if metadata else None
        return title or ""
    match = re.search(r"<title>(.*)</title>", report.read_text("utf-8", "replace"))
    return html.unescape(match[1]) if match else ""


def _subject_of(title: str) -> str:
    """Reads whom a report is on from its title."""
    return title.rpartition(": ")[0]


def _is_table_of_everyone(export: Path) -> bool:
    """Says whether one of Voxelkeep's exports is a table of the study's report. Only those begin with the subject."""
    if export.suffix.casefold() != ".csv":
        return False
    with export.open(encoding="utf-8-sig", errors="replace") as table:
        return table.readline().startswith("subject,")


def _shows_any(report: Path, pictures: set[bytes]) -> bool:
    """Says whether an HTML report embeds any of these pictures, which are given in base64."""
    return not pictures.isdisjoint(re.findall(rb'base64,([^"]+)"', report.read_bytes()))


def _is_report(relative: str) -> bool:
    return relative.casefold().endswith((".html", ".pdf"))


def _stem(relative: str) -> str:
    return relative.rpartition(".")[0]


def _is_on_them(export: str, name: str, subjects_by_stem: dict[str, str]) -> bool | None:
    """Says whether an export is a table of a report on the subject. Returns None if nothing says whose it is."""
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
    if default_name is None:
        return None
    return default_name[1] == report_stem(name)


def _own_outputs(files: StudyFiles) -> list[str]:
    """Lists the reports and exports that Voxelkeep wrote, anywhere in the study."""
    paths = [path for path in files_under(files, ".") if is_own_output(path)]
    return sorted(path.relative_to(files.root).as_posix() for path in paths)


def sort_outputs(files: StudyFiles, name: str, thumbnails: Iterable[bytes]) -> Outputs:
    """Sorts the outputs for the removal of a subject, whose own pictures have these thumbnails."""
    pictures = {base64.b64encode(jpeg) for jpeg in thumbnails}
    paths = _own_outputs(files)
    titles = {relative: _title(files.root / relative) for relative in paths if _is_report(relative)}
    subjects_by_report = {relative: _subject_of(title) for relative, title in titles.items() if title != STUDY_TITLE}
    subjects_by_stem = {_stem(relative): subject for relative, subject in subjects_by_report.items()}

    outputs = Outputs()
    for relative in paths:
        is_on_everyone = titles.get(relative) == STUDY_TITLE or _is_table_of_everyone(files.root / relative)
        is_theirs: bool | None
        if is_on_everyone:
            is_theirs = True
        elif relative in subjects_by_report:
            is_theirs = subjects_by_report[relative] == name
        else:
            is_theirs = _is_on_them(relative, name, subjects_by_stem)

        if is_theirs and relative.startswith(f"{REPORTS}/"):
            outputs.theirs.append(relative)
            if is_on_everyone:
                outputs.on_everyone.append(relative)
        elif is_theirs or is_theirs is None:
            outputs.perhaps_theirs.append(relative)
        elif re.fullmatch(_INBOX_REPORT, relative):
            if _shows_any(files.root / relative, pictures):
                outputs.showing_their_pictures.append(relative)
        elif relative in subjects_by_report:
            outputs.on_others.append(relative)
    return outputs
