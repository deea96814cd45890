"""Galleries, and what searches of them found."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import select

from voxelkeep import wording
from voxelkeep.charts import Cell, TextTable
from voxelkeep.errors import InputError
from voxelkeep.galleries.results import Figure, SearchResult
from voxelkeep.searches import TEST_IMAGES
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.places import cache_folder
from voxelkeep.store.tables import ImageRow, JobRow, ThumbnailRow

if TYPE_CHECKING:
    from voxelkeep.intake.stimuli import Stimuli


class GalleryEntry(NamedTuple):
    name: str
    size: int
    images: str | None


def gallery_entries(db: Db) -> list[GalleryEntry]:
    return [GalleryEntry(row.name, row.size, row.images) for row in lookup.galleries(db)]


def search_cache(subject_id: int, job: int) -> str:
    return f"{cache_folder(subject_id)}/searches/{job}.json"


def read_search(db: Db, files: StudyFiles, subject: str, job: int | None) -> SearchResult | None:
    """That job's, or the subject's latest. None once the cache has been emptied."""
    done = select(JobRow.id).where(JobRow.kind == "search", JobRow.state == "done", JobRow.subject == subject)
    job = job or db.scalar(done.order_by(JobRow.id.desc())) or 0
    with suppress(OSError, ValueError):
        path = files.cache_path(search_cache(lookup.get_subject(db, subject).id, job))
        return SearchResult.model_validate_json(path.read_bytes())
    return None


@lru_cache(maxsize=2)
def _pictures_at(place: Path, names_path: str) -> "Stimuli":
    """Listing a large folder is slow. `names_path` changes when it is indexed again."""
    from voxelkeep.intake.stimuli import open_stimuli

    return open_stimuli(place)


def gallery_thumbnails(store: Store, gallery: str | None, names: Collection[str]) -> dict[str, bytes]:
    """Pictures that cannot be had are left out."""
    with store.read() as db:
        if gallery is None:
            query = select(ImageRow.name, ThumbnailRow.jpeg).join(ThumbnailRow).where(ImageRow.name.in_(names))
            return dict(db.execute(query).all())
        row = next((row for row in lookup.galleries(db) if row.name == gallery), None)
    found = {}
    for name in names:
        if row and row.images is not None:
            with suppress(InputError):
                found[name] = _pictures_at(store.locate(row.images), row.names_path).picture(name).thumbnail
    return found


def search_summary(found: SearchResult) -> str:
    request = found.request
    return (
        f"{wording.counted(len(found.trials), 'trial')} under {found.model} v{found.version}, in "
        f"{request.gallery or TEST_IMAGES} ({wording.counted(found.gallery_size, 'image')})"
        f"{', through the diffusion projector' * request.projector}."
    )


def figures_table(found: SearchResult) -> TextTable:
    def row(figure: Figure) -> list[str]:
        value = figure.estimate
        if figure.is_percent:
            texts = wording.with_interval(value), f"{100 * figure.chance:.3g}%"
        else:
            texts = f"{value.value:.3f} ({value.low:.3f} to {value.high:.3f})", f"{figure.chance:.3f}"
        return [figure.name, *texts, f"{figure.trials:,}"]

    basis = ["No trial that a model learned from is scored. Brackets hold 95% intervals."] if found.figures else []
    return TextTable(
        " ".join([*basis, *found.notes]), ["Score", "Value", "Chance", "Trials"], list(map(row, found.figures))
    )


def search_rows(found: SearchResult) -> list[list[Cell]]:
    """One for each trial and place."""
    header: list[Cell] = ["session", "trial", "role", "shown", "true_class", "place", "image", "score", "is_shown"]
    rows = [[*header, "class", "class_probability"]]
    for trial in found.trials:
        for place in range(max(len(trial.top), len(trial.classes))):
            hit: list[Cell] = [*trial.top[place].model_dump().values()] if place < len(trial.top) else [None] * 3
            guess = trial.classes[place] if place < len(trial.classes) else (None, None)
            rows.append(
                [trial.session, trial.trial, trial.role, trial.shown, trial.true_class, place + 1, *hit, *guess]
            )
    return rows
