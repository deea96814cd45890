"""Looks up what a version retrieves for a trial.

A version keeps the rankings of its test trials. Those of any other trial are computed by a job, and cached.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from sqlalchemy import select

from voxelkeep import display, jobs, tasks
from voxelkeep.display import wording
from voxelkeep.display.charts import EvidenceGrid
from voxelkeep.display.wording import ERASED_IMAGE
from voxelkeep.errors import InputError
from voxelkeep.jobs.client import Jobs
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.learning.recipes import Mode
from voxelkeep.metrics.scores import Split
from voxelkeep.progress import Progress
from voxelkeep.results import Record, Result
from voxelkeep.store.arrays import KEPT_TOP, MAX_TOP, ImageRankings, TestRankings
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import cache_folder, row_key
from voxelkeep.store.lookup import StoredTrial, get_session, leaked_images, session_numbers, trials_of
from voxelkeep.store.records import Role, role_of
from voxelkeep.store.tables import ImageRow, SessionRow, SubjectRow, ThumbnailRow, VersionRow
from voxelkeep.study.clues import Explanation, explain_trial
from voxelkeep.study.curves import read_rankings
from voxelkeep.study.models import choose_version

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RankRequest(JobRequest, frozen=True):
    """Run a version on all of a session's trials. Both are ids of rows."""

    kind = "rank"

    version: int
    session: int


class Match(BaseModel, frozen=True):
    """One candidate that was retrieved."""

    image: str
    score: float
    probability: float | None = Field(
        description="That it is the right one of the pool. None in a version from before 0.3."
    )
    evidence: EvidenceGrid | None = Field(description="Its score by place. The first five images for a trial have it.")
    is_shown: bool
    session: int | None = Field(None, description="With `trial`: for image to brain, the trial retrieved.")
    trial: int | None = None
    image_id: int = Field(exclude=True)


class Retrieval(Result, BaseModel, frozen=True):
    """What a version retrieved for a trial, best first, and where the right answer came among `pool` candidates.

    A notebook shows it as a row of images. Its data frame has a row for each candidate.
    """

    shown: str
    rank: int
    pool: int
    probability: float | None = Field(description="Of the right answer, wherever it came.")
    evidence: EvidenceGrid | None = Field(description="For the image shown.")
    top: list[Match]
    session: int
    trial: int
    model: str
    version: int
    mode: Mode
    role: Role
    simulated: bool
    subject: str = Field(exclude=True)
    participant: int = Field(exclude=True)
    image_id: int = Field(exclude=True)
    thumbnails: dict[int, bytes] = Field(exclude=True)  # JPEGs by `image_id`. An erased image has none.

    def _brief(self) -> str:
        trial = f"session {self.session}, trial {self.trial}"
        return f"{trial}, rank {self.rank} of {self.pool} by {self.model} v{self.version}"

    def _records(self) -> list[Record]:
        unused = {"evidence"} if self.mode == "image_to_brain" else {"evidence", "session", "trial"}
        context = {"role": self.role, "simulated": self.simulated}
        return [
            {"place": place, **match.model_dump(exclude=unused), **context} for place, match in enumerate(self.top, 1)
        ]

    @property
    def image_ids(self) -> set[int]:
        return {self.image_id, *(match.image_id for match in self.top)}

    @property
    def outcome(self) -> str:
        """Where the right answer came, and how probable the model found it."""
        what = "right trial" if self.mode == "image_to_brain" else "image shown"
        text = f"{'Hit' if self.rank == 1 else 'Miss'}: the {what} ranked {self.rank} of {self.pool}"
        return text if self.probability is None else f"{text}, with probability {wording.probability(self.probability)}"

    def jpegs(self) -> list[bytes]:
        """Gives the image shown, and then each candidate's."""
        images = [self.image_id, *(match.image_id for match in self.top)]
        return [self.thumbnails.get(image) or display.erased_tile() for image in images]

    def evidence_jpegs(self) -> list[bytes | None]:
        """Gives the images of `jpegs` tinted by their evidence, all on one scale. None stands for no evidence."""
        grids = [self.evidence, *(match.evidence for match in self.top)]
        strongest = max((float(np.abs(grid).max()) for grid in grids if grid), default=0.0)
        pairs = zip(self.jpegs(), grids, strict=True)
        return [display.with_evidence(jpeg, grid, strongest) if grid else None for jpeg, grid in pairs]

    def plot(self, evidence: bool = True, width_mm: float | None = None) -> Figure:
        """Draws the image shown beside those retrieved, with any `evidence` below. Returns the matplotlib figure."""
        shown, *retrieved = self.jpegs()
        probabilities = [match.probability for match in self.top]
        hits = [match.is_shown for match in self.top]
        rows = display.in_rows(display.retrieval_tiles(shown, retrieved, probabilities, hits))
        notes = [wording.ROLE_NOTES[self.role]]
        if evidence and self.evidence:
            rows.insert(1, [display.Tile(jpeg, "Evidence") for jpeg in self.evidence_jpegs() if jpeg])
            notes.append(display.EVIDENCE_NOTE)
        if self.simulated:
            notes.append(wording.SIMULATED)
        title = f"Session {self.session}, trial {self.trial}, {self.model} v{self.version}. {self.outcome}."
        return display.plot_tiles(rows, f"{title}\n{' '.join(notes)}", width_mm or display.FIGURE_WIDTH_MM)

    def _repr_png_(self) -> bytes:
        return display.as_file(self.plot(), "png")


class TrialEntry(NamedTuple):
    """One line in the list of a subject's trials."""

    session: int
    trial: int
    image_id: int
    image: str
    role: Role
    correct: bool | None
    rank: int | None  # known without further work for the version's test trials
    split: Split | None


def rankings_cache(version: VersionRow, session: SessionRow) -> str:
    """Names the file in the study's cache that holds a version's rankings for a whole session."""
    version_key = row_key(version.id, version.created)
    session_key = row_key(session.id, session.added)
    return f"{cache_folder(session.subject_id)}/rankings-{version_key}-{session_key}.npz"


def thumbnails(db: Db, images: Collection[int]) -> dict[int, bytes]:
    """Reads the images' thumbnails as JPEG, by id. Erased images are left out."""
    query = select(ThumbnailRow.image_id, ThumbnailRow.jpeg).where(ThumbnailRow.image_id.in_(images))
    return {image: jpeg for image, jpeg in db.execute(query) if jpeg}  # That of an erased image is empty.


def _test_ranks(rankings: TestRankings, mode: Mode) -> dict[tuple[int, int], int]:
    """Gives each test trial's rank, by its session's id and its own number."""
    _, averaged_rows = np.unique(rankings.image, return_inverse=True)
    ranks_by_mode = {
        "brain_to_image": rankings.rank,
        "image_to_brain": rankings.trial_rank,
        "repeats_averaged": rankings.averaged_rank[averaged_rows],
    }
    trials = zip(rankings.session.tolist(), rankings.trial.tolist(), strict=True)
    return dict(zip(trials, ranks_by_mode[mode].tolist(), strict=True))


def trial_entries(db: Db, files: StudyFiles, version: VersionRow, mode: Mode) -> list[TrialEntry]:
    """Lists the used trials of all the subject's sessions, with what each is to the version."""
    ranks = _test_ranks(read_rankings(files, version.rankings_path), mode)
    learns_validation = version.record["encoding_model"]
    entries = []
    for session in version.model.subject.sessions:
        # Read once, since a row's attributes are slow and there are many trials.
        session_id = session.id
        session_number = session.number
        is_learned = session_id in version.sessions
        is_scored = session.confound is None
        for trial in trials_of(db, session_id):
            if trial.image_id and trial.used:
                entry = TrialEntry(
                    session=session_number,
                    trial=trial.number,
                    image_id=trial.image_id,
                    image=trial.image_name,
                    role=role_of(trial.split, is_learned, learns_validation, is_scored),
                    correct=trial.correct,
                    rank=ranks.get((session_id, trial.number)),
                    split=trial.split,
                )
                entries.append(entry)
    return entries


class Ranking(NamedTuple):
    """The rank of the right answer to one query, and the best candidates, best first."""

    rank: int
    pool: int
    images: list[int]  # ids, and -1 where there are no more
    scores: list[float]
    probability: float | None  # of the right answer
    probabilities: list[float] | None
    evidence: EvidenceGrid | None = None  # for the right answer
    top_evidence: list[EvidenceGrid] | None = None  # for the first few
    trial_rows: list[int] | None = None  # for image to brain: the candidates' rows in the version's test rankings


def _row_of(values: NDArray[Any] | None, row: int) -> Any:
    """Gives a row of an array that a version may lack."""
    return None if values is None else values[row].tolist()


def _brain_to_image(rankings: ImageRankings, row: int) -> Ranking:
    return Ranking(
        rank=int(rankings.rank[row]),
        pool=int(rankings.candidates[row]),
        images=rankings.top_images[row].tolist(),
        scores=rankings.top_scores[row].tolist(),
        probability=_row_of(rankings.probability, row),
        probabilities=_row_of(rankings.top_probabilities, row),
        evidence=_row_of(rankings.evidence, row),
        top_evidence=_row_of(rankings.top_evidence, row),
    )


def _repeats_averaged(rankings: TestRankings, row: int) -> Ranking:
    # These arrays have a row for each distinct image, in rising order.
    image_row = int(np.searchsorted(rankings.distinct_images, rankings.image[row]))
    return Ranking(
        rank=int(rankings.averaged_rank[image_row]),
        pool=len(rankings.pool),
        images=rankings.averaged_top_images[image_row].tolist(),
        scores=rankings.averaged_top_scores[image_row].tolist(),
        probability=_row_of(rankings.averaged_probability, image_row),
        probabilities=_row_of(rankings.averaged_top_probabilities, image_row),
    )


def _image_to_brain(rankings: TestRankings, row: int) -> Ranking:
    trial_rows = [trial_row for trial_row in rankings.top_trials[row].tolist() if trial_row >= 0]
    return Ranking(
        rank=int(rankings.trial_rank[row]),
        pool=int(rankings.trial_candidates[row]),
        images=rankings.image[trial_rows].tolist(),
        scores=rankings.top_trial_scores[row].tolist(),
        probability=_row_of(rankings.trial_probability, row),
        probabilities=_row_of(rankings.top_trial_probabilities, row),
        trial_rows=trial_rows,
    )


def stored_ranking(rankings: TestRankings, row: int, mode: Mode) -> Ranking:
    """Gives the ranking that a version keeps for one of its test trials."""
    if mode == "brain_to_image":
        return _brain_to_image(rankings, row)
    if mode == "repeats_averaged":
        return _repeats_averaged(rankings, row)
    return _image_to_brain(rankings, row)


def _cached_ranking(files: StudyFiles, version: VersionRow, session: SessionRow, number: int) -> Ranking | None:
    """Gives any trial's ranking of images, once the version has been run on its session."""
    rankings = ImageRankings.from_cache(files.cache_path(rankings_cache(version, session)))
    if rankings is None:
        return None
    row = np.flatnonzero(rankings.trial == number)[0]
    return _brain_to_image(rankings, row)


def _usable_trial(db: Db, session: SessionRow, number: int) -> StoredTrial:
    """Finds a trial, or says why nothing can be retrieved for it."""
    count = session.quality["trials"]
    if not 1 <= number <= count:
        raise InputError(
            "unknown_trial", f"Session {session.number} has no trial {number}. Its trials are 1 to {count}."
        )
    (trial,) = trials_of(db, session.id, number)
    if trial.exclusion is not None:
        raise InputError("trial_excluded", f"Trial {number} was excluded: {trial.exclusion_reason}.")
    if trial.image_id is None:
        what = f"showed {trial.image_name}, which has no image file" if trial.image_name else "showed no image"
        raise InputError("unusable_trial", f"Trial {number} {what}, so it was skipped.")
    return trial


def _matches(
    db: Db, ranking: Ranking, count: int, trial: StoredTrial, subject: SubjectRow, test_rankings: TestRankings
) -> list[Match]:
    """Names the `count` best candidates of a trial's ranking."""
    image_ids = [image_id for image_id in ranking.images[:count] if image_id >= 0]
    query = select(ImageRow.id, ImageRow.name).where(ImageRow.id.in_(image_ids))
    names = dict(db.execute(query).all())
    names[trial.image_id or 0] = trial.image_name
    numbers = session_numbers(subject)

    evidence = dict(enumerate(ranking.top_evidence or ()))
    matches = []
    for place, image_id in enumerate(image_ids):
        retrieved_session = None
        retrieved_trial = None
        if ranking.trial_rows:
            row = ranking.trial_rows[place]
            retrieved_session = numbers[test_rankings.session[row]]
            retrieved_trial = test_rankings.trial[row]
        match = Match(
            image=names[image_id] or ERASED_IMAGE,
            score=ranking.scores[place],
            probability=ranking.probabilities[place] if ranking.probabilities else None,
            evidence=evidence.get(place),
            is_shown=image_id == trial.image_id,
            session=retrieved_session,
            trial=retrieved_trial,
            image_id=image_id,
        )
        matches.append(match)
    return matches


def retrieve(
    db: Db, files: StudyFiles, version: VersionRow, session: SessionRow, number: int, k: int, mode: Mode
) -> Retrieval | None:
    """Looks up the `k` best candidates for trial `number`. None if the version has yet to be run on this session."""
    most = MAX_TOP if mode == "brain_to_image" else KEPT_TOP
    if not 1 <= k <= most:
        raise InputError("invalid_argument", f"k must be from 1 to {most}, not {k}.")
    trial = _usable_trial(db, session, number)

    test_rankings = read_rankings(files, version.rankings_path)
    rows = np.flatnonzero((test_rankings.session == session.id) & (test_rankings.trial == number))
    ranking: Ranking | None
    if len(rows) and k <= KEPT_TOP:
        ranking = stored_ranking(test_rankings, rows[0], mode)
    elif trial.image_id in leaked_images(db):
        raise InputError(
            "unusable_trial",
            f"Trial {number} is not scored, because a model may have been trained on an edit of its image.",
        )
    elif mode == "brain_to_image":
        ranking = _cached_ranking(files, version, session, number)
    else:
        raise InputError(
            "not_a_test_trial",
            "Image to brain and averaged repeats are available only for the test trials that a version has scored.",
        )
    if ranking is None:
        return None

    matches = _matches(db, ranking, count=k, trial=trial, subject=session.subject, test_rankings=test_rankings)
    return Retrieval(
        shown=trial.image_name,
        rank=ranking.rank,
        pool=ranking.pool,
        probability=ranking.probability,
        evidence=ranking.evidence,
        top=matches,
        session=session.number,
        trial=number,
        model=version.model.name,
        version=version.number,
        mode=mode,
        role=role_of(
            trial.split, session.id in version.sessions, version.record["encoding_model"], session.confound is None
        ),
        simulated=read_settings(db).simulated,
        subject=session.subject.name,
        participant=session.subject.participant,
        image_id=trial.image_id or 0,
        thumbnails=thumbnails(db, [trial.image_id or 0, *(match.image_id for match in matches)]),
    )


def try_retrieve(
    store: Store,
    queue: Jobs,
    subject: str,
    session: int,
    trial: int,
    k: int,
    model: str | None,
    version: int | None,
    mode: Mode,
) -> Retrieval | int:
    """Returns a trial's retrieval if it is at hand. Otherwise it queues the ranking, and returns the job's id."""
    with store.read() as db:
        session_row = get_session(db, subject, session)
        version_row = choose_version(session_row.subject, model, version)
        if retrieval := retrieve(db, store.files, version_row, session_row, trial, k, mode):
            return retrieval
        request = RankRequest(version=version_row.id, session=session_row.id)
        title = f"Run {version_row.model.name} v{version_row.number} on session {session}"
    with queue.queueing() as db:
        return submit(db, request, title, subject)


def explain(store: Store, retrieval: Retrieval) -> Explanation:
    """Gathers what could explain a retrieval's result."""
    with store.read() as db:
        session = get_session(db, retrieval.subject, retrieval.session)
        version = choose_version(session.subject, retrieval.model, retrieval.version)
        trial = _usable_trial(db, session, retrieval.trial)
        rankings = read_rankings(store.files, version.rankings_path)
        return explain_trial(db, session, trial, retrieval.rank, retrieval.mode, rankings)


def run_ranking(request: RankRequest, lease: Lease, progress: Progress) -> None:
    """Ranks the images for each trial of a session, and caches the rankings."""
    with lease.store.read() as db:
        version_row = db.get_one(VersionRow, request.version)
        session_row = db.get_one(SessionRow, request.session)
        version = jobs.version_spec(version_row)
        session = jobs.session_spec(db, session_row)
        pool = version_row.pool
        voxels = session_row.subject.voxels
        cache = rankings_cache(version_row, session_row)
    decoder, loader = jobs.JobContext(lease).load(version, voxels, [session], pool, progress)
    rankings = tasks.rank_session(decoder, loader, pool)
    lease.store.files.write_cache(cache, rankings.to_bytes())
