"""What a running job works with: the specs that describe database rows to a task, its device, and its CLIP targets."""

from collections.abc import Collection, Sequence
from functools import cache, partial

from sqlalchemy import select

from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.decoders import Decoder, image_key
from voxelkeep.learning.device import Device, choose_device, cpu
from voxelkeep.learning.recipes import TargetKind, parse_recipe
from voxelkeep.metrics.scores import POOL
from voxelkeep.progress import Progress
from voxelkeep.qc.behaviour import dcl_weight
from voxelkeep.qc.scan import reference_trials
from voxelkeep.store.arrays import Targets
from voxelkeep.store.database import Db, Store
from voxelkeep.store.lookup import leaked_images, require_pinned_weights, test_images, trials_of, weights_path
from voxelkeep.store.records import VersionRecord
from voxelkeep.store.tables import ImageRow, SessionRow, StudyRow, TargetFileRow, ThumbnailRow, VersionRow
from voxelkeep.tasks.embedding import Embedder
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec, TaskData, VersionSpec

_IMAGES_PER_FILE = 1024


def session_spec(db: Db, session: SessionRow) -> SessionSpec:
    trials = trials_of(db, session.id)
    leaked = leaked_images(db)
    return SessionSpec(
        id=session.id,
        path=session.path,
        weight=session.quality["weight"],
        activation_weight=dcl_weight(session.quality["activation"]),
        images=[trial.image_id for trial in trials],
        runs=[trial.run for trial in trials],
        kept=[trial.exclusion is None and trial.image_id not in leaked for trial in trials],
        reference=reference_trials(trials).tolist(),
        is_scored=session.confound is None,
    )


def version_spec(version: VersionRow) -> VersionSpec:
    recipe = parse_recipe(version.recipe)
    return VersionSpec(recipe=recipe, weights=weights_path(version), record=VersionRecord(**version.record))


def learned_specs(db: Db, version: VersionRow) -> list[SessionSpec]:
    """Describes every session that a version has learned."""
    return [session_spec(db, db.get_one(SessionRow, session)) for session in version.sessions]


def shown_images(sessions: Sequence[SessionSpec]) -> set[int]:
    """Collects the ids of the images shown in trials that are not excluded."""
    return {image for session in sessions for image in session.shown}


def pool_for(db: Db, sessions: Sequence[SessionSpec]) -> list[int]:
    """Chooses the images among which test trials are ranked.

    The pool is the test images that were shown, filled up with the study's oldest other test images, so that adding
    images to the study changes no score.
    """
    candidates = test_images(db)
    shown = shown_images(sessions)
    pool = [image for image in candidates if image in shown]
    others = [image for image in candidates if image not in shown]
    room = max(0, POOL - len(pool))
    return pool + others[:room]


def data_spec(
    db: Db, voxels: int, sessions: Sequence[SessionSpec], pool: Collection[int], kind: TargetKind
) -> TaskData:
    """Describes a task's data, with the target files that exist so far. `JobContext.with_targets` adds the rest."""
    needed = shown_images(sessions).union(pool)
    query = select(ImageRow.id, ImageRow.identity, ImageRow.split).order_by(ImageRow.identity)
    images = [row for row in db.execute(query) if row.id in needed]
    target_files = db.scalars(select(TargetFileRow).where(TargetFileRow.kind == kind))
    return TaskData(
        voxels=voxels,
        sessions=list(sessions),
        splits={image.id: image.split for image in images},
        keys=[image_key(image.identity) for image in images],
        target=kind,
        target_files=[file.path for file in target_files if not needed.isdisjoint(file.images)],
    )


def _choose_device(lease: Lease) -> Device:
    device = cpu() if lease.cpu_only else choose_device()
    if device.gpu_problem:
        lease.warn(f"{device.gpu_problem} The CPU was used. To see how to fix this, check this computer.")
    return device


def _read_thumbnail(store: Store, identity: str) -> bytes | None:
    with store.read() as db:
        return db.scalar(select(ThumbnailRow.jpeg).join(ImageRow).where(ImageRow.identity == identity))


class JobContext:
    """A running job's lease, store, device and CLIP."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.store = lease.store
        settings = self.store.settings()
        self.images = self.store.locate(settings.images)
        self._device = cache(partial(_choose_device, lease))
        # The embedder must not refer back to the context, or CLIP would stay in memory after the job.
        source = self.store.clip_source(settings)
        self.embedder = Embedder(source, self._device, partial(_read_thumbnail, self.store))

    @property
    def device(self) -> Device:
        """The device is chosen at its first use, so that a job whose tasks run elsewhere opens no GPU here."""
        return self._device()

    def images_without_targets(self, data: TaskData) -> list[int]:
        """Lists the ids of a task's images that none of its target files holds."""
        with self.store.read() as db:
            files = db.scalars(select(TargetFileRow).where(TargetFileRow.kind == data.target))
            embedded = {image for file in files if file.path in data.target_files for image in file.images}
        return [image for image in data.splits if image not in embedded]

    def with_targets(self, data: TaskData, progress: Progress) -> TaskData:
        """Makes the targets that a task's data lacks. That is slow, so no transaction may be open."""
        batches = progress.batches(self.images_without_targets(data), _IMAGES_PER_FILE)
        new_files = [self.make_targets(data.target, batch, part) for batch, part in batches]
        return data.model_copy(update={"target_files": data.target_files + new_files})

    def task_data(
        self, voxels: int, sessions: Sequence[SessionSpec], pool: Collection[int], kind: TargetKind, progress: Progress
    ) -> TaskData:
        """Describes a task's data, and makes the targets that it lacks."""
        with self.store.read() as db:
            data = data_spec(db, voxels, sessions, pool, kind)
        return self.with_targets(data, progress)

    def pin_weights(self, db: Db) -> None:
        """Ties the study to the CLIP weights in use, or refuses if it is tied to others."""
        require_pinned_weights(db, self.embedder.key)
        db.get_one(StudyRow, 1).clip_key = self.embedder.key

    def make_targets(self, kind: TargetKind, ids: Sequence[int], progress: Progress) -> str:
        """Embeds images, and records their targets as one file of the study. Returns the file's path."""
        progress("Embedding images with CLIP", device=self.device.name)
        with self.store.read() as db:
            query = select(ImageRow.id, ImageRow.copy_of, ImageRow.identity, ImageRow.name)
            rows = {row.id: row for row in db.execute(query.order_by(ImageRow.id))}
        copies = {image: [(rows[image].identity, rows[image].name)] for image in ids}  # the original first
        for row in rows.values():
            if row.copy_of in copies:
                copies[row.copy_of].append((row.identity, row.name))
        named_images = [self.embedder.first_available(self.images, copies[image]) for image in ids]
        values = self.embedder.embed(kind, self.images, named_images, progress)
        with self.lease.write() as db:
            self.pin_weights(db)
            path = self.store.files.write(f"targets/{kind}", ".npz", Targets.of(list(ids), values).to_bytes())
            if not db.scalar(select(TargetFileRow.id).where(TargetFileRow.path == path)):
                db.add(TargetFileRow(kind=kind, images=list(ids), path=path))
        self.store.files.recorded(path)
        return path

    def load(
        self,
        version: VersionSpec,
        voxels: int,
        sessions: Sequence[SessionSpec],
        pool: Collection[int],
        progress: Progress,
    ) -> tuple[Decoder, Loader]:
        """Loads a version's decoder, and a loader of the sessions and the pool, for use in this process."""
        data = self.task_data(voxels, sessions, pool, version.recipe.target, progress)
        loader = Loader(self.store.files, data)
        return loader.decoder(version, self.device), loader
