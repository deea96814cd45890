"""One update: a version plus new sessions gives the next version's files."""

import time
from importlib.metadata import version as installed_version

from voxelkeep.learning.device import Device
from voxelkeep.learning.step import Learned, Step
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import Progress
from voxelkeep.recipes import DIRECTIONS
from voxelkeep.records import Scores, VersionRecord
from voxelkeep.scores import judge
from voxelkeep.scoring.accuracy import paired_change, score
from voxelkeep.store.arrays import TestRankings
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.checkpoints import CheckpointFile, tensors_to_bytes
from voxelkeep.tasks.evaluation import rank_test_trials, validation_ranks
from voxelkeep.tasks.learn import learn
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.products_cache import ProductsFile
from voxelkeep.tasks.specs import UpdateResult, UpdateSpec


def _step(spec: UpdateSpec, loader: Loader, lesson: Lesson, device: Device) -> Step:
    """Loads the versions that the update builds on."""
    guide = None
    if spec.guide:
        guide = Learned(loader.decoder(spec.guide, device), notes=spec.guide.record.notes)
    return Step(
        recipe=spec.recipe,
        lesson=lesson,
        device=device,
        parent=loader.decoder(spec.parent, device) if spec.parent else None,
        last_chosen=spec.parent.record.chosen if spec.parent else {},
        guide=guide,
        checkpoints=CheckpointFile(loader.files, spec.cache, spec.model_dump_json(), device),
        products=ProductsFile(loader.files, f"{spec.cache}/voxel-products"),
    )


def _session_scores(rankings: TestRankings, session: int, overall: Scores) -> Scores:
    """Scores one session's test trials, with the same pools as the overall scores."""
    scores: Scores = {}
    for direction, whole in overall.items():
        own_ranks = rankings.ranks(direction)[rankings.session == session]
        scores[direction] = score(own_ranks, whole.pool) if whole else None
    return scores


def run_update(files: StudyFiles, spec: UpdateSpec, device: Device, progress: Progress) -> UpdateResult:
    """Learns, scores and writes the next version. Recording it is left to the caller."""
    started = time.monotonic()
    progress("reading sessions", 0, device=device.name)
    loader = Loader(files, spec.data)
    lesson, test = loader.lesson(spec.new_sessions, progress.part(0, 0.1))
    step = _step(spec, loader, lesson, device)
    learned = learn(step, progress.part(0.1, 0.9))

    progress("scoring", 0.9)
    decoder = learned.decoder.to(device.torch)
    validation = validation_ranks(decoder, lesson.validation, lesson.targets)
    change = None
    if step.parent:
        change = paired_change(validation_ranks(step.parent, lesson.validation, lesson.targets), validation)
    rankings = rank_test_trials(decoder, loader, test, spec.pool)
    overall = {direction: score(rankings.ranks(direction)) for direction in DIRECTIONS}
    by_session = {session.id: _session_scores(rankings, session.id, overall) for session in spec.data.sessions}

    progress("saving", 0.97)
    weights_path = files.write(f"{spec.folder}/weights", ".safetensors", tensors_to_bytes(decoder.state_dict()))
    rankings_path = files.write(f"{spec.folder}/rankings", ".npz", rankings.to_bytes())
    record = VersionRecord(
        test_trials=len(rankings.rank),
        test=overall,
        averaged=score(rankings.averaged()),
        validation=score(validation),
        change=change,
        verdict=judge(change, len(validation)) if step.parent else "first",
        device=device.name,
        seconds=time.monotonic() - started,
        chosen=learned.chosen,
        notes=learned.notes,
        software={name: installed_version(name) for name in ("voxelkeep", "torch", "open_clip_torch")},
    )
    return UpdateResult(weights=weights_path, rankings=rankings_path, record=record, by_session=by_session)
