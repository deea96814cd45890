"""Checks whether this computer can run Voxelkeep, and says how to fix each problem. Also saves CLIP for offline use."""

import json
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from voxelkeep.display import wording
from voxelkeep.errors import Fix, InputError, VoxelkeepError, for_python
from voxelkeep.jobs.slurm_submissions import slurm_environment, submissions_root
from voxelkeep.processes import start_module
from voxelkeep.store.database import Store
from voxelkeep.store.layout import user_cache
from voxelkeep.store.outputs import Output
from voxelkeep.store.settings import Settings
from voxelkeep.vision.catalog import CLIP_MODELS, DEFAULT_CLIP
from voxelkeep.vision.weights import CONFIG, WEIGHTS, cached_weights, fetch, offered_name, require_weights

_LIBRARIES = ("voxelkeep", "torch", "open_clip_torch", "numpy", "SQLAlchemy", "PySide6-Essentials")
_LEAST_FREE_BYTES = 5e9
_TIMEOUT_SECONDS = 120
_SCORE_TOLERANCE = 0.04  # in pairwise accuracy. Devices draw different random numbers, so their networks differ.
_INSTALL_CUDA_BUILD = "Install a CUDA build of torch and torchvision, as pytorch.org describes."
# The builds for CUDA 12.6 are the last with kernels for Maxwell, Pascal and Volta.
_INSTALL_FOR_OLD_CARDS = (
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
)


class DeviceResult(NamedTuple):
    """The benchmark's times and pairwise accuracies on one device, by model, or else why it failed."""

    device: str
    seconds: dict[str, float]
    two_ways: dict[str, float]
    failure: str

    def agrees_with(self, other: "DeviceResult") -> bool:
        return all(abs(score - other.two_ways[name]) <= _SCORE_TOLERANCE for name, score in self.two_ways.items())

    def in_words(self) -> str:
        if self.failure:
            return f"{self.device} failed. {self.failure}"
        models = [
            f"{name} {self.seconds[name]:.1f} s, {score:.1%} pairwise accuracy" for name, score in self.two_ways.items()
        ]
        return f"{self.device}, on simulated sessions: {'; '.join(models)}."


@dataclass(frozen=True)
class Diagnosis:
    """The result of checking one topic, and what the user can do about it."""

    topic: str
    text: str
    advice: str = ""
    is_problem: bool = False
    fixes: tuple[Fix, ...] = ()

    def __str__(self) -> str:
        return for_python(self.message, self.fixes)

    @property
    def message(self) -> str:
        """The topic and the text, with any advice on a second line."""
        heading = f"{self.topic} (PROBLEM)" if self.is_problem else self.topic
        return f"{heading}: {self.text}\n    {self.advice}" if self.advice else f"{heading}: {self.text}"


def _output(*command: str) -> tuple[bool, str]:
    """Runs a command. Returns whether it succeeded, and what it printed or why it failed."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=30, env=slurm_environment()
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    if done.returncode == 0:
        return True, done.stdout.strip()
    return False, (done.stderr or done.stdout).strip()


def _advice_on_torch(capability: int | None, kernels: Sequence[int], cuda_build: str) -> str:
    """Says how to get a torch that can use a GPU. `kernels` are the compute capabilities that this build supports."""
    if capability and kernels and capability < min(kernels):
        return f"The GPU is too old for this build of torch. Install a build that supports it: {_INSTALL_FOR_OLD_CARDS}"
    if capability and kernels and capability // 10 > max(kernels) // 10:
        return "The GPU is too new for this build of torch. Run: pip install --upgrade torch torchvision"
    if capability:
        return (
            "Run nvidia-smi to see whether another program is using all of the GPU's memory, or has exclusive use of "
            "the GPU."
        )
    return (
        f"Check CUDA_VISIBLE_DEVICES. If the driver is too old for CUDA {cuda_build}, update it, or run: "
        f"{_INSTALL_FOR_OLD_CARDS}"
    )


def explain_device(
    name: str, why_kept_off: str, cuda_build: str | None, problem: str, capability: int | None, kernels: Sequence[int]
) -> Diagnosis:
    """Says which device training uses and, if it is not a GPU, why. The arguments come from `probe.py`."""
    if not name.startswith("CPU"):
        return Diagnosis("Device", f"Training runs on {name}.")
    text = f"Training runs on the {name}"
    if why_kept_off:
        return Diagnosis("Device", f"{text}, since {why_kept_off}.")
    has_driver, cards = _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    if not (has_driver and cards):
        if problem:
            return Diagnosis("Device", f"{text}. {problem}", "Reinstall torch and torchvision.", is_problem=True)
        advice = (
            "If this computer has an NVIDIA GPU, install its driver. To use a cluster's GPUs, see the study's settings."
        )
        return Diagnosis("Device", f"{text}: no GPU driver responds.", advice)
    if cuda_build is None:
        finding = f"{text}: there is a GPU ({cards}), but torch is built without CUDA."
        return Diagnosis("Device", finding, _INSTALL_CUDA_BUILD, is_problem=True)
    finding = f"{text}, and not on the GPU ({cards}). {problem or 'torch does not find it.'}"
    return Diagnosis("Device", finding, _advice_on_torch(capability, kernels, cuda_build), is_problem=True)


def _probe(*arguments: str, timeout: float = _TIMEOUT_SECONDS) -> Any:
    """Runs `probe.py` in a process like the worker, and returns its answer. Raises `VoxelkeepError` if it fails."""
    with tempfile.TemporaryFile() as output:
        process = start_module(["voxelkeep.maintenance.probe", *arguments], output)
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            process.kill()
        output.seek(0)
        lines = output.read().decode(errors="replace").strip().splitlines() or ["The process gave no output."]
    if process.wait() != 0:
        raise VoxelkeepError("worker_failed", f"The worker process cannot run. {lines[-1]}")
    return json.loads(next(line for line in reversed(lines) if line.startswith("{")))


def _device(settings: Settings | None) -> Iterator[Diagnosis]:
    """Finds out what the worker would train on, which also shows that one can start."""
    try:
        description = _probe()
    except VoxelkeepError as error:
        yield Diagnosis("Device", error.message, "Reinstall Voxelkeep.", is_problem=True)
        return
    yield explain_device(**description)
    if settings and settings.cluster == "slurm" and settings.slurm_gpus and not description["cuda_build"]:
        problem = "The cluster would run this installation of torch, which is built without CUDA."
        yield Diagnosis("Device", problem, _INSTALL_CUDA_BUILD, is_problem=True)


def compare_devices(results: Sequence[DeviceResult]) -> Iterator[Diagnosis]:
    """Reports each device's times, and whether its scores agree with those of the CPU, which comes first."""
    advice = "Set VOXELKEEP_DEVICE=cpu until another driver or build of torch passes this benchmark."
    on_cpu = results[0]
    for result in results:
        text = result.in_words()
        if result.failure:
            yield Diagnosis("Benchmark", text, advice, is_problem=True)
        elif result is on_cpu or on_cpu.failure:
            yield Diagnosis("Benchmark", text)
        elif result.agrees_with(on_cpu):
            yield Diagnosis("Benchmark", f"{text} These scores agree with the CPU's.")
        else:
            yield Diagnosis("Benchmark", f"{text} These scores differ from the CPU's.", advice, is_problem=True)


def run_benchmark() -> Iterator[Diagnosis]:
    """Runs a small update on each device."""
    try:
        results = _probe("benchmark", timeout=10 * _TIMEOUT_SECONDS)["results"]
    except VoxelkeepError as error:
        yield Diagnosis("Benchmark", error.message, "Try again with VOXELKEEP_DEVICE=cpu.", is_problem=True)
        return
    yield from compare_devices([DeviceResult(**result) for result in results])


def _weights(source: str | Path) -> Diagnosis:
    """Says where the CLIP weights are, or will come from. `source` is a model's name, or a folder."""
    if isinstance(source, Path):
        try:
            require_weights(source)
        except InputError as error:
            advice = "Connect the drive that holds the weights, or set their location in the study's settings."
            return Diagnosis("CLIP", error.message, advice, is_problem=True)
        return Diagnosis("CLIP", f"The weights are in {source}.")
    if cached_weights(source):
        return Diagnosis("CLIP", f"The weights of {source} are on this computer.")
    advice = "For an offline computer, save the weights on another computer and copy the folder over."
    text = f"The weights of {source} will be downloaded from huggingface.co on first use."
    return Diagnosis("CLIP", text, advice, fixes=(Fix("save_weights"),))


def _disk_space(what: str, place: Path) -> Diagnosis:
    """Says how much room there is for `what`, on the drive of a place that need not exist yet."""
    nearest = next(path for path in (place, *place.parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    text = f"{wording.size(free)} are free for {what}, in {place}."
    if free >= _LEAST_FREE_BYTES:
        return Diagnosis("Disk", text)
    advice = "Free some space. Pruning deletes the weights of old model versions."
    return Diagnosis("Disk", text, advice, is_problem=True, fixes=(Fix("prune"),))


def _slurm(settings: Settings | None) -> Diagnosis:
    """Says whether jobs can be submitted to Slurm. If not, that is a problem only for a study that uses it."""
    is_needed = settings is not None and settings.cluster == "slurm"
    if not shutil.which("sbatch"):
        advice = "Work on a computer that can submit jobs, or set the study's cluster to none." if is_needed else ""
        return Diagnosis("Slurm", "This computer has no sbatch.", advice, is_problem=is_needed)
    if not find_spec("submitit"):
        return Diagnosis("Slurm", "submitit is not installed.", "Run: pip install submitit", is_problem=is_needed)

    answers, output = _output("sinfo", "--all", "--noheader", "--format=%R")
    if not answers:
        last_line = output.rpartition("\n")[2]
        text = f"The Slurm controller does not respond: {last_line}"
        return Diagnosis("Slurm", text, "Ask the cluster's administrators.", is_problem=is_needed)

    partitions = sorted(set(output.split()))
    wanted = settings.slurm_partition.split(",") if settings else []
    if unknown := set(wanted) - {"", *partitions}:
        advice = f"Choose one of {', '.join(partitions)} in the study's settings."
        return Diagnosis("Slurm", f"There is no partition {', '.join(unknown)}.", advice, is_problem=is_needed)
    text = f"The partitions are {', '.join(partitions)}. The nodes must be able to reach {submissions_root()}."
    return Diagnosis("Slurm", text, "" if is_needed else "To train there, set a study's cluster to slurm.")


def _versions() -> Diagnosis:
    """Lists the versions of the main libraries, and names any that is not installed."""
    versions = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    listed = ", ".join(f"{name} {number}" for name, number in versions.items())
    text = f"{listed}; Python {platform.python_version()} on {platform.platform()}."
    if missing := [name for name in _LIBRARIES if name not in versions]:
        text += f" Missing: {', '.join(missing)}."
        return Diagnosis("Versions", text, "Reinstall Voxelkeep.", is_problem=True)
    return Diagnosis("Versions", text)


def examine(store: Store | None) -> Iterator[Diagnosis]:
    """Checks this computer, and what a study needs of it if one is given. Each result is yielded when it is ready."""
    settings = store.settings() if store else None
    yield _versions()
    yield from _device(settings)
    yield _weights(store.clip_source(settings) if store and settings else DEFAULT_CLIP)
    yield _disk_space("the cache of image features", user_cache())
    if store and settings:
        yield _disk_space("the study", store.root)
        images = store.locate(settings.images)
        if not images.exists():
            advice = "Connect the drive that holds the images, or set their location in the study's settings."
            yield Diagnosis("Images", f"The images are not at {images}.", advice, is_problem=True)
    yield _slurm(settings)


def save_weights(folder: Path, clip: str, overwrite: bool) -> None:
    """Copies the files of one of the offered CLIP models into `folder`, downloading them if need be."""
    name = offered_name(clip)
    if name is None:
        raise InputError(
            "unknown_clip", f"There is no CLIP model '{clip}'. The available models are {', '.join(CLIP_MODELS)}."
        )
    with Output(None, overwrite=overwrite).files(folder) as draft:
        for file in (CONFIG, WEIGHTS):
            shutil.copyfile(fetch(name, file), draft / file)
