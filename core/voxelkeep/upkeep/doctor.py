"""Checks this computer, and gives each problem its cure."""

import json
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.jobs.launcher import start_module
from voxelkeep.settings import DEFAULT_CLIP, Settings
from voxelkeep.store.database import Store
from voxelkeep.store.places import user_cache
from voxelkeep.tasks.submissions import submissions_root
from voxelkeep.vision.weights import cached_weights, require_weights

_LIBRARIES = ("voxelkeep", "torch", "open_clip_torch", "numpy", "SQLAlchemy", "PySide6-Essentials")
_LITTLE_SPACE = 5e9
_PATIENCE_SECONDS = 120
_CUDA_CURE = "Install a CUDA build of torch and torchvision, as pytorch.org describes."


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    cure: str = ""
    is_problem: bool = False

    def __str__(self) -> str:
        return f"{self.topic}{' (PROBLEM)' * self.is_problem}: {self.text}" + f"\n    {self.cure}" * bool(self.cure)


def _output(*command: str) -> tuple[bool, str]:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, (done.stdout if done.returncode == 0 else done.stderr or done.stdout).strip()


def explain_device(name: str, is_kept_off: bool, cuda_build: str | None, warning: str) -> Finding:
    """From what the worker process found."""
    if not name.startswith("CPU"):
        return Finding("Device", f"Training runs on {name}.")
    text = f"Training runs on the {name}"
    if is_kept_off:
        return Finding("Device", f"{text}, since VOXELKEEP_DEVICE is cpu.", "Unset it to use a GPU.")
    has_driver, cards = _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    if not (has_driver and cards):
        cure = "If this computer has an NVIDIA GPU, install its driver. For a cluster's, see the study's settings."
        return Finding("Device", f"{text}: no GPU driver answers.", cure)
    if cuda_build is None:
        return Finding(
            "Device", f"{text}: there is a GPU ({cards}), but torch is built without CUDA.", _CUDA_CURE, True
        )
    cure = f"Check CUDA_VISIBLE_DEVICES, or update the driver to one for CUDA {cuda_build}."
    return Finding("Device", f"{text}: torch cannot use the GPU ({cards}). {warning}".strip(), cure, True)


def _device(settings: Settings | None) -> Iterator[Finding]:
    """Asked of a process like the worker, which also shows that one can start."""
    with tempfile.TemporaryFile() as output:
        process = start_module(["voxelkeep.upkeep.probe"], output)
        try:
            process.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
        output.seek(0)
        lines = output.read().decode(errors="replace").strip().splitlines() or ["It gave no answer."]
    if process.wait() != 0:
        yield Finding("Device", f"The worker process cannot start. {lines[-1]}", "Install Voxelkeep again.", True)
        return
    facts = json.loads(next(line for line in reversed(lines) if line.startswith("{")))
    yield explain_device(**facts)
    if settings and settings.cluster == "slurm" and settings.slurm_gpus and not facts["cuda_build"]:
        yield Finding("Device", "The cluster would run this torch, which is built without CUDA.", _CUDA_CURE, True)


def _weights(source: str | Path) -> Finding:
    if isinstance(source, Path):
        try:
            require_weights(source)
        except InputError as error:
            return Finding("CLIP", str(error), "Connect its drive, or set its place in the study's settings.", True)
        return Finding("CLIP", f"The weights are in {source}.")
    if cached_weights(source):
        return Finding("CLIP", f"The weights of {source} are on this computer.")
    cure = "For a computer off the network, run `voxelkeep save-weights DIR` on another, and carry the folder over."
    return Finding("CLIP", f"The weights of {source} will be downloaded from huggingface.co at their first use.", cure)


def _space(what: str, place: Path) -> Finding:
    free = shutil.disk_usage(next(path for path in (place, *place.parents) if path.exists())).free
    text = f"{wording.size(free)} are free for {what}, in {place}."
    if free >= _LITTLE_SPACE:
        return Finding("Disk", text)
    return Finding("Disk", text, "Free some space. `voxelkeep prune` deletes old weights.", True)


def _slurm(settings: Settings | None) -> Finding:
    is_needed = settings is not None and settings.cluster == "slurm"
    if not shutil.which("sbatch"):
        cure = "Work on a computer that can submit jobs, or set the study's cluster to none." * is_needed
        return Finding("Slurm", "This computer has no sbatch.", cure, is_needed)
    if not find_spec("submitit"):
        return Finding("Slurm", "submitit is not installed.", "Run: pip install submitit", is_needed)
    answers, output = _output("sinfo", "--noheader", "--format=%R")
    if not answers:
        last_line = output.rpartition("\n")[2]
        return Finding("Slurm", f"Its controller does not answer: {last_line}", "Ask the cluster's staff.", is_needed)
    partitions = sorted(set(output.split()))
    if unknown := set(filter(None, settings.slurm_partition.split(",") if settings else ())) - set(partitions):
        cure = f"Choose one of {', '.join(partitions)} in the study's settings."
        return Finding("Slurm", f"There is no partition {', '.join(unknown)}.", cure, is_needed)
    text = f"Its partitions are {', '.join(partitions)}. The nodes must see {submissions_root()}."
    return Finding("Slurm", text, "" if is_needed else "To train there, set a study's cluster to slurm.")


def examine(store: Store | None) -> Iterator[Finding]:
    settings = store.settings() if store else None
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    yield Finding("Versions", f"{versions}; Python {platform.python_version()} on {platform.platform()}.")
    yield from _device(settings)
    yield _weights(store.clip_source(settings) if store and settings else DEFAULT_CLIP)
    yield _space("the cache of targets", user_cache())
    if store and settings:
        yield _space("the study", store.root)
        if not (images := store.locate(settings.images)).exists():
            cure = "Connect their drive, or set their place in the study's settings."
            yield Finding("Images", f"They are not at {images}.", cure, True)
    yield _slurm(settings)
