"""The simulated participant as a study stores it, updated by the same function that the worker calls."""

import math
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tests.benchmarks.measuring import apart
from tests.support.synthetic import synthetic_images
from voxelkeep.learning.device import choose_device
from voxelkeep.learning.recipes import RECIPES
from voxelkeep.progress import SILENT
from voxelkeep.simulation.participant import simulate_sessions
from voxelkeep.store.arrays import Targets, write_betas
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import cache_folder
from voxelkeep.tasks.loading import SessionCache
from voxelkeep.tasks.specs import SessionSpec, TaskData, UpdateSpec, VersionSpec
from voxelkeep.tasks.update import run_update_task

NSD_VOXELS = 15_724
TRIALS = 750
MODELS = ("linear", "mlp", "dft")
LAYERED_TARGET = (50, 788)  # of ViT-B/32


def _timed_updates(files, specs, session_cache):
    timed = []
    for spec in specs:
        started = time.perf_counter()
        result = run_update_task(files, spec, choose_device(), SILENT, session_cache)
        timed.append((result, time.perf_counter() - started))
    return timed


@dataclass
class Measured:
    version: VersionSpec
    seconds: float
    peak: float
    megabytes: float

    @property
    def score(self):
        return self.version.record.test["brain_to_image"]


class Participant:
    def __init__(self, folder: Path, voxels, sessions, images, target=LAYERED_TARGET):
        self.files = StudyFiles(folder / f"{voxels}x{sessions}x{images}x{math.prod(target)}")
        self._parents = {}
        listing = self.files.root / "data.json"
        if not listing.exists():
            self.files.root.mkdir(parents=True, exist_ok=True)
            data = self._simulate(voxels, sessions, images, target)
            listing.write_text(data.model_dump_json())
        self.data = TaskData.model_validate_json(listing.read_text())

    def _simulate(self, voxels, sessions, images, target):
        features, values = synthetic_images(images, target)
        ids = list(range(1, images + 1))
        target_files = [
            self.files.write("targets", ".npz", Targets.of(ids[at : at + 1024], values[at : at + 1024]).to_bytes())
            for at in range(0, images, 1024)
        ]
        signal = 0.09 * (2000 / voxels) ** 0.35  # Keeps scores clear of both chance and the ceiling.
        splits = np.random.default_rng(0).choice(["test", "validation", "train"], images, p=[0.1, 0.1, 0.8])
        splits = dict(zip(ids, splits.tolist(), strict=True))
        specs = [
            SessionSpec(
                id=session.number,
                path=write_betas(self.files, "session", session.betas),
                weight=math.exp(1 - session.correct.mean()),
                activation_weight=math.exp(1 - (session.betas > 0).mean()),
                images=(session.images + 1).tolist(),
                runs=session.runs.tolist(),
                kept=[True] * TRIALS,
                reference=[splits[image + 1] != "test" for image in session.images],
            )
            for session in simulate_sessions(features, voxels, sessions, TRIALS, signal, runs=12)
        ]
        return TaskData(
            voxels=voxels, sessions=specs, splits=splits, keys=ids, target="layered", target_files=target_files
        )

    def up_to(self, last):
        """The first sessions' data, and their pool."""
        sessions = self.data.sessions[:last]
        shown = {image for session in sessions for image in session.images}
        test = [image for image, split in self.data.splits.items() if split == "test"]
        pool = sorted(test, key=lambda image: image not in shown)[: max(200, len(shown.intersection(test)))]
        splits = {image: self.data.splits[image] for image in sorted(shown.union(pool))}
        return self.data.model_copy(update={"sessions": sessions, "splits": splits, "keys": list(splits)}), pool

    def update(self, names, first, last, parents=None, isolated=True, session_cache=None):
        """One step of each of some built-in models, in turn and in one process, as a study's update takes them.

        The steps of one job share a `session_cache`.
        """
        data, pool = self.up_to(last)
        specs = [
            UpdateSpec(
                data=data,
                recipe=RECIPES[name],
                new_sessions=list(range(first, last + 1)),
                pool=pool,
                parent=parents[name].version if parents else None,
                donors=[],
                folder="versions",
                cache=cache_folder(1),
            )
            for name in names
        ]
        arguments = (self.files, specs, session_cache or SessionCache())
        timed, peak = apart(_timed_updates, *arguments) if isolated else (_timed_updates(*arguments), 0)
        measured = {}
        for name, (result, seconds) in zip(names, timed, strict=True):
            size = sum(self.files.path(path).stat().st_size for path in (result.weights, result.rankings))
            version = VersionSpec(recipe=RECIPES[name], weights=result.weights, record=result.record)
            measured[name] = Measured(version, seconds, peak, size / 1e6)
        return measured

    def measure_session(self, number, names=MODELS):
        """The parents know only the first session, which makes no difference to the time."""
        if names not in self._parents:
            self._parents[names] = self.update(names, 1, 1, isolated=False)
        return self.update(names, number, number, self._parents[names])


@cache
def nsd_sized(folder):
    return Participant(folder, NSD_VOXELS, 40, 10_000)
