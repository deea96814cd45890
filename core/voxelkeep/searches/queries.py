"""Turns brain embeddings into class tokens, with what a version has learned from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.errors import InputError
from voxelkeep.io.image_lists import TrueClasses
from voxelkeep.io.session import read_unlabelled
from voxelkeep.jobs.context import JobContext
from voxelkeep.learning.data import Lesson
from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.preprocessing import z_score
from voxelkeep.learning.projector import DiffusionProjector, Pairs, linear_projector, train_projector
from voxelkeep.progress import Progress
from voxelkeep.qc.results import MIN_REFERENCE_TRIALS
from voxelkeep.qc.scan import empty_trials
from voxelkeep.searches.requests import Search
from voxelkeep.store import lookup
from voxelkeep.store.arrays import content_hash
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.records import Role, role_of
from voxelkeep.store.tables import VersionRow
from voxelkeep.study.betas import voxel_space
from voxelkeep.tasks.checkpoints import CachedTensors, CheckpointFile
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec
from voxelkeep.text import ranges, some

# -- The trials of a search, as brain vectors: a version's test trials, a session's, or betas from files.


class SearchTrial(NamedTuple):
    """Where a trial comes from, and what it showed."""

    session: int | None  # its number, or None for betas from files
    number: int  # from 1, within the session or the files
    image: int | None  # its id
    role: Role


@dataclass(frozen=True)
class SearchTrials:
    """The trials to search with. A trial's place is its index in both fields."""

    entries: list[SearchTrial]
    brain: Tensor  # trials x dimensions, as the decoder embeds them

    def places(self, *roles: Role) -> list[int]:
        """Finds the trials that have one of these roles."""
        return [place for place, trial in enumerate(self.entries) if trial.role in roles]

    @property
    def groups(self) -> Tensor:
        """Each trial's group. Repeats of an image share its id. A trial without an image has a negative of its own."""
        return torch.tensor([trial.image or -1 - place for place, trial in enumerate(self.entries)])


def _pick(trials: SearchTrials, numbers: Sequence[int]) -> SearchTrials:
    """Keeps the trials with these numbers, in that order, or all of them if no number is given."""
    if not numbers:
        return trials
    place_of = {trial.number: place for place, trial in enumerate(trials.entries)}
    if missing := [number for number in numbers if number not in place_of]:
        raise InputError(
            "unusable_trial", f"Trial {some(missing)} cannot be decoded. Those that can: {ranges(list(place_of))}."
        )
    places = [place_of[number] for number in dict.fromkeys(numbers)]
    return SearchTrials([trials.entries[place] for place in places], trials.brain[places])


def trials_from_files(context: JobContext, request: Search, decoder: Decoder, progress: Progress) -> SearchTrials:
    """Reads and embeds betas that are no session of the study. Empty trials are left out."""
    with context.store.read() as db:
        subject = lookup.get_subject(db, request.subject)
        space = voxel_space(subject)
        session_by_hash = {session.betas_hash: session.number for session in subject.all_sessions}

    betas = read_unlabelled(request.betas, space, request.subject, request.array, request.layout, progress)
    if number := session_by_hash.get(content_hash(betas)):
        raise InputError(
            "duplicate_session",
            f"These are the betas of session {number}, which is no blind test. Search with that session.",
        )
    is_usable = ~torch.from_numpy(empty_trials(betas))
    usable_count = int(is_usable.sum())
    if usable_count < MIN_REFERENCE_TRIALS:
        raise InputError(
            "too_few_trials",
            f"Voxels are z-scored within a scan, which takes at least {MIN_REFERENCE_TRIALS} trials, and these files "
            f"have {usable_count}. Give all of the scan's betas, and pick trials from them.",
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
    """Reads and embeds the sessions' test trials, or every kept trial if the request names a session.

    `sessions` are by number.
    """
    entries = []
    brain_by_session = []
    for (number, session), part in progress.each(sessions.items()):
        part(f"Reading session {number}")
        is_wanted = loader.trial_mask(session, "test") if request.session is None else torch.tensor(session.kept)
        brain_by_session.append(decoder.embed_trials(loader.z_scored(session)[is_wanted]))
        for row in is_wanted.nonzero()[:, 0].tolist():
            image = session.images[row]
            split = loader.data.splits.get(image or 0)
            role = role_of(split, session.id in version.sessions, version.record["encoding_model"])
            entries.append(SearchTrial(session=number, number=row + 1, image=image, role=role))
    if not entries:
        raise InputError(
            "no_test_trials", "The sessions that this version has learned have no test trial. Choose a session."
        )
    return _pick(SearchTrials(entries, torch.cat(brain_by_session)), request.trials)


def true_classes_of(
    context: JobContext, table: TrueClasses, trials: SearchTrials, shown_names: Sequence[str | None]
) -> list[str | None]:
    """Looks up each trial's class in the table, by the trial's number or by the image that it showed."""
    if table.by_trial:
        if len({trial.session for trial in trials.entries}) > 1:
            raise InputError(
                "missing_option", "The true classes are given by trial, so say which session they are for."
            )
        return [table.by_trial.get(trial.number) for trial in trials.entries]

    stimuli = context.embedder.stimuli(context.images)
    class_of: dict[str | None, str] = {}  # by the image's file
    for label, true_class in table.by_label.items():
        if file := stimuli.find(label):
            first_class = class_of.setdefault(file, true_class)
            if first_class != true_class:
                raise InputError(
                    "conflicting_classes", f"The true classes make {file} both {first_class} and {true_class}."
                )
    return [class_of.get(name) for name in shown_names]


# -- Turns brain embeddings into class tokens, with what a version has learned from.


_MOST_IMAGES = 8192
_TRIALS_AT_ONCE = 256


def unit_tokens(targets: Tensor) -> Tensor:
    """Takes the class tokens (images x size) of `targets` (images x tokens x size), at unit length."""
    return normalize(targets[:, 0].float())


def linear_queries(decoder: Decoder, loader: Loader, tokens: Tensor, brain: Tensor) -> Tensor:
    """Maps `brain` (trials x dimensions) to class tokens (trials x size), by a linear map fitted to training images.

    `tokens` (images x size) are the class tokens of the loader's images.
    """
    training_images = [image for image, split in loader.data.splits.items() if split == "train"]
    rows = loader.rows(training_images)[:_MOST_IMAGES]
    projection = linear_projector(tokens[rows], decoder.embed_images(loader.targets[rows]).cpu())
    return brain.cpu() @ projection


def _pairs(decoder: Decoder, lesson: Lesson, tokens: Tensor) -> tuple[Pairs, Pairs]:
    """Pairs each trial's embedding with its image's class token: for training, and for validation."""

    def embedded(decoder: Decoder, betas: Tensor) -> Tensor:
        return decoder.embed_trials(betas)[:, decoder.embedding_axes].cpu()

    training = Pairs(
        torch.cat([embedded(decoder, session.read_betas()) for session in lesson.sessions]),
        tokens[torch.cat([session.images for session in lesson.sessions])],
    )
    validation = Pairs(embedded(decoder.for_validation(), lesson.validation.betas), tokens[lesson.validation.images])
    return training, validation


def diffusion_queries(
    decoder: Decoder,
    read_lesson: Callable[[], Lesson],
    tokens: Tensor,
    brain: Tensor,
    files: StudyFiles,
    folder: str,
    device: Device,
    progress: Progress,
) -> Tensor:
    """Samples a class token (trials x size) for each of the `brain` vectors, from the diffusion projector.

    The projector is kept in `folder`. It is trained at its first use, and only then is the lesson read.
    """
    fitting, sampling = progress.split(9, 1)
    embeddings = brain[:, decoder.embedding_axes]
    cached = CachedTensors(files, folder, "projector")
    weights = cached.load()
    if weights:
        projector = DiffusionProjector(embeddings.shape[1], tokens.shape[1]).to(device.torch)
        projector.load_state_dict(weights)
    else:
        training, validation = _pairs(decoder, read_lesson(), tokens)
        checkpoints = CheckpointFile(files, folder, "projector", device)
        training_progress = fitting.prefixed("Training the diffusion projector: ")
        projector = train_projector(training, validation, device.torch, training_progress, checkpoints)
        cached.save(projector.state_dict())
        checkpoints.discard()

    queries = []
    for chunk in sampling.track(embeddings.split(_TRIALS_AT_ONCE), "Sampling from the diffusion projector"):
        queries.append(projector.sample(chunk).cpu())
    return torch.cat(queries)
