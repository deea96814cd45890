"""Galleries: indexing a folder of images or a file of embeddings, reading the index, and removing it.

A gallery has two files. One holds its class tokens at unit length, and can be memory-mapped. The other is its
catalogue, which says which image each row is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from voxelkeep import jobs
from voxelkeep.errors import InputError
from voxelkeep.io.image_lists import open_embeddings, row_names, unit_rows
from voxelkeep.io.stimuli import identity
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.scheduling import delete_unrecorded_if_idle, require_idle
from voxelkeep.learning.recipes import LinearRecipe
from voxelkeep.progress import Progress
from voxelkeep.searches.requests import GallerySource
from voxelkeep.store.database import Store
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import get_gallery, record_event, require_new_gallery
from voxelkeep.store.tables import GalleryRow
from voxelkeep.text import counted, some

_IMAGES_AT_ONCE = 256
# By the file's name. None for a file that cannot be read, or whose name is not text.
_Identities = dict[str, str | None]


class Catalogue(BaseModel, frozen=True):
    """Which image each row of a gallery is: its name, and the identity of its pixels."""

    names: list[str]
    identities: list[str] | None = None  # None for embeddings that came without images


class GalleryPaths(NamedTuple):
    """Where a gallery's files are, relative to the study."""

    vectors: str
    names: str


def write_gallery(
    files: StudyFiles, catalogue: Catalogue, size: int, chunks: Iterable[NDArray[np.float32]]
) -> GalleryPaths:
    """Writes a gallery's files. The class tokens come in `chunks` (rows x `size`), so they need not fit in memory."""

    def fill(path: Path) -> None:
        # A memory map is not used, because a full disk kills a process that writes through one.
        with path.open("wb") as stream:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(catalogue.names), size)}
            np.lib.format.write_array_header_1_0(stream, header)
            for chunk in chunks:
                stream.write(chunk.astype("<f4").tobytes())

    vectors = files.write_large("galleries/vectors", ".npy", fill)
    names = files.write("galleries/names", ".json", catalogue.model_dump_json().encode())
    return GalleryPaths(vectors, names)


def read_catalogue(files: StudyFiles, names: str) -> Catalogue:
    """Reads which images a gallery has, from its file of names alone."""
    return Catalogue.model_validate_json(files.read(names))


def read_gallery(files: StudyFiles, vectors: str, names: str) -> tuple[NDArray[np.float32], Catalogue]:
    """Verifies and memory-maps a gallery's class tokens (images x size), and reads its catalogue."""
    # The map is copy-on-write, because torch does not accept a read-only array.
    tokens = np.load(files.checked(vectors), mmap_mode="c")
    return tokens, read_catalogue(files, names)


class _GalleryData(NamedTuple):
    """The data that a gallery's files are written from."""

    catalogue: Catalogue
    chunks: Iterator[NDArray[np.float32]]  # of class tokens (images x size), each made only when it is written
    notes: list[str]  # on what was left out


@lru_cache(maxsize=1)
def _read_so_far(study: Path, job: int) -> _Identities:
    """Returns the identities that a job has read. The worker keeps them while the job yields to more urgent ones."""
    return {}


def _as_text(name: str) -> str:
    """Replaces each byte of a file's name that is not text with a question mark."""
    return name.encode(errors="replace").decode()


def _read_identities(
    context: jobs.JobContext, folder: Path, names: Sequence[str] | None, progress: Progress
) -> _Identities:
    """Identifies the named images by their pixels, or all in the folder if none is named."""
    stimuli = context.embedder.stimuli(folder)
    known = _read_so_far(context.store.root, context.lease.job)
    names = names or stimuli.names
    for name in progress.track(names, "Reading images"):
        if known.get(name) is None:
            known[name] = None
            with suppress(InputError):
                known[name] = identity(stimuli.open(name)) if name == _as_text(name) else None
    return {name: known[name] for name in names}


def _unreadable(identities: _Identities) -> list[str]:
    """Names the files that could not be read, in text that can be shown."""
    return [_as_text(name) for name, pixels in identities.items() if pixels is None]


def _embedded_chunks(
    context: jobs.JobContext, folder: Path, catalogue: Catalogue, progress: Progress
) -> Iterator[NDArray[np.float32]]:
    """Runs CLIP on the catalogue's images, and yields their class tokens (images x size) at unit length."""
    images = list(zip(catalogue.identities or (), catalogue.names, strict=True))
    for batch, part in progress.batches(images, _IMAGES_AT_ONCE):
        embedding, reading_back = part.split(1, 0)
        embedding("Embedding images with CLIP", device=context.device.name)
        # One pass of CLIP gives both, and a search then finds its candidates' targets cached.
        context.embedder.embed(LinearRecipe().target, folder, batch, embedding)
        class_targets = context.embedder.embed("class", folder, batch, reading_back)
        yield from unit_rows(class_targets[:, 0], folder.name)


def _copied_chunks(embeddings: NDArray[Any], file_name: str, progress: Progress) -> Iterator[NDArray[np.float32]]:
    """Yields `embeddings` (images x size) at unit length, some rows at a time."""
    done = 0
    for rows in unit_rows(embeddings, file_name):
        done += len(rows)
        progress("Indexing", done / len(embeddings))
        yield rows


def _from_folder(context: jobs.JobContext, folder: Path, progress: Progress) -> _GalleryData:
    """Collects each distinct image that can be read. One bad file among a million must not stop the rest."""
    reading, embedding = progress.split(1, 19)
    identities = _read_identities(context, folder, None, reading)
    first_names: dict[str, str] = {}  # by identity
    for name, pixels in identities.items():
        if pixels:
            first_names.setdefault(pixels, name)
    if not first_names:
        raise InputError("no_images", f"{folder} has no readable images.")

    unreadable = _unreadable(identities)
    copies = len(identities) - len(unreadable) - len(first_names)
    notes = []
    if unreadable:
        notes.append(f"Unreadable files were left out: {some(unreadable)}.")
    if copies:
        notes.append(f"Duplicates of other images were left out: {counted(copies, 'file')}.")

    catalogue = Catalogue(names=list(first_names.values()), identities=list(first_names))
    return _GalleryData(catalogue, _embedded_chunks(context, folder, catalogue, embedding), notes)


def _from_embeddings(context: jobs.JobContext, request: GallerySource, size: int, progress: Progress) -> _GalleryData:
    """Collects every row of a file of embeddings. If they come with images, each must be readable."""
    assert request.embeddings
    embeddings = open_embeddings(request.embeddings, size)
    names = row_names(len(embeddings), request.names, request.images)
    reading, copying = progress.split(9 if request.images else 0, 1)
    catalogue = Catalogue(names=names)
    if request.images:
        identities = _read_identities(context, request.images, names, reading)
        if unreadable := _unreadable(identities):
            raise InputError(
                "unreadable_images", f"These images in {request.images} cannot be read: {some(unreadable)}."
            )
        catalogue = Catalogue(names=names, identities=[identities[name] or "" for name in names])
    return _GalleryData(catalogue, _copied_chunks(embeddings, request.embeddings.name, copying), notes=[])


def run_indexing(request: GallerySource, lease: Lease, progress: Progress) -> None:
    """Indexes a gallery, and records it."""
    context = jobs.JobContext(lease)
    size = context.embedder.class_size
    if request.embeddings:
        contents = _from_embeddings(context, request, size, progress)
    else:
        assert request.images
        contents = _from_folder(context, request.images, progress)
    paths = write_gallery(lease.store.files, contents.catalogue, size, contents.chunks)

    images = lease.store.portable(request.images) if request.images else None
    count = len(contents.catalogue.names)
    row = GalleryRow(name=request.name, size=count, images=images, vectors_path=paths.vectors, names_path=paths.names)
    summary = f"The gallery {request.name} has {counted(count, 'image')}."
    with lease.write() as db:
        require_new_gallery(db, request.name)
        context.pin_weights(db)
        db.add(row)
        record_event(db, f"Added the gallery {request.name}")
        lease.add_result(db, " ".join([summary, *contents.notes]))
    lease.store.files.recorded(paths.vectors, paths.names)


def remove_gallery(store: Store, name: str) -> None:
    """Deletes a gallery's index. Its images are not touched."""
    with store.write() as db:
        require_idle(db, store.files)
        gallery = get_gallery(db, name)
        for relative in (gallery.vectors_path, gallery.names_path):
            store.files.markers.put("unrecorded", relative)
        db.delete(gallery)
        record_event(db, f"Removed the gallery {name}")
    delete_unrecorded_if_idle(store)
