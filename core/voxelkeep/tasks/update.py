"""The update task: from a version's files and new sessions, it trains, scores and writes the next version."""

import time
from contextlib import suppress
from importlib.metadata import version as installed_version

from voxelkeep.errors import DamagedStudy
from voxelkeep.learning.data import TrainingData
from voxelkeep.learning.decoders import Tuning
from voxelkeep.learning.device import Device
from voxelkeep.learning.estimator import FitResult, LearningStep
from voxelkeep.learning.factory import learn
from voxelkeep.learning.recipes import DIRECTIONS
from voxelkeep.metrics.retrieval import paired_change, score
from voxelkeep.metrics.scores import Estimate, Verdict, judge
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import TestRankings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.records import Donor, Scores, VersionRecord
from voxelkeep.tasks.checkpoints import CheckpointFile, tensors_to_bytes
from voxelkeep.tasks.evaluation import rank_held_out, rank_test_trials, validation_ranks
from voxelkeep.tasks.loading import Loader, SessionCache, fair_pool
from voxelkeep.tasks.specs import UpdateResult, UpdateSpec

_UNFILLED_POOL = (
    "The test images that have not been shown yet differ from those that have, so they are not used to fill the "
    "candidate pool."
)
_NOT_SCORED = "Sessions whose images are confounded with time were used for training, but their trials are not scored."


def _transfer_weights(spec: UpdateSpec, loader: Loader) -> dict[int, Tuning]:
    """Reads the donors' transfer weights, by subject id. One subject's damaged file does not stop another's update."""
    weights = {}
    for offer in spec.donors:
        with suppress(DamagedStudy):
            weights[offer.donor.subject_id] = loader.tuning(offer.weights)
    return weights


def _learning_step(
    spec: UpdateSpec, loader: Loader, training_data: TrainingData, device: Device, cache: SessionCache
) -> LearningStep:
    """Loads what the update builds on: its parent, its guide and its donors."""
    parent = None
    if spec.parent:
        parent = FitResult(loader.decoder(spec.parent, device), spec.parent.record.chosen)
    guide = None
    if teacher_recipe := spec.recipe.teacher_recipe:
        guide = cache.linear_fits.get((teacher_recipe, tuple(spec.donors)))
    return LearningStep(
        recipe=spec.recipe,
        training_data=training_data,
        device=device.without(loader.placement.gpu_bytes),
        parent=parent,
        guide=guide,
        checkpoints=CheckpointFile(loader.files, spec.cache, spec.model_dump_json(), device),
        donors={} if guide else _transfer_weights(spec, loader),
    )


def _donors(spec: UpdateSpec, step: LearningStep, learned: FitResult) -> list[Donor]:
    """Lists the donors that the result used. If the parent's weights were kept, so are its donors."""
    if spec.parent and step.parent and learned.decoder is step.parent.decoder:
        return spec.parent.record.donors
    return [offer.donor for offer in spec.donors if offer.donor.subject_id in learned.donors]


def _verdict(spec: UpdateSpec, change: Estimate | None, images: int) -> Verdict:
    """Tests a version against its parent. A drop is not blamed on the session if the parent's donors are gone."""
    if spec.parent is None:
        return "first"
    verdict = judge(change, images)
    if verdict == "worse" and spec.parent.record.donors and not spec.donors:
        return "stopped_borrowing"
    return verdict


def _session_scores(rankings: TestRankings, session: int, overall: Scores) -> Scores:
    """Scores one session's test trials, with the same pools as the overall scores."""
    scores: Scores = {}
    for direction, whole in overall.items():
        own_ranks = rankings.ranks(direction)[rankings.session == session]
        scores[direction] = score(own_ranks, whole.pool) if whole else None
    return scores


def run_update_task(
    files: StudyFiles, spec: UpdateSpec, device: Device, progress: Progress, cache: SessionCache | None = None
) -> UpdateResult:
    """Learns, scores and writes the next version. Recording it is left to the caller."""
    started = time.monotonic()
    reading, learning, scoring, saving = progress.split(10, 80, 7, 3)
    reading("reading sessions", device=device.name)
    cache = cache or SessionCache()
    sessions = cache.read(files, spec.data, device, reading)
    loader = sessions.loader
    training_data = sessions.all_training_data(spec.new_sessions)
    step = _learning_step(spec, loader, training_data, device, cache)
    learned = learn(step, learning)
    if learned.folds:
        cache.linear_fits[spec.recipe, tuple(spec.donors)] = learned

    scoring("scoring")
    decoder = learned.decoder.to(device.torch)
    validation_trials = sessions.scored_validation()
    validation = validation_ranks(decoder, validation_trials, training_data.targets)
    change = None
    if step.parent:
        change = paired_change(
            validation_ranks(step.parent.decoder, validation_trials, training_data.targets), validation
        )
    held_out = None
    if learned.folds:
        held_out = rank_held_out([fold.to(device.torch) for fold in learned.folds], loader, training_data)
    pool = fair_pool(loader, spec.pool)
    rankings = rank_test_trials(decoder, loader, sessions.test_trials(), pool)
    overall = {direction: score(rankings.ranks(direction)) for direction in DIRECTIONS}
    by_session = {session.id: _session_scores(rankings, session.id, overall) for session in spec.data.sessions}

    notes = list(learned.notes)
    if pool != spec.pool:
        notes.append(_UNFILLED_POOL)
    if not all(session.is_scored for session in spec.data.sessions):
        notes.append(_NOT_SCORED)

    saving("saving")
    weights = tensors_to_bytes(decoder.state_dict())
    weights_path = files.write(f"{spec.folder}/weights", ".safetensors", weights)
    rankings_bytes = rankings.to_bytes(held_out) if held_out else rankings.to_bytes()
    rankings_path = files.write(f"{spec.folder}/rankings", ".npz", rankings_bytes)
    record = VersionRecord(
        learned_trials=len(training_data.shown),
        test_trials=len(rankings.rank),
        test=overall,
        averaged=score(rankings.averaged()),
        validation=score(validation),
        cross_validation=score(held_out.ranks()) if held_out else None,
        change=change,
        verdict=_verdict(spec, change, len(validation_trials.images.unique())),
        device=device.name,
        seconds=time.monotonic() - started,
        chosen=learned.chosen,
        encoding_model=spec.recipe.linear_recipe is not None,
        donors=_donors(spec, step, learned),
        notes=notes,
        drift_removed=bool(loader.blocked_sessions),
        software={name: installed_version(name) for name in ("voxelkeep", "torch", "open_clip_torch")},
        parameters=decoder.parameter_count(),
        weights_bytes=len(weights),
        training=learned.training,
    )
    return UpdateResult(weights=weights_path, rankings=rankings_path, pool=pool, record=record, by_session=by_session)
