"""Verifies a study: checks the database and every file's hash, and rebuilds the damaged files that can be derived."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from sqlalchemy import delete, select

from voxelkeep import jobs, tasks
from voxelkeep.errors import DamagedDatabase, DamagedStudy, Fix, InputError
from voxelkeep.io.files import reading
from voxelkeep.io.stimuli import is_image_name
from voxelkeep.jobs.client import Jobs, Watcher
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.maintenance.cleanup import sweep, try_to_finish_interrupted_commands
from voxelkeep.progress import Progress
from voxelkeep.searches.galleries import read_catalogue
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.inventory import StoredFile, files_under, stored_files, stored_paths
from voxelkeep.store.layout import OWN_FOLDERS, REPORTS, file_digest, has_recorded_name, is_own
from voxelkeep.store.lookup import all_subjects, galleries, record_event
from voxelkeep.store.outputs import is_in_a_draft
from voxelkeep.store.tables import ERASED, ImageRow, TargetFileRow, VersionRow
from voxelkeep.study.models import is_retired_version, recorded_donors
from voxelkeep.study.updates import update_spec
from voxelkeep.text import counted, some
from voxelkeep.vision.catalog import CLIP_MODELS
from voxelkeep.vision.weights import CONFIG, WEIGHTS

# For the files that cannot be derived from others in the study.
_FIX_BY_KIND = {
    "betas": "Restore a backup, or replace the session with its original files.",
    "galleries": "Remove the gallery, and add it again.",
}
_UNFINISHED = (
    "The removal of a subject is not finished, so some of the subject's files are still here. Voxelkeep tries again "
    "with each command, and needs free space and permission to delete those files."
)


# Loose files: the lab's stimuli, gallery images and CLIP weights in the study's folder. They have no hash to check.


def _stimuli_and_clip(db: Db, store: Store) -> Iterator[Path]:
    """Yields the files of the images, if their folder lies in the study, and of the study's own CLIP weights."""
    settings = read_settings(db)
    if store.holds(settings.images):
        images = Path(settings.images)
        for name in db.scalars(select(ImageRow.name).where(ImageRow.name != ERASED)):
            yield images / name if is_image_name(name) else images  # NSD's images are all in one file.
    if settings.clip not in CLIP_MODELS:
        yield from (Path(settings.clip, name) for name in (CONFIG, WEIGHTS))


def _gallery_images(db: Db, store: Store) -> Iterator[Path]:
    """Yields the images of the galleries whose folders lie in the study."""
    for gallery in galleries(db):
        if gallery.images and store.holds(gallery.images):
            with suppress(DamagedStudy):  # That is reported with the gallery's own files.
                names = read_catalogue(store.files, gallery.names_path).names
                yield from (Path(gallery.images, name) for name in names if is_image_name(name))


def _loose_files_in_use(db: Db, store: Store) -> list[StoredFile]:
    """Lists the files that the database says are in use, whether or not they are still there."""
    essential = {path.as_posix() for path in _stimuli_and_clip(db, store)}
    in_galleries = {path.as_posix() for path in _gallery_images(db, store)}
    return [
        StoredFile(path=name, kind="loose" if name in essential else "gallery picture", what=name)
        for name in sorted(essential | in_galleries)
        if store.holds(name)
    ]


def _files_beside_them(db: Db, store: Store) -> Iterator[str]:
    """Yields every file in the folders of the stimuli, the galleries' images, the CLIP weights and the reports."""
    settings = read_settings(db)
    gallery_folders = [gallery.images for gallery in galleries(db) if gallery.images]
    for place in (settings.images, settings.clip, REPORTS, *gallery_folders):
        if not store.holds(place):
            continue
        for path in (store.locate(place), *files_under(store.files, place)):
            name = path.relative_to(store.root).as_posix()
            is_ours = has_recorded_name(name) or is_in_a_draft(path)
            # Where the place is the study's whole folder, only its images count.
            belongs_to_place = place != "." or is_image_name(name)
            if path.is_file() and store.holds(name) and not is_ours and belongs_to_place:
                yield name


def loose_files(db: Db, store: Store) -> list[StoredFile]:
    """Lists all that a backup saves beside Voxelkeep's own files."""
    in_use = _loose_files_in_use(db, store)
    others = set(_files_beside_them(db, store)) - {file.path for file in in_use}
    return in_use + [StoredFile(path=name, kind="loose", what=name, is_needed=False) for name in sorted(others)]


def is_sound(store: Store, file: StoredFile) -> bool:
    """Says whether a loose file can be read. A needed file must also not be empty, and must decode if an image."""
    path = store.root / file.path
    try:
        with reading(path):
            if file.is_needed and is_image_name(path.name):
                with Image.open(path) as image:
                    image.load()
            else:
                file_digest(path)
    except InputError:
        return False
    return not file.is_needed or path.stat().st_size > 0


# Files that the database does not list. They are reported, and left alone.


@dataclass(frozen=True)
class Unlisted:
    """The files that the database does not list, by who wrote them. Paths are relative to the study."""

    own: list[str]  # Voxelkeep wrote these, perhaps for a newer database
    foreign: list[str]

    @property
    def remarks(self) -> list[str]:
        remarks = []
        if self.own:
            remarks.append(
                f"Voxelkeep wrote {counted(len(self.own), 'file')} that this database does not list: "
                f"{some(self.own)}. Such files are kept, since they may be newer than the database."
            )
        if self.foreign:
            remarks.append(
                f"The study's folders also hold {counted(len(self.foreign), 'other file')}: {some(self.foreign)}. "
                "Voxelkeep leaves such files alone, and backs up only the images that the study uses."
            )
        return remarks


def unlisted_files(store: Store) -> Unlisted:
    """Finds the files that the database does not list, apart from caches and those about to be recorded."""
    files = store.files
    paths = [path for folder in OWN_FOLDERS for path in files_under(files, folder)]
    # Read after the folders and in this order, so that a file that a job records meanwhile is not missed.
    in_progress = set(files.markers.found("unrecorded"))
    with store.read() as db:
        listed = stored_paths(db)

    present = {path.relative_to(files.root).as_posix() for path in paths}
    unlisted = Unlisted(own=[], foreign=[])
    for relative in sorted(present - listed - in_progress):
        if not is_own(files.root, relative):
            unlisted.foreign.append(relative)
        elif has_recorded_name(relative):
            unlisted.own.append(relative)
    return unlisted


# Repairing


class RepairRequest(JobRequest, frozen=True):
    """A request to rebuild damaged files from those that they were derived from."""

    kind = "repair"

    paths: list[str]  # relative to the study


def _rebuild(context: jobs.JobContext, path: str, progress: Progress) -> None:
    """Rebuilds a file of targets by embedding again, or a version's file by training again from its parent.

    A version's files are named by their hash, so the version is restored only if the result is identical to the bit.
    """
    with context.store.read() as db:
        targets = db.scalar(select(TargetFileRow).where(TargetFileRow.path == path))
        names_the_file = (VersionRow.weights_path == path) | (VersionRow.rankings_path == path)
        version = db.scalar(select(VersionRow).where(names_the_file))
        if version:
            if is_retired_version(version):
                raise InputError(
                    "retired_version", "This version was trained with a method that is no longer supported."
                )
            parent = None if version.is_restart else version.model.version(version.parent_number)
            update = update_spec(db, version, parent, version.pool, recorded_donors(db, version))

    if version:
        spec = update.model_copy(update={"data": context.with_targets(update.data, progress.paused())})
        tasks.run_update_task(context.store.files, spec, context.device, progress)
    elif targets:
        new_path = context.make_targets(targets.kind, targets.images, progress)
        if new_path != path:  # Another device rounds differently. The new file takes the old one's place.
            with context.lease.write() as db:
                context.store.files.markers.put("unrecorded", path)
                db.execute(delete(TargetFileRow).where(TargetFileRow.id == targets.id))


def run_repair(request: RepairRequest, lease: Lease, progress: Progress) -> None:
    """Rebuilds each of the damaged files that it can."""
    context = jobs.JobContext(lease)
    for path, part in progress.prefixed("Rebuilding: ").each(request.paths):
        try:
            _rebuild(context, path, part)
        except (DamagedStudy, InputError) as error:
            with lease.write() as db:
                lease.add_result(db, f"{path} cannot be rebuilt. {error.message}")
    with lease.write() as db:
        sweep(db, lease.store.files)
        record_event(db, f"Tried to rebuild {len(request.paths)} damaged files")


# Verifying


@dataclass(frozen=True)
class Damage:
    """One problem that was found, with a message that says what to do about it."""

    message: str
    rebuilt: bool = False
    is_harmless: bool = False  # Nothing in use needs the file.
    fixes: tuple[Fix, ...] = ()


def _problem(store: Store, file: StoredFile, shapes: dict[str, tuple[int, int]]) -> str | None:
    """Says what is wrong with a file, if anything is. Betas must also have the shape that `shapes` gives."""
    try:
        if file.kind != "betas":
            store.files.checked(file.path)
        elif read_betas(store.files, file.path).shape != shapes[file.path]:
            return f"The shape of the study's file {file.path} differs from the shape in the database."
    except DamagedStudy as error:
        return error.problem
    return None


def _damage(file: StoredFile, problem: str, rebuilt: bool) -> Damage:
    """Describes a file's problem, what the file holds, and what is left to do."""
    description = f"{problem} The file holds {file.what}."
    if rebuilt:
        return Damage(f"{description} It was rebuilt.", rebuilt=True)
    if not file.is_needed:
        return Damage(f"{description} No model in use needs it, so there is nothing to do.", is_harmless=True)
    fix = _FIX_BY_KIND.get(file.kind, "It could not be rebuilt. Restore a backup.")
    return Damage(f"{description} {fix}")


def verify(store: Store, jobs: Jobs, progress: Progress, watcher: Watcher | None) -> list[Damage]:
    """Checks the database and the files that it names, and rebuilds what can be derived. Returns all damage found."""
    try:
        store.check()
    except DamagedDatabase as error:  # Its list of files cannot be trusted either.
        return [Damage(error.message, fixes=error.fixes)]
    try_to_finish_interrupted_commands(store)
    damage = [Damage(_UNFINISHED) for _ in store.files.markers.found("removal")]

    with store.read() as db:
        files = stored_files(db)
        sessions = [session for subject in all_subjects(db) for session in subject.all_sessions]
        shapes = {session.path: (session.quality["trials"], session.subject.voxels) for session in sessions}
    problems = {}
    for file, part in progress.each(files):
        part(f"Checking {file.what}")
        if problem := _problem(store, file, shapes):
            problems[file] = problem

    derived = [file.path for file in problems if file.kind not in _FIX_BY_KIND]
    if derived and not store.is_read_only:
        with jobs.queueing() as db:
            job = submit(db, RepairRequest(paths=derived), "Rebuild damaged files")
        jobs.follow(job, watcher)

    with store.read() as db:
        still_listed = stored_paths(db)
    for file, problem in problems.items():
        was_replaced = file.path not in still_listed
        rebuilt = was_replaced or (file.path in derived and _problem(store, file, shapes) is None)
        damage.append(_damage(file, problem, rebuilt))
    return damage


def _verdict(store: Store) -> str:
    """Returns the verdict on a study whose own files are sound. The lab's images in it may still be lost."""
    with store.read() as db:
        in_use = _loose_files_in_use(db, store)
    lost = [file.path for file in in_use if not is_sound(store, file)]
    if not lost:
        return "The study is sound."
    return (
        "The database and Voxelkeep's own files are sound, but some of your images or CLIP weights in the study's "
        f"folder are missing or damaged: {some(lost)}. Restore them from your own copy or an earlier backup, or set "
        "their new location. Until then no backup is complete."
    )


def describe_findings(store: Store, damage: Sequence[Damage]) -> list[str]:
    """Describes what `verify` found. If all of it is harmless, it adds a verdict and remarks on unlisted files."""
    messages = [finding.message for finding in damage]
    if not all(finding.is_harmless for finding in damage):
        return messages
    return [_verdict(store), *messages, *unlisted_files(store).remarks]
