"""The result of a search, with its cache, its tables and its thumbnails, and the list of a study's galleries."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import select

from voxelkeep import io
from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, TextTable
from voxelkeep.errors import InputError
from voxelkeep.metrics.scores import Estimate
from voxelkeep.results import Record, Result, records_of
from voxelkeep.searches.requests import TEST_IMAGES, Search
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import cache_folder
from voxelkeep.store.records import Role
from voxelkeep.store.tables import ImageRow, JobRow, ThumbnailRow
from voxelkeep.text import counted


class Hit(BaseModel, frozen=True):
    """An image that a trial retrieved."""

    image: str
    score: float
    is_shown: bool  # whether it is the one that the trial showed


class TrialResult(BaseModel, frozen=True):
    """One trial of a search, with its best images and likeliest classes."""

    session: int | None  # None for betas from files
    trial: int
    shown: str | None
    role: Role
    top: list[Hit]
    classes: list[tuple[str, float]]  # the likeliest for the first image retrieved, with CLIP's probabilities
    true_class: str | None


class SearchScore(BaseModel, frozen=True):
    """One score of a search, beside what chance would give."""

    name: str
    estimate: Estimate
    chance: float
    trials: int
    is_percent: bool = True


class SearchResult(Result, BaseModel, frozen=True):
    """All that is kept of a search: the request, what each trial retrieved, and the scores."""

    request: Search
    model: str
    version: int
    gallery_size: int
    trials: list[TrialResult]
    figures: list[SearchScore]
    notes: list[str]
    simulated: bool
    participant: int = Field(default=0, exclude=True)  # It is filled in when the result is read.

    def _brief(self) -> str:
        sizes = f"{counted(len(self.trials), 'trial')} against {counted(self.gallery_size, 'image')}"
        return f"{sizes}, by {self.model} v{self.version}"

    def _records(self) -> list[Record]:
        return [{**record, "simulated": self.simulated} for record in records_of(search_rows(self))]


class GalleryEntry(NamedTuple):
    """A gallery, as it is listed."""

    name: str
    size: int  # in images
    images: str | None  # where its images are, if it has any


def gallery_entries(db: Db) -> list[GalleryEntry]:
    return [GalleryEntry(row.name, row.size, row.images) for row in lookup.galleries(db)]


def search_cache(subject_id: int, job: int) -> str:
    """Names the file in the study's cache that holds a search's result."""
    return f"{cache_folder(subject_id)}/searches/{job}.json"


def read_search(db: Db, files: StudyFiles, subject: str, job: int | None) -> SearchResult | None:
    """Reads the result of that job, or of the subject's latest search. None once the cache has been emptied."""
    row = lookup.get_subject(db, subject)
    if not job:
        is_theirs = JobRow.participant == row.participant
        done = select(JobRow.id).where(JobRow.kind == "search", JobRow.state == "done", is_theirs)
        job = db.scalar(done.order_by(JobRow.id.desc())) or 0
    with suppress(OSError, ValueError):
        found = SearchResult.model_validate_json(files.cache_path(search_cache(row.id, job)).read_bytes())
        return found.model_copy(update={"participant": row.participant})
    return None


@lru_cache(maxsize=2)
def _open_gallery(folder: Path, names_path: str) -> io.Stimuli:
    """Opens a gallery's images once, because listing a large folder is slow.

    `names_path` is there for the cache's key: it changes when the folder is indexed again.
    """
    return io.open_stimuli(folder)


def gallery_thumbnails(store: Store, gallery: str | None, names: Collection[str]) -> dict[str, bytes]:
    """Reads JPEG thumbnails by name, from a gallery or else from the study. Unreadable images are left out."""
    with store.read() as db:
        if gallery is None:
            query = select(ImageRow.name, ThumbnailRow.jpeg).join(ThumbnailRow).where(ImageRow.name.in_(names))
            return dict(db.execute(query).all())
        row = next((row for row in lookup.galleries(db) if row.name == gallery), None)
    if row is None or row.images is None:
        return {}

    thumbnails = {}
    for name in names:
        with suppress(InputError):
            images = _open_gallery(store.locate(row.images), row.names_path)
            thumbnails[name] = images.load(name).thumbnail
    return thumbnails


def search_summary(result: SearchResult) -> str:
    """Says in a sentence what was searched, and with which trials and version."""
    trials = counted(len(result.trials), "trial")
    gallery = result.request.gallery or TEST_IMAGES
    images = counted(result.gallery_size, "image")
    summary = f"Searched {gallery} ({images}) with {trials}, using {result.model} v{result.version}"
    if result.request.projector:
        summary += " and the diffusion projector"
    return f"{summary}."


def _figure_row(figure: SearchScore) -> list[str]:
    estimate = figure.estimate
    if figure.is_percent:
        value = wording.with_interval(estimate)
        chance = f"{100 * figure.chance:.3g}%"
    else:
        value = f"{estimate.value:.3f} (95% CI {estimate.low:.3f}–{estimate.high:.3f})"
        chance = f"{figure.chance:.3f}"
    return [figure.name, value, chance, f"{figure.trials:,}"]


def figures_table(result: SearchResult) -> TextTable:
    """Tabulates a search's scores, with its notes as the caption."""
    sentences = []
    if result.figures:
        sentences.append(
            "Trials that a model was trained on are not scored. Parentheses give 95% confidence intervals."
        )
    sentences += result.notes
    rows = [_figure_row(figure) for figure in result.figures]
    return TextTable(" ".join(sentences), ["Score", "Value", "Chance", "Trials"], rows)


def _hit_cells(trial: TrialResult, place: int) -> list[Cell]:
    if place >= len(trial.top):
        return [None, None, None]
    hit = trial.top[place]
    return [hit.image, hit.score, hit.is_shown]


def _class_cells(trial: TrialResult, place: int) -> list[Cell]:
    if place >= len(trial.classes):
        return [None, None]
    name, probability = trial.classes[place]
    return [name, probability]


def search_rows(result: SearchResult) -> list[list[Cell]]:
    """Lays out a search for a CSV file: a header, then a row for each trial and rank."""
    trial_columns = ["session", "trial", "role", "shown", "true_class"]
    rows: list[list[Cell]] = [[*trial_columns, "place", "image", "score", "is_shown", "class", "class_probability"]]
    for trial in result.trials:
        trial_cells = [trial.session, trial.trial, trial.role, trial.shown, trial.true_class]
        for place in range(max(len(trial.top), len(trial.classes))):
            rows.append([*trial_cells, place + 1, *_hit_cells(trial, place), *_class_cells(trial, place)])
    return rows
