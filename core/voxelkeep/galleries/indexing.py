"""Indexes a folder of images, or embeddings that were computed elsewhere, as a gallery."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep import wording
from voxelkeep.compute.context import JobContext
from voxelkeep.errors import InputError
from voxelkeep.galleries.files import Catalogue, write_gallery
from voxelkeep.galleries.requests import GallerySource
from voxelkeep.intake.embeddings import open_embeddings, row_names, unit_rows
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import identity
from voxelkeep.jobs.lease import Lease
from voxelkeep.progress import Progress
from voxelkeep.recipes import LinearRecipe
from voxelkeep.store.lookup import record_event, require_new_gallery
from voxelkeep.store.tables import GalleryRow

_IMAGES_AT_ONCE = 256


@lru_cache(maxsize=1)
def _read_so_far(study: Path, job: int) -> dict[str, str | None]:
    """Kept by the worker while the job steps aside."""
    return {}


def _identities(
    context: JobContext, folder: Path, names: Sequence[str] | None, progress: Progress
) -> dict[str, str | None]:
    """None for a file that cannot be read, or whose name is not text."""
    stimuli, known = context.embedder.stimuli(folder), _read_so_far(context.store.root, context.lease.job)
    names = names or stimuli.names
    for index, name in enumerate(names):
        progress("Reading images", index / len(names))
        if known.get(name) is None:
            known[name] = None
            with suppress(InputError, UnicodeEncodeError):
                known[name] = identity(stimuli.open(name.encode().decode()))
    return {name: known[name] for name in names}


def _unreadable(identities: dict[str, str | None]) -> list[str]:
    return [name.encode(errors="replace").decode() for name, pixels in identities.items() if pixels is None]


def _catalogue(folder: Path, identities: dict[str, str | None]) -> tuple[Catalogue, list[str]]:
    """Also what was left out, in words. One bad file among a million must not stop the rest."""
    names, unreadable = dict[str, str](), _unreadable(identities)
    for name, pixels in identities.items():
        if pixels:
            names.setdefault(pixels, name)
    if not names:
        raise InputError(f"{folder} has no image that can be read.")
    notes = [f"Left out, as unreadable: {some(unreadable)}."] if unreadable else []
    if copies := len(identities) - len(unreadable) - len(names):
        notes.append(f"Left out, as the same picture under another name: {wording.counted(copies, 'file')}.")
    return Catalogue(names=list(names.values()), identities=list(names)), notes


def _embedded(context: JobContext, folder: Path, catalogue: Catalogue, progress: Progress) -> Iterator[NDArray[Any]]:
    pairs = list(zip(catalogue.identities or (), catalogue.names, strict=True))
    for start in range(0, len(pairs), _IMAGES_AT_ONCE):
        batch = pairs[start : start + _IMAGES_AT_ONCE]
        part = progress.part(start / len(pairs), (start + len(batch)) / len(pairs))
        part("Embedding images with CLIP", 0, device=context.device.name)
        # One pass of CLIP gives both, and a search then finds its candidates' targets cached.
        context.embedder.embed(LinearRecipe().target, folder, batch, part)
        yield from unit_rows(context.embedder.embed("class", folder, batch, part.part(1, 1))[:, 0], folder.name)


def _copied(embeddings: NDArray[Any], name: str, progress: Progress) -> Iterator[NDArray[np.float32]]:
    done = 0
    for rows in unit_rows(embeddings, name):
        progress("Indexing", (done := done + len(rows)) / len(embeddings))
        yield rows


def run_indexing(request: GallerySource, lease: Lease, progress: Progress) -> None:
    """Indexes a gallery, and records it."""
    context = JobContext(lease)
    size, notes = context.embedder.class_size, list[str]()
    if request.embeddings:
        embeddings = open_embeddings(request.embeddings, size)
        rows = row_names(len(embeddings), request.names, request.images)
        found = _identities(context, request.images, rows, progress.part(0, 0.9)) if request.images else {}
        if unreadable := _unreadable(found):
            raise InputError(f"These images in {request.images} cannot be read: {some(unreadable)}.")
        catalogue = Catalogue(names=rows, identities=[found[name] or "" for name in rows] if found else None)
        chunks = _copied(embeddings, request.embeddings.name, progress.part(0.9 * bool(found), 1))
    else:
        assert request.images
        catalogue, notes = _catalogue(
            request.images, _identities(context, request.images, None, progress.part(0, 0.05))
        )
        chunks = _embedded(context, request.images, catalogue, progress.part(0.05, 1))
    vectors, names = write_gallery(lease.store.files, catalogue, size, chunks)
    images, count = request.images and lease.store.portable(request.images), len(catalogue.names)
    with lease.write() as db:
        require_new_gallery(db, request.name)
        context.pin_weights(db)
        db.add(GalleryRow(name=request.name, size=count, images=images, vectors_path=vectors, names_path=names))
        record_event(db, f"Added the gallery {request.name}")
        lease.add_result(db, " ".join([f"The gallery {request.name} has {wording.counted(count, 'image')}.", *notes]))
    lease.store.files.recorded(vectors, names)
