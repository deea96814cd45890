"""What a job works with, and the making of the targets that its tasks need."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.decoders import Decoder, image_key
from voxelkeep.learning.device import Device
from voxelkeep.learning.recipes import TargetKind, parse_recipe
from voxelkeep.metrics.scores import POOL, Split
from voxelkeep.progress import Progress
from voxelkeep.qc.behaviour import dcl_weight
from voxelkeep.qc.scan import reference_trials
from voxelkeep.store.arrays import Targets
from voxelkeep.store.database import Db, Store
from voxelkeep.store.lookup import test_images, trials_of, weights_path
from voxelkeep.store.records import VersionRecord
from voxelkeep.store.tables import ImageRow, SessionRow, StudyRow, TargetFileRow, ThumbnailRow, VersionRow
from voxelkeep.tasks.embedding import Embedder
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.running import this_cpu, this_device
from voxelkeep.tasks.specs import SessionSpec, TaskData, VersionSpec

# -- Turns rows of the database into the specs that tasks take.


def session_spec(db: Db, session: SessionRow) -> SessionSpec:
    """Describes a session and its trials for a task."""
    trials = trials_of(db, session.id)
    return SessionSpec(
        id=session.id,
        path=session.path,
        weight=session.quality["weight"],
        activation_weight=dcl_weight(session.quality["activation"]),
        images=[trial.image_id for trial in trials],
        runs=[trial.run for trial in trials],
        kept=[trial.exclusion is None for trial in trials],
        reference=reference_trials(trials).tolist(),
    )


def version_spec(version: VersionRow) -> VersionSpec:
    """Describes a version for a task that loads it."""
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

    They are the test images that were shown, filled up with the study's oldest others, so that new ones change nothing.
    """
    candidates = test_images(db)
    shown = shown_images(sessions)
    pool = [image for image in candidates if image in shown]
    others = [image for image in candidates if image not in shown]
    room = max(0, POOL - len(pool))
    return pool + others[:room]


# -- What a job works with, and the making of the targets that its tasks need.


_IMAGES_PER_FILE = 1024


class _Image(NamedTuple):
    id: int
    identity: str
    name: str


class _Survey(NamedTuple):
    """What the study has of the images that a task needs."""

    splits: dict[int, Split]
    keys: list[int]
    target_files: list[str]
    unembedded: list[_Image]


def _choose_device(lease: Lease) -> Device:
    device = this_cpu() if lease.keeps_off_the_gpu else this_device()
    if device.gpu_problem:
        lease.warn(f"{device.gpu_problem} The CPU was used. Checking this computer shows the cure.")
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
        # The embedder must not refer back to this, or CLIP would stay in memory after the job.
        source = self.store.clip_source(settings)
        self.embedder = Embedder(source, self._device, partial(_read_thumbnail, self.store))

    @property
    def device(self) -> Device:
        """The device. It is chosen at its first use, so that a job whose work is elsewhere opens no GPU here."""
        return self._device()

    def _survey(self, sessions: Sequence[SessionSpec], pool: Collection[int], kind: TargetKind) -> _Survey:
        """Looks up the images of the sessions and the pool, and the files that hold their targets."""
        needed = shown_images(sessions).union(pool)
        with self.store.read() as db:
            query = select(ImageRow.id, ImageRow.identity, ImageRow.name, ImageRow.split).order_by(ImageRow.identity)
            images = [row for row in db.execute(query) if row.id in needed]
            target_files = db.scalars(select(TargetFileRow).where(TargetFileRow.kind == kind)).all()
        embedded = {image for file in target_files for image in file.images}
        return _Survey(
            splits={image.id: image.split for image in images},
            keys=[image_key(image.identity) for image in images],
            target_files=[file.path for file in target_files if not needed.isdisjoint(file.images)],
            unembedded=[_Image(image.id, image.identity, image.name) for image in images if image.id not in embedded],
        )

    def count_unembedded(self, sessions: Sequence[SessionSpec], pool: Collection[int], kind: TargetKind) -> int:
        """Counts the images of the sessions and the pool for which the study has no target of this kind yet."""
        return len(self._survey(sessions, pool, kind).unembedded)

    def task_data(
        self, voxels: int, sessions: Sequence[SessionSpec], pool: Collection[int], kind: TargetKind, progress: Progress
    ) -> TaskData:
        """Gathers a task's data. Targets that the study lacks are made and stored first."""
        splits, keys, target_files, unembedded = self._survey(sessions, pool, kind)
        for batch, part in progress.batches(unembedded, _IMAGES_PER_FILE):
            target_files.append(self._store_targets(kind, batch, part))
        return TaskData(
            voxels=voxels, sessions=list(sessions), splits=splits, keys=keys, target=kind, target_files=target_files
        )

    def embed_again(self, kind: TargetKind, ids: Sequence[int], progress: Progress) -> str:
        """Makes a file of targets anew from its images, and returns its path."""
        images = []
        with self.store.read() as db:
            for image_id in ids:
                row = db.get_one(ImageRow, image_id)
                images.append(_Image(row.id, row.identity, row.name))
        return self._store_targets(kind, images, progress)

    def pin_weights(self, db: Db) -> None:
        """Ties the study to the CLIP weights in use, or refuses if it is tied to others."""
        study = db.get_one(StudyRow, 1)
        if study.clip_key not in (None, self.embedder.key):
            raise InputError(
                "clip_changed", "The CLIP weights are not those that this study's targets came from. Put them back."
            )
        study.clip_key = self.embedder.key

    def _store_targets(self, kind: TargetKind, images: Sequence[_Image], progress: Progress) -> str:
        """Embeds images, and records their targets as one file of the study. Returns its path."""
        progress("Embedding images with CLIP", device=self.device.name)
        with self.store.read() as db:
            query = select(ImageRow.copy_of, ImageRow.identity, ImageRow.name).where(ImageRow.copy_of.is_not(None))
            copies = db.execute(query.order_by(ImageRow.id)).all()
        files = {image.id: [(image.identity, image.name)] for image in images}
        for copy in copies:
            if copy.copy_of in files:
                files[copy.copy_of].append((copy.identity, copy.name))
        named_images = [self.embedder.at_hand(self.images, files[image.id]) for image in images]
        values = self.embedder.embed(kind, self.images, named_images, progress)
        ids = [image.id for image in images]
        with self.lease.write() as db:
            self.pin_weights(db)
            path = self.store.files.write(f"targets/{kind}", ".npz", Targets.of(ids, values).to_bytes())
            if not db.scalar(select(TargetFileRow.id).where(TargetFileRow.path == path)):
                db.add(TargetFileRow(kind=kind, images=ids, path=path))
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
        data = self.task_data(voxels, sessions, pool, kind=version.recipe.target, progress=progress)
        loader = Loader(self.store.files, data)
        return loader.decoder(version, self.device), loader
