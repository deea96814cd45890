"""The trials of a search, as brain vectors: a version's test trials, those of one session, or betas from files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from voxelkeep.errors import InputError
from voxelkeep.io.image_lists import TrueClasses
from voxelkeep.io.session import read_unlabelled
from voxelkeep.jobs.context import JobContext
from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.preprocessing import z_score
from voxelkeep.progress import Progress
from voxelkeep.qc.results import MIN_REFERENCE_TRIALS
from voxelkeep.qc.scan import empty_trials
from voxelkeep.searches.requests import Search
from voxelkeep.store import lookup
from voxelkeep.store.arrays import content_hash
from voxelkeep.store.records import Role, role_of
from voxelkeep.store.tables import VersionRow
from voxelkeep.study.betas import voxel_space
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec
from voxelkeep.text import ranges, some


class SearchTrial(NamedTuple):
    """Where a trial comes from, and what it showed."""

    session: int | None  # its number, or None for betas from files
    number: int  # from 1, within the session or the files
    image: int | None  # its id
    role: Role


@dataclass(frozen=True)
class SearchTrials:
    """The trials to search with. Both fields have a row for each."""

    entries: list[SearchTrial]
    brain: Tensor  # trials x dimensions, as the decoder embeds them

    def rows(self, *roles: Role) -> list[int]:
        """Finds the rows of the trials that have one of these roles."""
        return [index for index, trial in enumerate(self.entries) if trial.role in roles]

    @property
    def groups(self) -> Tensor:
        """Each trial's group for the bootstrap: the id of its image, or a negative number of its own if it has none."""
        return torch.tensor([trial.image or -1 - index for index, trial in enumerate(self.entries)])


def _pick(trials: SearchTrials, numbers: Sequence[int]) -> SearchTrials:
    """Keeps the trials with these numbers, in that order, or all of them if no number is given."""
    if not numbers:
        return trials
    row_of = {trial.number: index for index, trial in enumerate(trials.entries)}
    if missing := [number for number in numbers if number not in row_of]:
        raise InputError(
            "unusable_trial", f"Trial {some(missing)} cannot be decoded. The usable trials are {ranges(list(row_of))}."
        )
    rows = [row_of[number] for number in dict.fromkeys(numbers)]
    return SearchTrials([trials.entries[index] for index in rows], trials.brain[rows])


def trials_from_files(context: JobContext, request: Search, decoder: Decoder, progress: Progress) -> SearchTrials:
    """Reads and embeds betas that are not a session of the study. Empty trials are left out."""
    with context.store.read() as db:
        subject = lookup.get_subject(db, request.subject)
        space = voxel_space(subject)
        session_by_hash = {session.betas_hash: session.number for session in subject.all_sessions}

    betas = read_unlabelled(request.betas, space, request.subject, request.array, request.layout, progress)
    if number := session_by_hash.get(content_hash(betas)):
        raise InputError(
            "duplicate_session",
            f"These are the betas of session {number}, so this is not a blind test. Search with that session instead.",
        )
    is_usable = ~torch.from_numpy(empty_trials(betas))
    usable_count = int(is_usable.sum())
    if usable_count < MIN_REFERENCE_TRIALS:
        raise InputError(
            "too_few_trials",
            f"Voxels are z-scored within a scan, which needs at least {MIN_REFERENCE_TRIALS} trials, but these files "
            f"have {usable_count}. Give all of the scan's betas, and choose trials from them.",
        )

    rows = is_usable.nonzero()[:, 0].tolist()
    entries = [SearchTrial(session=None, number=row + 1, image=None, role="no image") for row in rows]
    brain = decoder.embed_trials(z_score(torch.from_numpy(betas), is_usable)[is_usable])
    return _pick(SearchTrials(entries, brain), request.trials)


def trials_from_sessions(
    sessions: dict[int, SessionSpec],
    version: VersionRow,
    request: Search,
    decoder: Decoder,
    loader: Loader,
    progress: Progress,
) -> SearchTrials:
    """Embeds the test trials of `sessions` (by number), or every kept trial if the request names a session."""
    entries = []
    brain_by_session = []
    for (number, session), part in progress.each(sessions.items()):
        part(f"Reading session {number}")
        is_wanted = loader.scored_mask(session, "test") if request.session is None else torch.tensor(session.kept)
        brain_by_session.append(decoder.embed_trials(loader.z_scored(session)[is_wanted]))
        for row in is_wanted.nonzero()[:, 0].tolist():
            image = session.images[row]
            split = loader.data.splits.get(image or 0)
            role = role_of(split, session.id in version.sessions, version.record["encoding_model"], session.is_scored)
            entries.append(SearchTrial(session=number, number=row + 1, image=image, role=role))
    if not entries:
        raise InputError(
            "no_test_trials", "This version's sessions have no test trials that can be scored. Choose a session."
        )
    return _pick(SearchTrials(entries, torch.cat(brain_by_session)), request.trials)


def true_classes_of(
    context: JobContext, table: TrueClasses, trials: SearchTrials, shown_names: Sequence[str | None]
) -> list[str | None]:
    """Looks up each trial's class in the table, by the trial's number or by the image that it showed."""
    if table.by_trial:
        if len({trial.session for trial in trials.entries}) > 1:
            raise InputError(
                "missing_option", "The true classes are listed by trial, so choose the session that they are for."
            )
        return [table.by_trial.get(trial.number) for trial in trials.entries]

    stimuli = context.embedder.stimuli(context.images)
    class_of: dict[str | None, str] = {}  # by the image's file
    for label, true_class in table.by_label.items():
        if file := stimuli.find(label):
            first_class = class_of.setdefault(file, true_class)
            if first_class != true_class:
                raise InputError(
                    "conflicting_classes", f"The true classes list {file} as both {first_class} and {true_class}."
                )
    return [class_of.get(name) for name in shown_names]
