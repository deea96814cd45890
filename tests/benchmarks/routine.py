"""The routine after a scan, from files on disk to the finished report, beside release 0.2.0."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

from tests.benchmarks.fitting import write_series
from tests.benchmarks.measuring import print_row
from tests.benchmarks.routine_history import colours, copy_study
from tests.benchmarks.simulated import NSD_VOXELS, TRIALS
from voxelkeep import Study
from voxelkeep.handover import Handover
from voxelkeep.learning.device import choose_device

_RELEASE = "953dd09"
_ROOT = Path(__file__).parents[2]
_SESSIONS = (6, 40)
_NEW_IMAGES = (125, 750)
_NEW_IN_HISTORY = 250  # for each session, as in NSD on average
_HISTORY_IMAGES = _NEW_IN_HISTORY * (_SESSIONS[-1] - 1)
_SIGNAL = 0.04
_WARMING_SECONDS = 12
_COMMAND = "from voxelkeep_app.cli.main import main; main()"


def _write_inputs(folder):
    """Images of coloured blotches, and voxels that respond to their colours. The timed images have NSD's size."""
    (folder / "images").mkdir(parents=True)
    random = np.random.default_rng(0)
    features = []
    for index in range(_HISTORY_IMAGES + TRIALS):
        side = 64 if index < _HISTORY_IMAGES else 425
        image = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((side, side))
        image.save(folder / f"images/i{index:05}.jpg")
        features.append(colours([image])[0])
    responses = np.array(features) / np.std(features) / len(features[0]) ** 0.5
    weights = _SIGNAL * random.standard_normal((responses.shape[1], NSD_VOXELS), np.float32)

    def write_session(name, new, old):
        shown = random.permutation([*new, *random.choice([*new, *old], TRIALS - len(new))])
        betas = responses[shown] @ weights + random.standard_normal((TRIALS, NSD_VOXELS), np.float32)
        np.save(folder / f"{name}.npy", (300 * betas).astype(np.int16))
        rows = [f"i{image:05}.jpg,{1 + 12 * trial // TRIALS}" for trial, image in enumerate(shown)]
        (folder / f"{name}.csv").write_text("\n".join(["image,run", *rows]))

    for number in range(1, _SESSIONS[-1] + 1):
        seen = _NEW_IN_HISTORY * (number - 1)
        if number < _SESSIONS[-1]:
            write_session(f"history-{number}", range(seen, seen + _NEW_IN_HISTORY), range(seen))
        for count in _NEW_IMAGES if number in _SESSIONS else ():
            write_session(f"timed-{number}-{count}", range(_HISTORY_IMAGES, _HISTORY_IMAGES + count), range(seen))


def _released_code(folder):
    """Unpacks the release from this clone's history."""
    archive = subprocess.run(["git", "archive", _RELEASE], cwd=_ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder / "released-code", filter="data")
    return folder / "released-code"


def _python(code, *arguments):
    path = os.pathsep.join(str(code / part) for part in (".", "core", "app", "resources"))
    command = [sys.executable, "-P", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    # Real features unlike the history's can make an update worse. It then exits 3, but has done all its work.
    assert done.returncode in (0, 3), done.stderr


def _require_both_updated(study, number):
    assert len(list(study.glob(f"subjects/1/models/*/v{min(number, 2)}/weights*"))) == 2


def _by_commands(code, study, number, files):
    session = (study, "--subject", "s", "--session", number)
    _python(code, "-c", _COMMAND, "add", *session, *(f"--{role}={path}" for role, path in files.items()))
    _python(code, "-c", _COMMAND, "update", study)
    _require_both_updated(study, number)
    _python(code, "-c", _COMMAND, "report", *session, "--out", study / "report.pdf")


def _by_button(study, number, files):
    """Makes the call that the window's button makes."""
    study.start_add(Handover(subject="s", number=number, **files), then_update=True, then_report=True)
    study.jobs.drain(lambda job: None)
    assert {job.state for job in study.jobs.recent(4)} == {"done"}
    _require_both_updated(study.path, number)


@contextmanager
def _workers():
    """Yields a dictionary that fills with each worker's peak memory in GB."""
    usage, done = {}, threading.Event()

    def watch():
        while not done.wait(0.25):
            for process in psutil.process_iter(["cmdline"]):
                with suppress(psutil.Error, OSError, IndexError):
                    if {"voxelkeep.worker", "voxelkeep.jobs.worker"} & set(process.info["cmdline"] or ()):
                        peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                        usage[process.pid] = int(peak) * 1024 / 1e9

    threading.Thread(target=watch).start()
    try:
        yield usage
    finally:
        done.set()


def _measured(routine):
    """Gives a routine's seconds, and its workers' peak memory."""
    with _workers() as usage:
        started = time.perf_counter()
        routine()
        seconds = time.perf_counter() - started
    return seconds, max(usage.values())


def _on_command_line(folder, name, code, number, files):
    study = copy_study(folder / f"{name}-{number - 1}", folder / "timed")
    return _measured(partial(_by_commands, code, study, number, files))


def _with_warm_worker(folder, number, files):
    study = Study(copy_study(folder / f"ours-{number - 1}", folder / "timed"))
    study.jobs.keep_warm()
    time.sleep(_WARMING_SECONDS)
    try:
        return _measured(partial(_by_button, study, number, files))
    finally:
        study.jobs.keep_warm(False)
        psutil.wait_procs(psutil.Process().children(), timeout=30)


@contextmanager
def empty_cache(folder):
    shutil.rmtree(folder / "cache", ignore_errors=True)
    with patch.dict(os.environ, VOXELKEEP_CACHE=str(folder / "cache")):
        yield


def prepare_studies(folder, name="ours", code=_ROOT):
    """Makes the studies `NAME-0`, `NAME-5` and `NAME-39` with one release's code, unless they are there."""
    if not folder.exists():
        _write_inputs(folder)
    subprocess.run([sys.executable, "-m", "compileall", "-q", code / "core", code / "app"], check=True)
    if not (folder / f"{name}-0").exists():
        _python(code, "-c", _COMMAND, "init", folder / f"{name}-0", "--images", folder / "images")
    if not (folder / f"{name}-{_SESSIONS[-1] - 1}").exists():
        with empty_cache(folder):
            stops = [number - 1 for number in _SESSIONS]
            _python(code, Path(__file__).with_name("routine_history.py"), folder, name, *stops)


def _series_files(folder):
    """Gives a first session as time series, with the trials of the history's first."""
    series = folder / "series"
    if not series.exists():
        series.mkdir()
        names = [row.partition(",")[0] for row in (folder / "history-1.csv").read_text().splitlines()[1:]]
        seen = colours([Image.open(folder / "images" / name) for name in names])
        random = np.random.default_rng(0)
        responses = seen @ random.standard_normal((seen.shape[1], NSD_VOXELS), np.float32)
        write_series(series, names, 10 + 2 * responses / responses.std() + random.normal(0, 8, responses.shape))
    return {"bold": series, "trials": series, "mask": series / "mask.nii.gz"}


def _print_times(folder, released_code, number, what, files):
    with empty_cache(folder):
        released, _ = _on_command_line(folder, "released", released_code, number, files)
    with empty_cache(folder):  # The first run fills it, as `prepare-images` would.
        runs = [_on_command_line(folder, "ours", _ROOT, number, files) for _ in range(2)]
        runs.append(_with_warm_worker(folder, number, files))
    times = [f"{seconds:.1f} s ({seconds / released:.2f})" for seconds, _ in runs]
    peaks = " / ".join(f"{peak:.2f}" for _, peak in runs)
    print_row(number, what, f"{released:.1f} s", *times, f"{peaks} GB")


def main(folder):
    folder = folder / "routine"
    prepare_studies(folder)
    released_code = _released_code(folder)
    prepare_studies(folder, "released", released_code)
    device = choose_device()
    print(f"On {device.name}, {'with' if device.bfloat16 else 'without'} bfloat16\n")
    print_row("session", "new images", "0.2.0", "commands", "commands, prepared", "window, prepared", "peak")
    _print_times(folder, released_code, 1, f"{_NEW_IN_HISTORY}, from time series", _series_files(folder))
    for number in _SESSIONS:
        for count in _NEW_IMAGES:
            stem = folder / f"timed-{number}-{count}"
            _print_times(folder, released_code, number, count, {"betas": f"{stem}.npy", "trials": f"{stem}.csv"})
