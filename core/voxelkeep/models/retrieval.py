"""What a version retrieves for a trial."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.models.curves import read_rankings
from voxelkeep.recipes import Direction
from voxelkeep.records import Role, role_of
from voxelkeep.store.arrays import KEPT_TOP, MOST_TOP, ImageRankings, TestRankings
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import StoredTrial, session_numbers, trials_of
from voxelkeep.store.places import cache_folder, row_key
from voxelkeep.store.tables import ImageRow, SessionRow, ThumbnailRow, VersionRow
from voxelkeep.wording import ERASED_PICTURE

Mode = Direction | Literal["repeats_averaged"]


class Match(BaseModel, frozen=True):
    image: str
    score: float
    is_shown: bool
    session: int | None = Field(None, description="With `trial`: for image to brain, the trial retrieved.")
    trial: int | None = None
    image_id: int = Field(exclude=True)


class Retrieval(BaseModel, frozen=True):
    shown: str
    rank: int
    pool: int
    top: list[Match]
    session: int
    trial: int
    model: str
    version: int
    mode: Mode
    role: Role
    simulated: bool
    image_id: int = Field(exclude=True)


class TrialEntry(NamedTuple):
    session: int
    trial: int
    image_id: int
    image: str
    role: Role
    correct: bool | None
    rank: int | None  # known without further work for the version's test trials


def rankings_cache(version: VersionRow, session: SessionRow) -> str:
    version_key = row_key(version.id, version.created)
    session_key = row_key(session.id, session.added)
    return f"{cache_folder(session.subject_id)}/rankings-{version_key}-{session_key}.npz"


def thumbnails(db: Db, images: Collection[int]) -> dict[int, bytes]:
    query = select(ThumbnailRow.image_id, ThumbnailRow.jpeg).where(ThumbnailRow.image_id.in_(images))
    return {image: jpeg for image, jpeg in db.execute(query) if jpeg}  # That of an erased picture is empty.


def trial_entries(db: Db, files: StudyFiles, version: VersionRow, mode: Mode) -> list[TrialEntry]:
    kept = read_rankings(files, version.rankings_path)
    column = {
        "brain_to_image": kept.rank,
        "image_to_brain": kept.trial_rank,
        "repeats_averaged": kept.averaged_rank[np.unique(kept.image, return_inverse=True)[1]],
    }[mode]
    ranks = dict(zip(zip(kept.session.tolist(), kept.trial.tolist(), strict=True), column.tolist(), strict=True))
    entries = []
    for session in version.model.subject.sessions:
        key, number, learned = session.id, session.number, session.id in version.sessions
        entries += [
            TrialEntry(
                number,
                t.number,
                t.image_id,
                t.image_name,
                role_of(t.split, learned),
                t.correct,
                ranks.get((key, t.number)),
            )
            for t in trials_of(db, key)
            if t.image_id and t.used
        ]
    return entries


class _Found(NamedTuple):
    rank: int
    pool: int
    images: list[int]
    scores: list[float]
    rows: list[int] | None = None


def _image_row(rankings: ImageRankings, row: int) -> _Found:
    top = rankings.top_images[row].tolist(), rankings.top_scores[row].tolist()
    return _Found(int(rankings.rank[row]), int(rankings.candidates[row]), *top)


def _kept_row(kept: TestRankings, row: int, mode: Mode) -> _Found:
    if mode == "brain_to_image":
        return _image_row(kept, row)
    if mode == "repeats_averaged":
        row = int(np.searchsorted(np.unique(kept.image), kept.image[row]))
        top = kept.averaged_top_images[row].tolist(), kept.averaged_top_scores[row].tolist()
        return _Found(int(kept.averaged_rank[row]), len(kept.pool), *top)
    rows = [place for place in kept.top_trials[row].tolist() if place >= 0]
    top = kept.image[rows].tolist(), kept.top_trial_scores[row].tolist()
    return _Found(int(kept.trial_rank[row]), int(kept.trial_candidates[row]), *top, rows)


def _usable_trial(db: Db, session: SessionRow, number: int) -> StoredTrial:
    count = session.quality["trials"]
    if not 1 <= number <= count:
        raise InputError(f"Session {session.number} has no trial {number}. Its trials are 1 to {count}.")
    (trial,) = trials_of(db, session.id, number)
    if trial.exclusion_reason is not None:
        raise InputError(f"Trial {number} was excluded: {trial.exclusion_reason}.")
    if trial.image_id is None:
        what = f"showed {trial.image_name}, which has no image file" if trial.image_name else "showed no image"
        raise InputError(f"Trial {number} {what}, so it was skipped.")
    return trial


def retrieve(
    db: Db, files: StudyFiles, version: VersionRow, session: SessionRow, number: int, k: int, mode: Mode
) -> Retrieval | None:
    """None if the version has yet to be run on this session."""
    most = MOST_TOP if mode == "brain_to_image" else KEPT_TOP
    if not 1 <= k <= most:
        raise InputError(f"k must be from 1 to {most}, not {k}.")
    trial, kept = _usable_trial(db, session, number), read_rankings(files, version.rankings_path)
    rows = np.flatnonzero((kept.session == session.id) & (kept.trial == number))
    found = None
    if len(rows) and k <= KEPT_TOP:
        found = _kept_row(kept, rows[0], mode)
    elif mode != "brain_to_image":
        raise InputError("Image to brain and averaged repeats are kept for the test trials that a version scored.")
    elif ranked := ImageRankings.from_cache(files.cache_path(rankings_cache(version, session))):
        found = _image_row(ranked, np.flatnonzero(ranked.trial == number)[0])
    if found is None:
        return None

    images = [image for image in found.images[:k] if image >= 0]
    names = dict(db.execute(select(ImageRow.id, ImageRow.name).where(ImageRow.id.in_(images))).all())
    names[trial.image_id or 0] = trial.image_name
    numbers = session_numbers(session.subject)
    return Retrieval(
        shown=trial.image_name,
        rank=found.rank,
        pool=found.pool,
        top=[
            Match(
                image=names[image] or ERASED_PICTURE,
                score=found.scores[place],
                is_shown=image == trial.image_id,
                session=numbers[kept.session[found.rows[place]]] if found.rows else None,
                trial=kept.trial[found.rows[place]] if found.rows else None,
                image_id=image,
            )
            for place, image in enumerate(images)
        ],
        session=session.number,
        trial=number,
        model=version.model.name,
        version=version.number,
        mode=mode,
        role=role_of(trial.split, session.id in version.sessions),
        simulated=read_settings(db).simulated,
        image_id=trial.image_id or 0,
    )
