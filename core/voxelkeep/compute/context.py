"""Turns rows into the specs that steps take, and makes the targets that they need."""

from collections.abc import Collection, Sequence

from sqlalchemy import select

from voxelkeep.compute.gathering import shown_images
from voxelkeep.errors import InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.decoders import Decoder
from voxelkeep.progress import Progress
from voxelkeep.recipes import TargetKind
from voxelkeep.states import Split
from voxelkeep.store.arrays import Targets
from voxelkeep.store.database import Db
from voxelkeep.store.tables import ImageRow, StudyRow, TargetFileRow
from voxelkeep.tasks.embedding import Embedder
from voxelkeep.tasks.loading import Loader, this_device
from voxelkeep.tasks.specs import SessionSpec, TaskData, VersionSpec

_IMAGES_PER_FILE = 1024
_Image = tuple[int, str, str]  # id, identity, name


class JobContext:
    def __init__(self, lease: Lease) -> None:
        self.lease, self.store = lease, lease.store
        self.device = this_device()
        settings = self.store.settings()
        self.images = self.store.locate(settings.images)
        self.embedder = Embedder(self.store.clip_source(settings), self.device)

    def _survey(self, needed: set[int], kind: TargetKind) -> tuple[dict[int, Split], list[str], list[_Image]]:
        """The images' splits, the files that hold their targets, and the images that have none yet."""
        with self.store.read() as db:
            columns = select(ImageRow.id, ImageRow.identity, ImageRow.name, ImageRow.split)
            images = [row for row in db.execute(columns.order_by(ImageRow.identity)) if row.id in needed]
            stored = db.scalars(select(TargetFileRow).where(TargetFileRow.kind == kind)).all()
        have = {image for file in stored for image in file.images}
        return (
            {image.id: image.split for image in images},
            [file.path for file in stored if not needed.isdisjoint(file.images)],
            [(image.id, image.identity, image.name) for image in images if image.id not in have],
        )

    def count_unembedded(self, sessions: Sequence[SessionSpec], pool: Collection[int], kind: TargetKind) -> int:
        return len(self._survey(shown_images(sessions).union(pool), kind)[2])

    def task_data(
        self, voxels: int, sessions: Sequence[SessionSpec], pool: Collection[int], kind: TargetKind, progress: Progress
    ) -> TaskData:
        splits, paths, missing = self._survey(shown_images(sessions).union(pool), kind)
        for start in range(0, len(missing), _IMAGES_PER_FILE):
            batch = missing[start : start + _IMAGES_PER_FILE]
            part = progress.part(start / len(missing), (start + len(batch)) / len(missing))
            paths.append(self._store_targets(kind, batch, part))
        return TaskData(voxels=voxels, sessions=list(sessions), splits=splits, target_files=paths)

    def embed_again(self, kind: TargetKind, ids: Sequence[int], progress: Progress) -> str:
        with self.store.read() as db:
            images = [(row.id, row.identity, row.name) for row in (db.get_one(ImageRow, image) for image in ids)]
        return self._store_targets(kind, images, progress)

    def pin_weights(self, db: Db) -> None:
        study = db.get_one(StudyRow, 1)
        if study.clip_key not in (None, self.embedder.key):
            raise InputError("The CLIP weights are not those that this study's targets came from. Put them back.")
        study.clip_key = self.embedder.key

    def _store_targets(self, kind: TargetKind, images: Sequence[_Image], progress: Progress) -> str:
        progress("Embedding images with CLIP", 0, device=self.device.name)
        values = self.embedder.embed(kind, self.images, [(identity, name) for _, identity, name in images], progress)
        ids = [image[0] for image in images]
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
        loader = Loader(self.store.files, self.task_data(voxels, sessions, pool, version.recipe.target, progress))
        return loader.decoder(version, self.device), loader
