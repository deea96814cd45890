"""The replay task: it trains and scores one recipe step by step, for a comparison. It uses no model of the study.

Each step is cached under a hash of everything that it depends on. Methods that share a step therefore train it once,
and a replay that was stopped resumes from its last step.
"""

import hashlib
import time
from importlib.metadata import version as installed_version

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from voxelkeep.errors import InputError
from voxelkeep.learning.decoders import Decoder, restore_decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.estimator import FitResult, LearningStep
from voxelkeep.learning.factory import learn
from voxelkeep.learning.loop import under_prefix
from voxelkeep.learning.recipes import NetworkRecipe, Recipe
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import StepRanks
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.checkpoints import CachedTensors, CheckpointFile
from voxelkeep.tasks.evaluation import rank_step
from voxelkeep.tasks.loading import DataPlacement, LoadedSessions, Loader, fair_pool
from voxelkeep.tasks.specs import ReplaySpec, ReplayStep, TaskData

_CACHE_FORMAT = 8  # Raise it when a step is trained, or cached, in another way.


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def data_key(data: TaskData) -> str:
    """Hashes a replay's data. That is slow for a year of trials, so a spec carries the result."""
    return _digest(data.model_dump_json(), installed_version("voxelkeep"), _CACHE_FORMAT)


def _effective_recipe(recipe: Recipe, step: ReplayStep) -> Recipe:
    """Turns off a recipe's protection against forgetting in a step that has no earlier sessions to forget."""
    if step.earlier or not isinstance(recipe, NetworkRecipe):
        return recipe
    return recipe.model_copy(update={"protection": "none", "protection_weight": 0.0, "rehearsal": 0.0, "replay": 0.0})


def step_keys(spec: ReplaySpec) -> list[str]:
    """Gives each step's cache key, which includes the key of the step that it builds on."""
    keys: list[str] = []
    for step in spec.steps:
        past = keys[-1] if step.earlier else spec.data_key
        keys.append(_digest(past, _effective_recipe(spec.recipe, step), step.new))
    return keys


def teacher_spec(spec: ReplaySpec) -> ReplaySpec | None:
    """Gives the replay of the decoder that this one builds on, if there is one."""
    teacher_recipe = spec.recipe.teacher_recipe
    if teacher_recipe is None:
        return None
    return spec.model_copy(update={"recipe": teacher_recipe})


def _cost(decoder: Decoder, voxels: int) -> tuple[int, int]:
    """Counts the parameters that embed one trial, and the floating-point operations of their matrix products."""
    with FlopCounterMode(display=False) as counter:
        decoder.embed_trials(torch.zeros(1, voxels))
    return decoder.parameter_count(), counter.get_total_flops()


class _StepModels:
    """The model after each step of a replay. They are trained when first needed, and cached."""

    def __init__(self, spec: ReplaySpec, sessions: LoadedSessions, device: Device) -> None:
        self._spec = spec
        self._loader = sessions.loader
        self._sessions = sessions
        self._device = device
        self._keys = step_keys(spec)
        guide = teacher_spec(spec)
        self._guides = _StepModels(guide, sessions, device) if guide else None
        self._latest: dict[int, FitResult] = {}  # at most one, by its step

    def _cached(self, index: int) -> CachedTensors:
        return CachedTensors(self._loader.files, f"{self._spec.folder}/weights", self._keys[index])

    def learned(self, index: int, progress: Progress) -> FitResult:
        """Gives a step's model. It is learned from the latest step whose weights are still cached."""
        start = index
        while self._spec.steps[start].earlier and not self._cached(start).exists():
            start -= 1
        for earlier in range(start, index):
            self._load_or_learn(earlier, progress.paused())
        return self._load_or_learn(index, progress)

    def _load_or_learn(self, index: int, progress: Progress) -> FitResult:
        if index in self._latest:
            return self._latest[index]
        learned = self._load(index)
        if learned is None:
            learned = learn(self._step(index, progress.paused()), progress)
            self._save(index, learned)
        learned.decoder.to(self._device.torch)
        self._latest = {index: learned}
        return learned

    def _load(self, index: int) -> FitResult | None:
        """Reads a step's model onto the CPU, if it is cached."""
        tensors = self._cached(index).load()
        if not tensors:
            return None
        weights = under_prefix(tensors, "decoder.")
        return FitResult(
            decoder=restore_decoder(self._spec.recipe, weights, self._spec.data.voxels, self._loader.target_shape),
            chosen={name: value.item() for name, value in sorted(under_prefix(tensors, "chosen.").items())},
            patterns=tensors.get("patterns"),
        )

    def _save(self, index: int, learned: FitResult) -> None:
        """Caches what a later step needs of a model: its weights, its chosen settings and any patterns."""
        tensors = {f"decoder.{name}": value for name, value in learned.decoder.state_dict().items()}
        for name, value in learned.chosen.items():
            tensors[f"chosen.{name}"] = torch.tensor(value, dtype=torch.float64)
        if learned.patterns is not None:
            tensors["patterns"] = learned.patterns
        self._cached(index).save(tensors)
        # Other methods need the first step, and guided networks need every linear one.
        if index > 1 and isinstance(self._spec.recipe, NetworkRecipe):
            self._cached(index - 1).discard()

    def _step(self, index: int, progress: Progress) -> LearningStep:
        """Gathers what a step is learned from, which may mean learning its parent and its guide."""
        planned = self._spec.steps[index]
        parent = self._load_or_learn(index - 1, progress) if planned.earlier else None
        training_data = self._sessions.training_data(planned.earlier, planned.new)
        if parent is None and training_data.new_trials < 2:
            raise InputError(
                "too_few_trials",
                f"Step {index + 1} has only {training_data.new_trials} training trials. Choose a protocol with more "
                "sessions per step.",
            )
        key = self._keys[index]
        return LearningStep(
            recipe=self._spec.recipe,
            training_data=training_data,
            device=self._device,
            parent=parent,
            guide=self._guides.learned(index, progress) if self._guides else None,
            checkpoints=CheckpointFile(self._loader.files, f"{self._spec.folder}/weights/{key}", key, self._device),
        )


def _rank_paths(spec: ReplaySpec) -> list[str]:
    pairs = zip(step_keys(spec), spec.steps, strict=True)
    return [f"{spec.folder}/{_digest(key, step.scored, spec.pool)}.npz" for key, step in pairs]


def read_replay(files: StudyFiles, spec: ReplaySpec) -> list[StepRanks | None]:
    """Reads each step's ranks from the cache. None stands for a step that has yet to be run."""
    return [StepRanks.from_cache(files.cache_path(path)) for path in _rank_paths(spec)]


def run_replay(files: StudyFiles, spec: ReplaySpec, device: Device, progress: Progress) -> None:
    """Learns and scores the steps that are not cached yet, and caches their ranks."""
    missing = [index for index, ranks in enumerate(read_replay(files, spec)) if ranks is None]
    if not missing:
        return
    progress("reading sessions", device=device.name)
    loader = Loader(files, spec.data, DataPlacement.choose(files, spec.data, device))
    sessions = loader.sessions(progress.paused())
    models = _StepModels(spec, sessions, device.without(loader.placement.gpu_bytes))
    pool = fair_pool(loader, spec.pool)
    paths = _rank_paths(spec)
    parts = progress.split(*(len(step.new) for step in spec.steps))
    for index in missing:
        started = time.monotonic()
        decoder = models.learned(index, parts[index].prefixed(f"step {index + 1} of {len(paths)}, ")).decoder
        parameters, operations = _cost(decoder, spec.data.voxels)
        cost = np.array([parameters, operations, time.monotonic() - started])
        ranks = rank_step(decoder, loader, sessions.test_trials(spec.steps[index].scored), pool)
        files.write_cache(paths[index], StepRanks(**ranks, cost=cost, device=np.array(device.name)).to_bytes())
