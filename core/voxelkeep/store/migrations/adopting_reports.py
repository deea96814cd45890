"""Takes the reports that formats 0001 and 0002 left in `reports/` into the record of outputs. It runs once.

Those formats kept no record, so this is the one place that tells a report, and whom it is on, from its content.
"""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from voxelkeep.store.digests import file_digest

_HTML = rb'<!doctype html>.*?<title>(.*?)</title>.*<p class="note">Study [^<]* Written by Voxelkeep on'
_PDF = rb'<dc:title>.*?<rdf:li xml:lang="x-default">(.*?)</rdf:li>.*<xmp:CreatorTool>Typst'
_TITLE = r"(?P<subject>.+): (?:summary|session (?P<session>\d+)|(?P<comparison>[^:]+))|All subjects"
_DEFAULT_NAME = r"(?P<subject>.+)_(?:summary|session-(?P<session>\d+))"
# By a table's name: how its header begins.
_REPORT_TABLES = {
    "sessions": b"number,state,verdict,",
    "scores": b"model,version,session,",
    "runs": b"run,trials,excluded_trials,",
    "trials": b"trial,run,image,split,",
    "subjects": b"subject,outlook,signal,",
    "waiting": b"subject,session,inbox_folder,",
}
_COMPARISON_TABLES = {"results": b"method,seed,step,", "differences": b"method,against,", "table": b"direction,method"}
_SECONDS_TO_WRITE = 60  # A file that changed later than this after the rest of its report has been edited.


class Subject(NamedTuple):
    """A participant, with every id that they have had."""

    participant: int
    names: list[str]


class _Topic(NamedTuple):
    subject: str | None  # None for the whole study
    session: int | None
    is_comparison: bool = False

    @property
    def kind(self) -> str:
        if self.is_comparison:
            return "comparison"
        return "study report" if self.subject is None else "report"


def _topic_of_report(path: Path) -> _Topic | None:
    """Reads what a report is on from its title. None for any other file."""
    content = path.read_bytes()
    found = re.search(_PDF if path.suffix.casefold() == ".pdf" else _HTML, content, re.DOTALL)
    title = re.fullmatch(_TITLE, html.unescape(found[1].decode(errors="replace"))) if found else None
    if title is None:
        return None
    is_comparison = title["comparison"] is not None
    if is_comparison and path.stem != "report":
        return None
    return _Topic(title["subject"], int(title["session"] or 0) or None, is_comparison)


def _tables(folder: Path, headers: dict[str, bytes]) -> list[Path]:
    paths = {folder / f"{name}.csv": header for name, header in headers.items()}
    return [path for path, header in paths.items() if path.is_file() and header in path.read_bytes()[:64]]


def _sets_of_files(reports: Path) -> Iterator[tuple[_Topic, list[Path]]]:
    """Yields each report with its tables, the oldest first, and the tables whose report is gone."""
    for folder in reports.rglob("*_tables"):
        if name := re.fullmatch(_DEFAULT_NAME, folder.name.removesuffix("_tables")):
            yield _Topic(name["subject"], int(name["session"] or 0) or None), _tables(folder, _REPORT_TABLES)
    pages = [path for path in reports.rglob("*") if path.suffix.casefold() in (".html", ".pdf") and path.is_file()]
    for path in sorted(pages, key=lambda path: path.stat().st_mtime):
        topic = _topic_of_report(path)
        if topic and topic.is_comparison:
            yield topic, [path, *_tables(path.parent, _COMPARISON_TABLES)]
        elif topic:
            yield topic, [path, *_tables(path.with_name(f"{path.stem}_tables"), _REPORT_TABLES)]


def earlier_reports(root: Path, subjects: list[Subject]) -> list[dict[str, Any]]:
    """Gives a row of the record for each file of a report.

    One that looks edited, or whose id two people have had, gets no hash. It is then never replaced or deleted.
    """
    rows = {}
    for topic, paths in _sets_of_files(root / "reports"):
        owners = sorted({each.participant for each in subjects if topic.subject in (None, *each.names)})
        is_ambiguous = topic.subject is not None and len(owners) != 1
        written = min((path.stat().st_mtime for path in paths), default=0)
        for path in paths:
            is_edited = path.stat().st_mtime > written + _SECONDS_TO_WRITE
            rows[path] = {
                "path": path.relative_to(root).as_posix(),
                "digest": "" if is_ambiguous or is_edited else file_digest(path),
                "kind": topic.kind,
                "participants": owners,
                "session": topic.session,
            }
    return list(rows.values())
