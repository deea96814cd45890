"""An image is training, validation or test for the life of the study, and so are its copies and its edits.

A copy counts as the same image. An edit is another image, in the same group. If a group turns out to lie on both sides
of the split, no split changes, and its test images are no longer scored.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet
from sqlalchemy import func, select, update

from voxelkeep.errors import InputError
from voxelkeep.io.image_copies import CopyIndex, is_same_image
from voxelkeep.io.image_edits import describe, find_edits
from voxelkeep.io.image_lists import read_name_list
from voxelkeep.io.naming import subjects_in
from voxelkeep.io.stimuli import Stimuli, StimulusImage, open_stimuli
from voxelkeep.metrics.scores import POOL, Split
from voxelkeep.progress import Progress
from voxelkeep.store.database import Db, Store, Transaction, read_settings
from voxelkeep.store.lookup import leaked_images, subjects, test_images
from voxelkeep.store.records import Flag
from voxelkeep.store.tables import ERASED, ImageRow, SessionRow, ThumbnailRow, TrialRow
from voxelkeep.text import counted, some

_SHARE = 0.1  # of the images are test images, and as many are validation images
_LABEL_LENGTH = 16  # hexadecimal digits
# The split of a new image that joins several groups. No model may learn an edit of a test image.
_PRECEDENCE: tuple[Split, ...] = ("test", "train", "validation")
_GROUPED_AT_ONCE = 5000
_LEAKED = "edit_in_training"
_IS_UNGROUPED = ImageRow.descriptor.is_(None) & ImageRow.look.is_not(None) & ImageRow.copy_of.is_(None)


def split_by_hash(identity: str, test_images_listed: bool) -> Split:
    """Draws an image's split from the hash of its pixels. No test image is drawn if the study lists its own."""
    draw = int(identity[:12], 16) / 16**12  # from 0 to 1
    if draw < _SHARE and not test_images_listed:
        return "test"
    return "validation" if _SHARE <= draw < 2 * _SHARE else "train"


def _own_label(identity: str) -> str:
    return identity[:_LABEL_LENGTH]


def group_of(image: ImageRow) -> str:
    """Gives the label of an image's group, even if it is alone. That is the start of its first image's identity."""
    return image.edit_group or _own_label(image.identity)


def listed_names(stimuli: Stimuli, listing: Path, reason: str = "") -> list[str]:
    """Finds the images that a text file lists. If any is missing it refuses, and adds the `reason`."""
    names = {label: stimuli.find(label) for label in read_name_list(listing)}
    missing = [label for label, name in names.items() if name is None]
    if missing:
        raise InputError(
            "missing_images",
            f"{len(missing):,} of the {len(names):,} names in {listing.name} are not in {stimuli.path}: "
            f"{some(missing)}. {reason}".strip(),
        )
    return [name for name in names.values() if name]


def read_listed_images(stimuli: Stimuli, listing: Path, progress: Progress) -> list[StimulusImage]:
    """Reads the images that a list of test images names."""
    reason = "All test images must be present from the start, so that none of them is ever used for training."
    return list(stimuli.load_many(listed_names(stimuli, listing, reason), progress).values())


class AssignedSplit(NamedTuple):
    """An image's split, and the image whose split it shares."""

    original: str  # the identity of the image that it is a copy of, or else its own
    split: Split


def _stored_thumbnail(db: Db, identity: str) -> bytes:
    return db.execute(select(ThumbnailRow.jpeg).join(ImageRow).where(ImageRow.identity == identity)).scalar_one()


def _find_originals(db: Db, new: Sequence[StimulusImage]) -> dict[str, str]:
    """Gives each new image's original, by identity: one that the study knows, an earlier new one, or itself."""
    if not new:
        return {}
    new_thumbnails = {image.identity: image.thumbnail for image in new}

    def read_thumbnail(identity: str) -> bytes:
        return new_thumbnails.get(identity) or _stored_thumbnail(db, identity)

    known = db.execute(select(ImageRow.identity, ImageRow.look, ImageRow.name).where(ImageRow.copy_of.is_(None))).all()
    namesakes = {row.name: row.identity for row in known if row.look}
    originals = CopyIndex(len(known) + len(new), read_thumbnail)
    for row in known:
        if row.look:
            originals.add(row.identity, row.look)

    original_of = {}
    for image in new:
        found = namesakes.get(image.name)
        if not found or not is_same_image(read_thumbnail(found), image.thumbnail):
            found = originals.find(image.look, image.thumbnail)
        original_of[image.identity] = found or image.identity
        if not found:
            originals.add(image.identity, image.look)
    return original_of


class _Grouping(NamedTuple):
    """What looking for the edits of some images found. Images are given by their identities."""

    descriptors: dict[str, bytes]  # of the images that were looked up
    groups: dict[str, list[str]]  # by label: the images of each group with more than one, the oldest first


def _group(db: Db, thumbnails: Mapping[str, bytes]) -> _Grouping:
    """Looks for the edits of the images with these thumbnails, among each other and among the grouped images."""
    columns = select(ImageRow.identity, ImageRow.descriptor, ImageRow.edit_group)
    known = db.execute(columns.where(ImageRow.copy_of.is_(None)).order_by(ImageRow.id)).all()
    labels = {identity: label for identity, _, label in known if label}
    groups = DisjointSet([*(row.identity for row in known), *thumbnails])
    first_with_label: dict[str, str] = {}
    for identity, label in labels.items():
        groups.merge(first_with_label.setdefault(label, identity), identity)

    def read_thumbnail(identity: str) -> bytes:
        return thumbnails[identity] if identity in thumbnails else _stored_thumbnail(db, identity)

    described = {identity: describe(thumbnail) for identity, thumbnail in thumbnails.items()}
    stored = {identity: descriptor for identity, descriptor, _ in known if descriptor}
    find_edits(stored | described, list(described), read_thumbnail, groups)

    members = defaultdict(list)
    for identity in groups:
        members[groups[identity]].append(identity)
    by_label = {labels.get(each[0]) or _own_label(each[0]): each for each in members.values() if len(each) > 1}
    return _Grouping(described, by_label)


def _store_grouping(db: Db, grouping: _Grouping) -> None:
    rows = {row.identity: row for row in db.execute(select(ImageRow.identity, ImageRow.id, ImageRow.edit_group))}
    changes: list[dict[str, object]] = [
        {"id": rows[identity].id, "descriptor": descriptor} for identity, descriptor in grouping.descriptors.items()
    ]
    for label, members in grouping.groups.items():
        changes += [{"id": rows[each].id, "edit_group": label} for each in members if rows[each].edit_group != label]
    if changes:
        db.execute(update(ImageRow), changes)


def _ungrouped_thumbnails(db: Db, limit: int | None = None) -> dict[str, bytes]:
    """Reads, by identity, the thumbnails of the images that an earlier format left without a descriptor."""
    query = select(ImageRow.identity, ThumbnailRow.jpeg).join(ThumbnailRow).where(_IS_UNGROUPED)
    return dict(db.execute(query.order_by(ImageRow.id).limit(limit)).all())


def _state_of_images(db: Db) -> int:
    """Gives a number that changes with anything on which the split of a new image depends."""
    columns = (ImageRow.identity, ImageRow.name, ImageRow.split, ImageRow.edit_group, ImageRow.descriptor.is_(None))
    rows = db.execute(select(*columns).order_by(ImageRow.id))
    return hash((read_settings(db).test_images_listed, *map(tuple, rows)))


class SplitPlan(NamedTuple):
    """The splits that some images would get, and what registering them would store."""

    assigned: dict[str, AssignedSplit]  # by identity
    kept_together: list[list[str]]  # the names in each group that has any of the images, without personal ones
    grouping: _Grouping
    state: int  # of the study's images, when the plan was made


def plan_splits(db: Db, images: Iterable[StimulusImage], split: Split | None = None) -> SplitPlan:
    """Finds each image's original, edits and split. A new one with neither gets `split`, if that is given.

    It refuses a new image that is no copy under a name that the study knows.
    """
    known = db.execute(select(ImageRow.id, ImageRow.identity, ImageRow.name, ImageRow.split, ImageRow.copy_of)).all()
    identity_of = {row.id: row.identity for row in known}
    assigned = {row.identity: AssignedSplit(identity_of[row.copy_of or row.id], row.split) for row in known}
    by_identity = {image.identity: image for image in images}
    new = [image for identity, image in by_identity.items() if identity not in assigned]
    original_of = _find_originals(db, new)

    # Changed beyond recognition, a test image would count as a new image, and could be trained on.
    new_names = {image.name for image in new if original_of[image.identity] not in assigned}
    if changed := sorted(new_names & {row.name for row in known}):
        raise InputError(
            "images_changed",
            f"The study already has different images with these names: {some(changed)}. If the files were edited, "
            "restore the originals. If they are new images, give them new names.",
        )

    names = {row.identity: row.name for row in known if row.name != ERASED}
    thumbnails = _ungrouped_thumbnails(db)
    for identity, image in by_identity.items():
        original = original_of.get(identity) or assigned[identity].original
        if original not in names:  # It is new, or it was erased and comes back.
            thumbnails[original] = image.thumbnail
            names[original] = image.name
    grouping = _group(db, thumbnails) if thumbnails else _Grouping({}, {})

    listed = read_settings(db).test_images_listed
    for label, members in grouping.groups.items():
        taken = {assigned[member].split for member in members if member in assigned}
        shared = min(taken, key=_PRECEDENCE.index, default=split or split_by_hash(label, listed))
        for member in members:
            assigned.setdefault(member, AssignedSplit(member, shared))
    for identity, original in original_of.items():
        if original == identity:
            assigned.setdefault(identity, AssignedSplit(identity, split or split_by_hash(identity, listed)))
        else:
            assigned[identity] = assigned[original]

    own = {identity: assigned[identity] for identity in by_identity}
    return SplitPlan(own, _kept_together(grouping, names, own), grouping, _state_of_images(db))


def _kept_together(grouping: _Grouping, names: Mapping[str, str], own: Mapping[str, AssignedSplit]) -> list[list[str]]:
    originals = {assignment.original for assignment in own.values()}
    named_groups = []
    for members in grouping.groups.values():
        if originals.isdisjoint(members):
            continue
        # Another subject's personal image must leave no name in these notes, where erasing would miss it.
        shown = [each for each in members if each in originals or (each in names and not subjects_in(names[each]))]
        others = ["an earlier image"] if len(shown) < len(members) else []
        named_groups.append([*(names[member] for member in shown), *others])
    return named_groups


def assign_splits(db: Db, images: Iterable[StimulusImage]) -> dict[str, AssignedSplit]:
    """Gives each image's original and split, by identity, as `plan_splits` finds them."""
    return plan_splits(db, images).assigned


def register_images(
    db: Db, images: Iterable[StimulusImage], split: Split | None = None, plan: SplitPlan | None = None
) -> dict[str, int]:
    """Adds images to the study. Returns, by identity, each one's id or that of its original.

    A new one gets `split`, if that is given. One that is known, a copy or an edit keeps the split that it has.
    A `plan` for the same images is followed, unless the study's images have changed since it was made.
    """
    by_identity = {image.identity: image for image in images}
    if plan is None or plan.state != _state_of_images(db):
        plan = plan_splits(db, by_identity.values(), split)
    assigned = plan.assigned
    rows = {row.identity: row for row in db.scalars(select(ImageRow))}
    for identity, assignment in assigned.items():
        if identity not in rows:
            rows[identity] = ImageRow(identity=identity, name=ERASED, split=assignment.split)
            db.add(rows[identity])
    db.flush()

    for identity, image in by_identity.items():
        row = rows[identity]
        original = rows[assigned[identity].original]
        if original is not row:
            row.copy_of = original.id
        # A new row starts out as an erased one does. A copy that is shown again brings its original back too.
        for emptied in (row, original):
            if emptied.name == ERASED:
                db.merge(ThumbnailRow(image_id=emptied.id, jpeg=image.thumbnail))
                emptied.look = image.look
                emptied.name = image.name
        row.name = image.name  # The latest name is the one under which the file can be found.
    _store_grouping(db, plan.grouping)
    return {identity: rows[assignment.original].id for identity, assignment in assigned.items()}


def _leak_flag(names: list[str]) -> Flag:
    message = (
        f"This session shows {counted(len(names), 'test image')} with an edited version among the training or "
        f"validation images: {some(names)}. Those trials are left out of new scores. The scores of earlier model "
        "versions include them, and may be too high."
    )
    return Flag(code=_LEAKED, message=message)


def flag_leaks(db: Db) -> None:
    """Puts a remark on each session whose test trials are not all scored, and takes it off the others."""
    names = defaultdict(list)
    if leaked := leaked_images(db):
        shown = select(TrialRow.session_id, TrialRow.image_id, TrialRow.image_name).join(ImageRow).distinct()
        for session_id, image_id, name in db.execute(shown.where(ImageRow.edit_group.is_not(None))):
            if image_id in leaked:
                names[session_id].append(name)
    for session in db.scalars(select(SessionRow).where(SessionRow.current)):
        flags = [flag for flag in session.flags.files if flag.code != _LEAKED]
        if session.id in names:
            flags.append(_leak_flag(sorted(names[session.id])))
        if flags != list(session.flags.files):
            session.set_flags(files=flags)


def group_earlier_images(store: Store, write: Transaction, progress: Progress) -> None:
    """Finds the edits among the images of a study from an earlier format. It holds no lock while it looks."""
    with store.read() as db:
        count = db.scalar(select(func.count(ImageRow.id)).where(_IS_UNGROUPED)) or 0
    for done in range(0, count, _GROUPED_AT_ONCE):
        progress("Looking for edited versions among the study's images", done / count)
        with store.read() as db:
            state = _state_of_images(db)
            grouping = _group(db, _ungrouped_thumbnails(db, _GROUPED_AT_ONCE))
        with write() as db:
            if state != _state_of_images(db):
                grouping = _group(db, _ungrouped_thumbnails(db, _GROUPED_AT_ONCE))
            _store_grouping(db, grouping)
            flag_leaks(db)


def _drawn_test_images(store: Store, stimuli: Stimuli, progress: Progress) -> Iterator[StimulusImage]:
    """Yields the stimuli that the study does not know, and that their own hash would make test images."""
    with store.read() as db:
        known_names = set(db.scalars(select(ImageRow.name)))
        subject_names = {subject.name.casefold() for subject in subjects(db)}
        seen_identities = set(db.scalars(select(ImageRow.identity)))
        found = 0
        wanted = POOL - len(test_images(db))
    for name in stimuli.names:
        progress("Looking for test images to fill the pool", min(1, found / max(1, wanted)))
        if not subjects_in(name) <= subject_names:  # It may be a personal image of someone who has withdrawn.
            continue
        if name in known_names:
            continue
        try:
            image = stimuli.load(name)
        except InputError:  # A damaged file matters only if a session shows it.
            continue
        if image.identity not in seen_identities:
            seen_identities.add(image.identity)
            if split_by_hash(image.identity, test_images_listed=False) == "test":
                found += 1
                yield image


def learnable_images(db: Db, plan: SplitPlan) -> set[str]:
    """Gives the identities of the images that a model may learn, and of their edits among those of the `plan`."""
    learnable = set(db.scalars(select(ImageRow.identity).where(ImageRow.split != "test")))
    learnable.update(db.get_one(ImageRow, image).identity for image in leaked_images(db))
    for members in plan.grouping.groups.values():
        if not learnable.isdisjoint(members):
            learnable.update(members)
    return learnable


def _add_to_pool(db: Db, images: Sequence[StimulusImage]) -> None:
    """Registers those of the images that would be test images, and are no edit of one that a model may learn."""
    plan = plan_splits(db, images)
    learnable = learnable_images(db, plan)
    fitting = [image for image in images if plan.assigned[image.identity].original not in learnable]
    register_images(db, fitting, plan=plan if len(fitting) == len(images) else None)


def find_unshown_test_images(store: Store, write: Transaction, progress: Progress) -> None:
    """Fixes the pool before any training, and looks through the stimuli until there are enough images to fill it."""
    group_earlier_images(store, write, progress)
    with write() as db:
        flag_leaks(db)  # An image that arrived late, or an erasure, may have changed them.
        settings = read_settings(db)
        wanted = POOL - len(test_images(db))
    if settings.test_images_listed or wanted <= 0 or not store.locate(settings.images).exists():
        return

    drawn = _drawn_test_images(store, open_stimuli(store.locate(settings.images)), progress)
    while found := list(islice(drawn, max(0, wanted))):
        with write() as db:
            _add_to_pool(db, found)
            wanted = POOL - len(test_images(db))
