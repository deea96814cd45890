"""Indexes a folder of images, or embeddings that were computed elsewhere, as a gallery."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.intake.embeddings import open_embeddings, row_names, unit_rows
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import identity, open_stimuli
from voxelkeep.jobs.queue import Lease
from voxelkeep.jobs.workbench import Workbench
from voxelkeep.progress import Progress
from voxelkeep.recipes import LinearRecipe
from voxelkeep.settings import GallerySource
from voxelkeep.store.galleries import Catalogue, write_gallery
from voxelkeep.store.lookup import record_event, require_new_gallery
from voxelkeep.store.tables import GalleryRow

_IMAGES_AT_ONCE = 256


def _catalogue(folder: Path, progress: Progress) -> tuple[Catalogue, list[str]]:
    """Also what was left out, in words. One bad file among a million must not stop the rest."""
    stimuli, names, unreadable = open_stimuli(folder), dict[str, str](), []
    for index, name in enumerate(stimuli.names):
        progress("Reading images", index / len(stimuli.names))
        try:
            names.setdefault(identity(stimuli.open(name)), name)
        except InputError:
            unreadable.append(name)
    if not names:
        raise InputError(f"{folder} has no image that can be read.")
    notes = [f"Left out, as unreadable: {some(unreadable)}."] if unreadable else []
    if copies := len(stimuli.names) - len(unreadable) - len(names):
        notes.append(f"Left out, as the same picture under another name: {wording.counted(copies, 'file')}.")
    return Catalogue(names=list(names.values()), identities=list(names)), notes


def _embedded(bench: Workbench, folder: Path, catalogue: Catalogue, progress: Progress) -> Iterator[NDArray[Any]]:
    pairs = list(zip(catalogue.identities or (), catalogue.names, strict=True))
    for start in range(0, len(pairs), _IMAGES_AT_ONCE):
        batch = pairs[start : start + _IMAGES_AT_ONCE]
        part = progress.part(start / len(pairs), (start + len(batch)) / len(pairs))
        part("Embedding images with CLIP", 0, device=bench.device.name)
        # One pass of CLIP gives both, and a search then finds its candidates' targets cached.
        bench.embedder.embed(LinearRecipe().target, folder, batch, part)
        yield from unit_rows(bench.embedder.embed("class", folder, batch, part.part(1, 1))[:, 0], folder.name)


def _copied(embeddings: NDArray[Any], name: str, progress: Progress) -> Iterator[NDArray[np.float32]]:
    done = 0
    for rows in unit_rows(embeddings, name):
        progress("Indexing", (done := done + len(rows)) / len(embeddings))
        yield rows


def run(lease: Lease, progress: Progress) -> None:
    bench, source = Workbench(lease), GallerySource(**lease.arguments)
    size, notes = bench.embedder.class_size, list[str]()
    if source.embeddings:
        embeddings = open_embeddings(source.embeddings, size)
        catalogue = Catalogue(names=row_names(len(embeddings), source.names, source.images))
        chunks = _copied(embeddings, source.embeddings.name, progress)
    else:
        assert source.images
        catalogue, notes = _catalogue(source.images, progress.part(0, 0.05))
        chunks = _embedded(bench, source.images, catalogue, progress.part(0.05, 1))
    vectors, names = write_gallery(lease.store.files, catalogue, size, chunks)
    images, count = source.images and lease.store.portable(source.images), len(catalogue.names)
    with lease.write() as db:
        require_new_gallery(db, source.name)
        bench.pin_weights(db)
        db.add(GalleryRow(name=source.name, size=count, images=images, vectors_path=vectors, names_path=names))
        record_event(db, f"Added the gallery {source.name}")
        lease.add_result(db, " ".join([f"The gallery {source.name} has {wording.counted(count, 'image')}.", *notes]))
