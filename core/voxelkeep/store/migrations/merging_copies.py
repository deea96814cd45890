"""The part of migration 0002 that finds copies of one picture which format 0001 took for several."""

import sqlalchemy as sa

from voxelkeep.intake.copies import Originals, look_of

_IMAGE = sa.table("image", sa.column("id"), sa.column("split"), sa.column("look"), sa.column("copy_of"))
_THUMBNAIL = sa.table("thumbnail", sa.column("image_id"), sa.column("jpeg"))
_TRIAL = sa.table("trial", sa.column("session_id"), sa.column("image_id"))
_SESSION = sa.table("session", sa.column("id"), sa.column("imported", sa.JSON))
_MODEL = sa.table("model", sa.column("id"), sa.column("active_number"))
_VERSION = sa.table(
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
    """Gives every image its look, and lists the ids of each picture that has copies, the oldest first."""

    def read_thumbnail(image_id: str) -> bytes:
        query = sa.select(_THUMBNAIL.c.jpeg).where(_THUMBNAIL.c.image_id == int(image_id))
        return bytes(connection.execute(query).scalar_one())

    ids = connection.scalars(sa.select(_THUMBNAIL.c.image_id).order_by(_THUMBNAIL.c.image_id)).all()
    originals = Originals(len(ids), read_thumbnail)
    groups: dict[str, list[int]] = {}
    for image_id in ids:
        thumbnail = read_thumbnail(image_id)
        try:
            look = look_of(thumbnail)
        except OSError:  # It was erased, or is damaged. Neither may keep the study from opening.
            continue
        connection.execute(sa.update(_IMAGE).where(_IMAGE.c.id == image_id).values(look=look))
        original = originals.find(look, thumbnail)
        if original is None:
            originals.add(str(image_id), look)
        groups.setdefault(original or str(image_id), []).append(image_id)
    return [group for group in groups.values() if len(group) > 1]


def _merge(connection: sa.Connection, group: list[int]) -> set[int]:
    """Makes a group one picture, a test image if any of them was. Gives the sessions whose scores that voids."""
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
    versions = connection.execute(sa.select(_VERSION)).all()
    models = {version.model_id for version in versions if not version.outdated and voided & set(version.sessions)}
    connection.execute(sa.update(_VERSION).where(_VERSION.c.model_id.in_(models)).values(outdated=True))
    connection.execute(sa.update(_MODEL).where(_MODEL.c.id.in_(models)).values(active_number=None))

    learned = {session for version in versions for session in version.sessions}
    for session_id, imported in connection.execute(
        sa.select(_SESSION).where(_SESSION.c.id.in_(voided & learned))
    ).all():
        remark = {"code": "test_image_copies", "message": _REMARK, "holds": False}
        told = imported | {"flags": [*imported["flags"], remark]}
        connection.execute(sa.update(_SESSION).where(_SESSION.c.id == session_id).values(imported=told))


def merge_copies(connection: sa.Connection) -> None:
    """Puts all copies of a picture on one side of the split, and sets aside the versions that had them on both."""
    voided: set[int] = set()
    for group in _find_groups(connection):
        voided |= _merge(connection, group)
    _start_again(connection, voided)
