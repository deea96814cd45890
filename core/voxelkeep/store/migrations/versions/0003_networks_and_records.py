"""Moves on to receptive fields and networks that stand alone, gathers flags, and records outputs and participants."""

import html
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from alembic import context, op

from voxelkeep.store.layout import file_digest

revision = "0003"
down_revision = "0002"

_Recipe = dict[str, Any]
_SUBJECT = sa.table("subject", sa.column("participant"), sa.column("name"), sa.column("former_names", sa.JSON))
_JOB = sa.table("job", sa.column("id"), sa.column("kind"), sa.column("arguments", sa.JSON))
# By setting: the default of a network with a guide in format 0002, and its default now.
_DEFAULTS = {
    "patches": (64, 8),
    "dropout": (0.1, 0.0),
    "batch_size": (256, 128),
    "epochs": (10, None),
    "learning_rate": (0.001, 0.002),
    "protection_weight": (1.0, 100.0),
    "keep_best": (True, False),
}
# By the column of a session that held them in format 0002: the group that its flags move to.
_FLAG_GROUPS = {
    "imported": "files",
    "quality": "scan",
    "evidence": "signal",
    "check": "model",
    "earlier_flags": "earlier",
    "accepted_flags": "accepted",
}


def _as_it_was_trained(recipe: _Recipe) -> _Recipe:
    """Restates a stored network's recipe in today's settings. `patience` used to apply only to a correction."""
    guide = "imitation" if recipe["guide"] == "teacher" else recipe["guide"]
    return recipe | {"guide": guide, "generative_replay": 0, "patience": None}


def _moved_on(recipe: _Recipe) -> _Recipe:
    """Gives a network with a guide the new defaults in place of the old. One without a guide learns as before."""
    if recipe["guide"] == "none":
        return _as_it_was_trained(recipe)
    new_defaults = {name: new for name, (old, new) in _DEFAULTS.items() if recipe[name] == old}
    return recipe | new_defaults | {"guide": "teacher", "generative_replay": 64, "patience": None}


def _change_networks(connection: sa.Connection, table_name: str, change: Callable[[_Recipe], _Recipe]) -> None:
    table = sa.table(table_name, sa.column("id"), sa.column("recipe", sa.JSON))
    for row_id, recipe in connection.execute(sa.select(table)).all():
        if "guide" in recipe:
            connection.execute(sa.update(table).where(table.c.id == row_id).values(recipe=change(recipe)))


def _retire_versions(connection: sa.Connection) -> None:
    """Marks the versions that rest on the earlier linear decoder or features, and renames those features."""
    table = sa.table("version", sa.column("id"), sa.column("recipe", sa.JSON), sa.column("facts", sa.JSON))
    for row_id, recipe, record in connection.execute(sa.select(table)).all():
        if recipe["target"] == "layered":
            recipe["target"] = "layered-0.2"
        record["retired"] = recipe.get("guide") != "none" or recipe["target"] == "layered-0.2"
        connection.execute(sa.update(table).where(table.c.id == row_id).values(recipe=recipe, facts=record))
    op.execute("UPDATE target_file SET kind = 'layered-0.2' WHERE kind = 'layered'")


def _move_comparison_jobs_on(connection: sa.Connection) -> None:
    """Changes the recipes that a comparison was queued with, so that it can still be run or retried."""
    for job_id, _, arguments in connection.execute(sa.select(_JOB).where(_JOB.c.kind == "compare")).all():
        for arm in arguments.get("arms", ()):
            if "guide" in arm["recipe"]:
                arm["recipe"] = _moved_on(arm["recipe"])
        connection.execute(sa.update(_JOB).where(_JOB.c.id == job_id).values(arguments=arguments))


def _add_participants(connection: sa.Connection) -> None:
    """Links the rows that a new mask gave one person, and says whose each job and inbox folder is."""
    op.add_column("subject", sa.Column("participant", sa.Integer(), nullable=False, server_default="0"))
    op.execute("UPDATE subject SET participant = id")
    new_masks = sa.text("SELECT subjects FROM decision WHERE what LIKE 'Changed the mask of %' ORDER BY id")
    link = sa.text("UPDATE subject SET participant = (SELECT participant FROM subject WHERE id = :old) WHERE id = :new")
    for old, new in connection.scalars(new_masks.columns(subjects=sa.JSON)).all():
        connection.execute(link, {"old": old, "new": new})

    # Whoever has the name now, or else the last who was set aside with it.
    op.add_column("job", sa.Column("participant", sa.Integer(), nullable=True))
    op.execute(
        "UPDATE job SET participant = (SELECT participant FROM subject WHERE name IN (job.subject,"
        " job.subject || '/' || subject.id) ORDER BY instr(name, '/') > 0, subject.id DESC)"
    )
    op.add_column("inbox_entry", sa.Column("content", sa.String(), nullable=True))
    op.add_column("inbox_entry", sa.Column("scan", sa.Integer(), nullable=True))
    op.execute(
        "UPDATE inbox_entry SET scan = (SELECT scan FROM session JOIN subject ON subject.id = subject_id"
        " WHERE name IN (inbox_entry.subject, inbox_entry.subject || '/' || subject.id)"
        " AND session.number = inbox_entry.number AND (current OR removed) ORDER BY current DESC, session.id DESC)"
        " WHERE job_id IN (SELECT id FROM job WHERE state = 'done')"
    )


def _add_exclusions() -> None:
    op.add_column("trial", sa.Column("exclusion", sa.String(), nullable=True))
    op.execute(
        "UPDATE trial SET exclusion = CASE exclusion_reason WHEN 'no data' THEN 'empty' WHEN 'extreme betas'"
        " THEN 'extreme' ELSE 'operator' END WHERE exclusion_reason IS NOT NULL"
    )


def _add_problems() -> None:
    """Adds the code and the fixes of a job's error. Earlier formats kept only its message."""
    op.add_column("job", sa.Column("problem", sa.JSON(), nullable=True))
    job = sa.table("job", sa.column("state"), sa.column("problem", sa.JSON))
    unsuccessful = sa.update(job).where(job.c.state.in_(("refused", "failed")))
    op.get_bind().execute(unsuccessful.values(problem={"code": "unknown", "fixes": []}))


def _split_off_flags(column: str, value: Any) -> tuple[Any, list[Any]]:
    """Gives what is left of a column's value without its flags, and the flags."""
    if column.endswith("_flags"):
        return [], value
    if value is None:
        return None, []
    record = {"strength": 0.0} | value if column == "check" else dict(value)  # Format 0001 did not measure it.
    flags = record.pop("flags")
    return record, flags


def _gather_flags(connection: sa.Connection) -> None:
    """Moves each session's flags into one column. None stays behind, where erasing a participant would miss it."""
    op.add_column("session", sa.Column("flags", sa.JSON(), nullable=False, server_default="{}"))
    json_columns = (sa.column(name, sa.JSON(none_as_null=True)) for name in (*_FLAG_GROUPS, "flags"))
    table = sa.table("session", sa.column("id"), *json_columns)
    for session in connection.execute(sa.select(table)).mappings().all():
        values: dict[str, Any] = {"flags": {}}
        for column, group in _FLAG_GROUPS.items():
            values[column], values["flags"][group] = _split_off_flags(column, session[column])
        connection.execute(sa.update(table).where(table.c.id == session["id"]).values(values))


def _gather_flags_in_journals(connection: sa.Connection) -> None:
    """Does the same to the values that decisions kept for undo. No decision changed `imported` but for its flags."""
    table = sa.table("decision", sa.column("id"), sa.column("journal", sa.JSON))
    for decision_id, journal in connection.execute(sa.select(table)).all():
        changes = []
        for name, key, column, before in journal["changes"]:
            if column not in _FLAG_GROUPS:
                changes.append([name, key, column, before])
                continue
            record, flags = _split_off_flags(column, json.loads(before or "null"))
            changes.append([name, key, f"flags.{_FLAG_GROUPS[column]}", flags])
            if column in ("check", "evidence"):
                changes.append([name, key, column, record and json.dumps(record)])
        journal["changes"] = changes
        connection.execute(sa.update(table).where(table.c.id == decision_id).values(journal=journal))


def _only(values: set[str]) -> str | None:
    return values.pop() if len(values) == 1 else None


def _add_labels_and_spaces(connection: sa.Connection) -> None:
    """Gives each session the label and the space that the names of its data files state."""
    table = sa.table("session", sa.column("id"), sa.column("imported", sa.JSON))
    for row_id, imported in connection.execute(sa.select(table)).all():
        names = [name for name, _ in imported["sources"] if not re.search(r"mask|roi|atlas|\.json$", name)]
        labels = {label for name in names for label in re.findall(r"(?:^|_)ses-([A-Za-z0-9+]+)", name)}
        spaces = set()
        for name in names:
            if space := re.search(r"_space-([A-Za-z0-9+]+)", name):
                spaces.add(":".join([space[1], *re.findall(r"_((?:cohort|res|den)-[A-Za-z0-9+]+)", name)]))
        named = imported | {"label": _only(labels), "space": _only(spaces)}
        connection.execute(sa.update(table).where(table.c.id == row_id).values(imported=named))


def _add_cifti_affines(connection: sa.Connection) -> None:
    """Gives a CIFTI subject the affine of their volume structures, which their geometry has in its header's XML."""
    table = sa.table("subject", sa.column("id"), sa.column("geometry"), sa.column("affine", sa.JSON))
    for row_id, geometry, _ in connection.execute(sa.select(table).where(table.c.geometry.is_not(None))).all():
        with np.load(io.BytesIO(geometry)) as arrays:
            xml = arrays["brain_models"].tobytes() if "brain_models" in arrays else b""
        if matrix := re.search(rb"<TransformationMatrixVoxelIndicesIJKtoXYZ[^>]*>([^<]*)<", xml):
            affine = np.array(matrix[1].split(), float).reshape(4, 4).tolist()
            connection.execute(sa.update(table).where(table.c.id == row_id).values(affine=affine))


def _add_outputs(connection: sa.Connection) -> None:
    table = op.create_table(
        "output",
        sa.Column("path", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("participants", sa.JSON(), nullable=False),
        sa.Column("session", sa.Integer(), nullable=True),
        sa.Column("images", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("path", "digest", name="pk_output"),
    )
    rows = connection.execute(sa.select(_SUBJECT)).all()
    names = [(row.participant, name) for row in rows for name in (row.name.partition("/")[0], *row.former_names)]
    if names:
        op.bulk_insert(table, _earlier_reports(context.config.attributes["root"], names))


def _add_edit_groups() -> None:
    """Leaves the columns empty, so that opening stays quick. The next import or update groups the images."""
    op.add_column("image", sa.Column("descriptor", sa.LargeBinary(), nullable=True))
    op.add_column("image", sa.Column("edit_group", sa.String(), nullable=True))
    op.create_index("ix_image_edit_group", "image", ["edit_group"])


def upgrade() -> None:
    op.add_column("model", sa.Column("paused", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("session", sa.Column("summary", sa.LargeBinary(), nullable=True))
    connection = op.get_bind()
    _change_networks(connection, "version", _as_it_was_trained)
    _retire_versions(connection)
    _change_networks(connection, "model", _moved_on)
    _move_comparison_jobs_on(connection)
    _add_participants(connection)
    _add_exclusions()
    _add_problems()
    _gather_flags(connection)
    _gather_flags_in_journals(connection)
    _add_labels_and_spaces(connection)
    _add_cifti_affines(connection)
    _add_outputs(connection)
    _add_edit_groups()


# The rest takes the reports that formats 0001 and 0002 left in `reports/` into the record of outputs. Those
# formats kept no record, so this is the one place that tells a report, and whom it is on, from its content.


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


def _earlier_reports(root: Path, names: list[tuple[int, str]]) -> list[dict[str, Any]]:
    """Gives a row of the record for each file of a report. `names` pairs participants with every id that they had.

    One that looks edited, or whose id two people have had, gets no hash. It is then never replaced or deleted.
    """
    rows = {}
    for topic, paths in _sets_of_files(root / "reports"):
        owners = sorted({participant for participant, name in names if topic.subject in (None, name)})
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
