"""Moves models on to the encoding model, and adds the records of signal tests and decisions."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from voxelkeep.io.image_copies import CopyIndex, perceptual_signature

revision = "0002"
down_revision = "0001"

_MODEL = sa.table("model", sa.column("id"), sa.column("recipe", sa.JSON))
_SESSION = sa.table(
    "session",
    *(sa.column(name) for name in ("id", "subject_id", "state", "accepted")),
    *(sa.column(name, sa.JSON) for name in ("check", "quality", "imported", "accepted_flags")),
)
_VERSION = sa.table("version", sa.column("id"), sa.column("facts", sa.JSON))


def _moved_on(recipe: dict[str, Any]) -> dict[str, Any]:
    """Puts the new defaults in place of the old. A network without the linear decoder learns as before."""
    moved = dict(recipe)
    if recipe["target"] == "pooled" and recipe.get("guide") != "none":
        moved["target"] = "layered"
    if recipe.get("distillation") == 1:
        moved["distillation"] = None
    if recipe["encoder"] == "linear":
        # Values that suited the ridge decoder are on another scale.
        moved |= {"penalty": None, "whitening": None, "trust": None}
        if recipe["axes"] == 256:
            moved["axes"] = 128
    return moved


def _move_models_on(connection: sa.Connection) -> None:
    """Gives each version its own recipe, so that its model can go on with another."""
    op.add_column("version", sa.Column("recipe", sa.JSON(), nullable=False, server_default="{}"))
    op.execute("UPDATE version SET recipe = (SELECT recipe FROM model WHERE model.id = version.model_id)")

    for model_id, recipe in connection.execute(sa.select(_MODEL)).all():
        connection.execute(sa.update(_MODEL).where(_MODEL.c.id == model_id).values(recipe=_moved_on(recipe)))
    for version_id, record in connection.execute(sa.select(_VERSION)).all():
        completed = record | {"encoding_model": False, "cross_validation": None, "donors": []}
        connection.execute(sa.update(_VERSION).where(_VERSION.c.id == version_id).values(facts=completed))


def _list_accepted_flags(connection: sa.Connection) -> None:
    """Records which blocking flags each accepted session was accepted with."""
    op.add_column("session", sa.Column("accepted_flags", sa.JSON(), nullable=False, server_default="[]"))
    for session in connection.execute(sa.select(_SESSION).where(_SESSION.c.accepted)).all():
        records = [record for record in (session.check, session.quality, session.imported) if record]
        blocking = [flag for record in records for flag in record["flags"] if flag["holds"]]
        connection.execute(sa.update(_SESSION).where(_SESSION.c.id == session.id).values(accepted_flags=blocking))


def _correct_states(connection: sa.Connection) -> None:
    """Lets a session that was called learned wait again, unless every active version knows it."""
    active_versions = sa.text(
        "SELECT subject_id, sessions FROM version JOIN model ON model.id = model_id AND number = active_number"
    ).columns(sessions=sa.JSON)
    known: dict[int, set[int]] = {}  # by subject
    for subject_id, sessions in connection.execute(active_versions).all():
        known[subject_id] = known.get(subject_id, set(sessions)) & set(sessions)
    for session in connection.execute(sa.select(_SESSION).where(_SESSION.c.state == "learned")).all():
        if session.id not in known.get(session.subject_id, ()):
            connection.execute(sa.update(_SESSION).where(_SESSION.c.id == session.id).values(state="waiting"))


def _add_decisions() -> None:
    op.create_table(
        "decision",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("user", sa.String(), nullable=False),
        sa.Column("what", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("subjects", sa.JSON(), nullable=False),
        sa.Column("scans", sa.JSON(), nullable=False),
        sa.Column("undone", sa.Boolean(), nullable=False),
        sa.Column("journal", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_decision"),
        sqlite_autoincrement=True,
    )
    op.add_column("event", sa.Column("decision_id", sa.Integer(), nullable=True))
    op.add_column("subject", sa.Column("former_names", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("session", sa.Column("handover", sa.JSON(), nullable=True))
    op.add_column("session", sa.Column("removed", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("session", sa.Column("scan", sa.Integer(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE session SET scan = (SELECT min(id) FROM session AS first"
        " WHERE first.subject_id = session.subject_id AND first.number = session.number)"
    )


def upgrade() -> None:
    op.add_column("session", sa.Column("evidence", sa.JSON(), nullable=True))
    op.add_column("session", sa.Column("earlier_flags", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("session", sa.Column("signature", sa.LargeBinary(), nullable=True))
    op.add_column("subject", sa.Column("places", sa.LargeBinary(), nullable=True))
    op.add_column("subject", sa.Column("geometry", sa.LargeBinary(), nullable=True))
    op.add_column("subject", sa.Column("map_files", sa.JSON(), nullable=True))
    op.add_column("image", sa.Column("look", sa.LargeBinary(), nullable=True))
    op.add_column("image", sa.Column("copy_of", sa.Integer(), nullable=True))
    op.add_column("job", sa.Column("home", sa.String(), nullable=True))
    _add_decisions()
    connection = op.get_bind()
    _move_models_on(connection)
    _list_accepted_flags(connection)
    _merge_copies(connection)
    _correct_states(connection)


# The rest finds the copies of one image that format 0001 took for different images.


_IMAGE = sa.table("image", sa.column("id"), sa.column("split"), sa.column("look"), sa.column("copy_of"))
_THUMBNAIL = sa.table("thumbnail", sa.column("image_id"), sa.column("jpeg"))
_TRIAL = sa.table("trial", sa.column("session_id"), sa.column("image_id"))
_SESSION_IMPORT = sa.table("session", sa.column("id"), sa.column("imported", sa.JSON))
_ACTIVE_VERSION = sa.table("model", sa.column("id"), sa.column("active_number"))
_VERSION_HISTORY = sa.table(
    "version",
    sa.column("id"),
    sa.column("model_id"),
    sa.column("number"),
    sa.column("sessions", sa.JSON),
    sa.column("outdated"),
)
_REMARK = (
    "Some of its pictures are test images, or copies of them, that an earlier release took for different pictures. "
    "Scores from then may be too high. The copies now count as one test image, and the models learn from the start."
)


def _find_groups(connection: sa.Connection) -> list[list[int]]:
    """Gives every image its look, and lists the ids of each image that has copies, the oldest first."""

    def read_thumbnail(image_id: str) -> bytes:
        query = sa.select(_THUMBNAIL.c.jpeg).where(_THUMBNAIL.c.image_id == int(image_id))
        return bytes(connection.execute(query).scalar_one())

    ids = connection.scalars(sa.select(_THUMBNAIL.c.image_id).order_by(_THUMBNAIL.c.image_id)).all()
    originals = CopyIndex(len(ids), read_thumbnail)
    groups: dict[str, list[int]] = {}
    for image_id in ids:
        thumbnail = read_thumbnail(image_id)
        try:
            look = perceptual_signature(thumbnail)
        except OSError:  # It was erased, or is damaged. Neither may keep the study from opening.
            continue
        connection.execute(sa.update(_IMAGE).where(_IMAGE.c.id == image_id).values(look=look))
        original = originals.find(look, thumbnail)
        if original is None:
            originals.add(str(image_id), look)
        groups.setdefault(original or str(image_id), []).append(image_id)
    return [group for group in groups.values() if len(group) > 1]


def _merge(connection: sa.Connection, group: list[int]) -> set[int]:
    """Makes a group one image, a test image if any of them was. Gives the sessions whose scores that voids."""
    original, *copies = group
    splits = dict(connection.execute(sa.select(_IMAGE.c.id, _IMAGE.c.split).where(_IMAGE.c.id.in_(group))).all())
    split = "test" if "test" in splits.values() else splits[original]
    voided: set[int] = set()
    if split == "test":
        changed = copies if splits[original] == "test" else group
        voided.update(connection.scalars(sa.select(_TRIAL.c.session_id).where(_TRIAL.c.image_id.in_(changed))))

    connection.execute(sa.update(_IMAGE).where(_IMAGE.c.id.in_(group)).values(split=split))
    connection.execute(sa.update(_IMAGE).where(_IMAGE.c.id.in_(copies)).values(copy_of=original))
    connection.execute(sa.update(_TRIAL).where(_TRIAL.c.image_id.in_(copies)).values(image_id=original))
    return voided


def _start_again(connection: sa.Connection, voided: set[int]) -> None:
    """Takes each model that learned one of these sessions back to its start, and says so beside those sessions."""
    versions = connection.execute(sa.select(_VERSION_HISTORY)).all()
    models = {version.model_id for version in versions if not version.outdated and voided & set(version.sessions)}
    connection.execute(sa.update(_VERSION_HISTORY).where(_VERSION_HISTORY.c.model_id.in_(models)).values(outdated=True))
    connection.execute(sa.update(_ACTIVE_VERSION).where(_ACTIVE_VERSION.c.id.in_(models)).values(active_number=None))

    learned = {session for version in versions for session in version.sessions}
    for session_id, imported in connection.execute(
        sa.select(_SESSION_IMPORT).where(_SESSION_IMPORT.c.id.in_(voided & learned))
    ).all():
        remark = {"code": "test_image_copies", "message": _REMARK, "holds": False}
        told = imported | {"flags": [*imported["flags"], remark]}
        connection.execute(sa.update(_SESSION_IMPORT).where(_SESSION_IMPORT.c.id == session_id).values(imported=told))


def _merge_copies(connection: sa.Connection) -> None:
    """Puts all copies of an image on one side of the split, and sets aside the versions that had them on both."""
    voided: set[int] = set()
    for group in _find_groups(connection):
        voided |= _merge(connection, group)
    _start_again(connection, voided)
