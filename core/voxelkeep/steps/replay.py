"""Learns sessions again, step by step, for a comparison. No model of the study is touched.

Each step is cached under a key of all that decides it. So methods that share a step train it once, and a replay
that was stopped goes on from its last step.
"""

import hashlib
import time
from importlib.metadata import version as installed_version

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from voxelkeep.errors import InputError
from voxelkeep.learning.decoders import Decoder, LinearDecoder, NetworkDecoder, restore_decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.linear import fit_linear
from voxelkeep.learning.ridge import VoxelProducts
from voxelkeep.learning.training import train_network
from voxelkeep.progress import Progress
from voxelkeep.recipes import LinearRecipe, NetworkRecipe, Recipe
from voxelkeep.steps.checkpoints import CachedTensors, CheckpointFile
from voxelkeep.steps.evaluation import rank_step
from voxelkeep.steps.loading import Loader, Sessions
from voxelkeep.steps.specs import ReplaySpec, ReplayStep
from voxelkeep.store.arrays import StepRanks
from voxelkeep.store.files import StudyFiles

_PENALTY = "penalty"
_OF_THE_SCORE = ("target_mean", "target_weights", "r2")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _as_it_acts(recipe: Recipe, step: ReplayStep) -> Recipe:
    """Ways not to forget play no part in a step without a past."""
    if isinstance(recipe, LinearRecipe) or step.earlier:
        return recipe
    return recipe.model_copy(update={"protection": "none", "protection_weight": 0.0, "rehearsal": 0.0, "replay": 0.0})


def step_keys(spec: ReplaySpec) -> list[str]:
    data, keys = _digest(spec.material.model_dump_json(), installed_version("voxelkeep")), list[str]()
    for step in spec.steps:
        keys.append(_digest(keys[-1] if step.earlier else data, _as_it_acts(spec.recipe, step), step.new))
    return keys


def guide_spec(spec: ReplaySpec) -> ReplaySpec | None:
    """The replay of the linear decoder that a network builds on."""
    if isinstance(spec.recipe, NetworkRecipe) and spec.recipe.guide != "none":
        return spec.model_copy(update={"recipe": LinearRecipe(target=spec.recipe.target)})
    return None


def _cost(decoder: Decoder, voxels: int) -> tuple[int, int]:
    """The parameters that embed one trial, and the floating-point operations of their matrix products."""
    with FlopCounterMode(display=False) as counter:
        decoder.embed_trials(torch.zeros(1, voxels))
    weights = [value for name, value in decoder.state_dict().items() if not name.endswith(_OF_THE_SCORE)]
    return sum(value.numel() for value in weights), counter.get_total_flops()


class _Line:
    """The models of one recipe, one for each step."""

    def __init__(self, spec: ReplaySpec, loader: Loader, sessions: Sessions, device: Device) -> None:
        self._spec, self._loader, self._sessions, self._device = spec, loader, sessions, device
        self._keys = step_keys(spec)
        self._guides = _Line(guide, loader, sessions, device) if (guide := guide_spec(spec)) else None
        self._products, self._penalty = VoxelProducts(), 0.0
        self._latest: tuple[int, Decoder] | None = None

    def _weights(self, index: int) -> CachedTensors:
        return CachedTensors(self._loader.files, f"{self._spec.folder}/weights", self._keys[index])

    def decoder(self, index: int, progress: Progress) -> Decoder:
        """Learned from the latest step whose weights are still cached."""
        start = index
        while self._spec.steps[start].earlier and not self._weights(start).exists():
            start -= 1
        for earlier in range(start, index):
            self._load_or_learn(earlier, progress.part(0, 0))
        return self._load_or_learn(index, progress)

    def _load_or_learn(self, index: int, progress: Progress) -> Decoder:
        if self._latest and self._latest[0] == index:
            return self._latest[1]
        spec, material = self._spec, self._spec.material
        if weights := self._weights(index).load():
            self._penalty = weights.pop(_PENALTY).item()
            decoder = restore_decoder(spec.recipe, weights, material.voxels, self._loader.target_shape)
        else:
            decoder = self._learn(index, progress)
            self._weights(index).save(
                decoder.state_dict() | {_PENALTY: torch.tensor(self._penalty, dtype=torch.float64)}
            )
            # Other methods need the first step, and guided networks need every linear one.
            if index > 1 and isinstance(spec.recipe, NetworkRecipe):
                self._weights(index - 1).discard()
        self._latest = index, decoder.to(self._device.torch)
        return decoder

    def _learn(self, index: int, progress: Progress) -> Decoder:
        step, recipe, device = self._spec.steps[index], self._spec.recipe, self._device
        parent = self._load_or_learn(index - 1, progress.part(0, 0)) if step.earlier else None
        lesson = self._sessions.lesson(step.earlier, step.new)
        trials = sum(map(len, lesson.new))
        if parent and not trials:
            return parent
        if not parent and trials < 2:
            raise InputError(f"Step {index + 1} has {trials} training trials. Choose a protocol with longer steps.")
        if isinstance(recipe, LinearRecipe):
            last_penalty = self._penalty if parent else None
            fit = fit_linear(lesson, recipe, device.for_algebra, self._products, last_penalty, progress)
            self._penalty = fit.penalty
            return fit.decoder
        guide = self._guides.decoder(index, progress.part(0, 0)) if self._guides else None
        assert isinstance(guide, LinearDecoder | None) and isinstance(parent, NetworkDecoder | None)
        key = self._keys[index]
        checkpoints = CheckpointFile(self._loader.files, f"{self._spec.folder}/weights/{key}", key, device)
        decoder = train_network(lesson, recipe, device, parent, guide, progress, checkpoints).decoder
        checkpoints.discard()
        return decoder


def _rank_paths(spec: ReplaySpec) -> list[str]:
    pairs = zip(step_keys(spec), spec.steps, strict=True)
    return [f"{spec.folder}/{_digest(key, step.scored, spec.pool)}.npz" for key, step in pairs]


def read_replay(files: StudyFiles, spec: ReplaySpec) -> list[StepRanks | None]:
    """None for each step that has yet to be run."""
    return [StepRanks.from_cache(files.cache_path(path)) for path in _rank_paths(spec)]


def run_replay(files: StudyFiles, spec: ReplaySpec, device: Device, progress: Progress) -> None:
    paths = _rank_paths(spec)
    if missing := [index for index, ranks in enumerate(read_replay(files, spec)) if ranks is None]:
        progress("reading sessions", 0, device=device.name)
        loader = Loader(files, spec.material)
        sessions = loader.sessions(progress.part(0, 0))
        line = _Line(spec, loader, sessions, device)
        ends = np.cumsum([0, *(len(step.new) for step in spec.steps)]) / sum(len(step.new) for step in spec.steps)
        for index in missing:
            started, where = time.monotonic(), f"step {index + 1} of {len(paths)}, "
            decoder = line.decoder(index, progress.part(float(ends[index]), float(ends[index + 1]), where))
            cost = np.array([*_cost(decoder, spec.material.voxels), time.monotonic() - started])
            ranks = rank_step(decoder, loader, sessions.test_trials(spec.steps[index].scored), spec.pool)
            files.write_cache(paths[index], StepRanks(**ranks, cost=cost, device=np.array(device.name)).to_bytes())
