"""The trials of a search, as brain vectors: a version's test trials, a session's, or betas from files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from voxelkeep import wording
from voxelkeep.compute.context import JobContext
from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.tables.classes import TrueClasses
from voxelkeep.intake.unlabelled import read_unlabelled
from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.normalise import z_score
from voxelkeep.progress import Progress
from voxelkeep.records import MIN_REFERENCE_TRIALS, Role, role_of
from voxelkeep.scoring.quality import empty_trials
from voxelkeep.searches import Search
from voxelkeep.store import lookup
from voxelkeep.store.arrays import content_hash
from voxelkeep.store.spaces import voxel_space
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec


class SearchTrial(NamedTuple):
    session: int | None
    trial: int
    image: int | None
    role: Role


@dataclass(frozen=True)
class SearchTrials:
    trials: list[SearchTrial]
    brain: Tensor

    def places(self, *roles: Role) -> list[int]:
        return [place for place, asked in enumerate(self.trials) if asked.role in roles]

    @property
    def groups(self) -> Tensor:
        """Repeats of an image are one group. A trial without an image is its own."""
        return torch.tensor([asked.image or -1 - place for place, asked in enumerate(self.trials)])


def _only(questions: SearchTrials, wanted: Sequence[int]) -> SearchTrials:
    rows = {asked.trial: row for row, asked in enumerate(questions.trials)}
    if missing := [number for number in wanted if number not in rows]:
        raise InputError(f"Trial {some(missing)} cannot be decoded. Those that can: {wording.ranges(list(rows))}.")
    kept = [rows[number] for number in dict.fromkeys(wanted)]
    return SearchTrials([questions.trials[row] for row in kept], questions.brain[kept]) if kept else questions


def from_files(context: JobContext, request: Search, decoder: Decoder, progress: Progress) -> SearchTrials:
    with context.store.read() as db:
        subject = lookup.get_subject(db, request.subject)
        space, stored = voxel_space(subject), {row.betas_hash: row.number for row in subject.all_sessions}
    betas = read_unlabelled(request.betas, space, request.subject, request.array, request.layout, progress)
    if number := stored.get(content_hash(betas)):
        raise InputError(f"These are the betas of session {number}, which is no blind test. Search with that session.")
    kept = ~torch.from_numpy(empty_trials(betas))
    if kept.sum() < MIN_REFERENCE_TRIALS:
        raise InputError(
            f"Voxels are z-scored within a scan, which takes at least {MIN_REFERENCE_TRIALS} trials, and these files "
            f"have {int(kept.sum())}. Give all of the scan's betas, and pick trials from them."
        )
    trials = [SearchTrial(None, row + 1, None, "no image") for row in kept.nonzero()[:, 0].tolist()]
    return _only(
        SearchTrials(trials, decoder.embed_trials(z_score(torch.from_numpy(betas), kept)[kept])), request.trials
    )


def from_sessions(
    sessions: dict[int, SessionSpec],
    learned: Sequence[int],
    request: Search,
    decoder: Decoder,
    loader: Loader,
    progress: Progress,
) -> SearchTrials:
    """`sessions` are by number, and `learned` are the ids of those that the version knows."""
    trials, brain = [], []
    for index, (number, session) in enumerate(sessions.items()):
        progress(f"Reading session {number}", index / len(sessions))
        kept = loader.showing(session, "test") if request.session is None else torch.tensor(session.kept)
        brain.append(decoder.embed_trials(loader.z_scored(session)[kept]))
        for row in kept.nonzero()[:, 0].tolist():
            split = loader.data.splits.get((image := session.images[row]) or 0)
            trials.append(SearchTrial(number, row + 1, image, role_of(split, session.id in learned)))
    if not trials:
        raise InputError("The sessions that this version has learned have no test trial. Choose a session.")
    return _only(SearchTrials(trials, torch.cat(brain)), request.trials)


def true_classes_of(
    context: JobContext, table: TrueClasses, trials: Sequence[SearchTrial], shown: Sequence[str | None]
) -> list[str | None]:
    if table.by_trial:
        if len({asked.session for asked in trials}) > 1:
            raise InputError("The true classes are given by trial, so say which session they are for.")
        return [table.by_trial.get(asked.trial) for asked in trials]
    stimuli, by_name = context.embedder.stimuli(context.images), dict[str | None, str]()
    for label, name in table.by_label.items():
        if (file := stimuli.find(label)) and by_name.setdefault(file, name) != name:
            raise InputError(f"The true classes make {file} both {by_name[file]} and {name}.")
    return [by_name.get(name) for name in shown]
