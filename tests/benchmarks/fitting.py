"""Fitting one simulated session of NSD's size, against nilearn's LSS on the same series."""

import tempfile
import time

import nibabel
import numpy as np
from scipy.signal import lfilter

from tests.benchmarks.importing import GRID, TRIALS, VOXELS
from tests.benchmarks.measuring import apart, print_row
from tests.benchmarks.series import lss_beta
from tests.support import scanner
from tests.support.nothing import write_pictures
from voxelkeep import Study
from voxelkeep.progress import Progress

RUNS = 12
VOLUMES = 226
TR = 4 / 3
TIMED_TRIALS = 8


def write_series(folder, names, betas):
    """Writes a session's runs, events and mask. `names` has each trial's image, and `betas` is trials x voxels."""
    random = np.random.default_rng(0)
    (x, y, z) = np.indices(GRID)
    brain = ((x - 40) / 36) ** 2 + ((y - 52) / 47) ** 2 + ((z - 41) / 34) ** 2 < 1
    mask = np.zeros(GRID, bool)
    mask.flat[random.choice(np.flatnonzero(brain & (y < 30)), VOXELS, replace=False)] = True
    nibabel.save(nibabel.Nifti1Image(mask.astype(np.uint8), np.eye(4)), folder / "mask.nii.gz")
    for run, trials in enumerate(np.array_split(np.arange(TRIALS), RUNS), 1):
        onsets = 12 + 4.0 * np.sort(random.choice(68, len(trials), replace=False))
        rows = [[onset, 3, names[trial]] for onset, trial in zip(onsets, trials, strict=True)]
        scanner.write_tsv(folder / f"run-{run}_events.tsv", [["onset", "duration", "stim_file"], *rows])
        noise = lfilter([1], [1, -0.3], random.standard_normal((brain.sum(), VOLUMES), np.float32))
        regressors = scanner.responses(onsets, 3, TR * np.arange(VOLUMES), scanner.glover(random))
        volumes = np.zeros((*GRID, VOLUMES), np.int16)
        volumes[brain] = 1000 + 20 * noise
        volumes[mask] += (betas[trials].T @ regressors.T).astype(np.int16)
        image = nibabel.Nifti1Image(volumes, np.eye(4))
        image.header.set_zooms((1, 1, 1, TR))
        image.header.set_xyzt_units("mm", "sec")
        nibabel.save(image, folder / f"run-{run}_bold.nii.gz")


def _write(folder):
    names, _ = write_pictures(folder / "images", TRIALS // 3)
    write_series(folder, np.repeat(names, 3), np.random.default_rng(1).normal(10, 8, (TRIALS, VOXELS)))


def _voxelkeep(folder):
    first_heard = {}
    with tempfile.TemporaryDirectory() as scratch:
        study = Study.create(scratch, folder / "images")
        progress = Progress(lambda tick: first_heard.setdefault(tick.message, time.perf_counter()))
        started = time.perf_counter()
        files = {"bold": folder, "trials": folder, "mask": folder / "mask.nii.gz"}
        session = study.add_session("s", 1, progress=progress, **files)
        ended = time.perf_counter()
    assert (session.trials, session.voxels) == (TRIALS, VOXELS)
    fit_started = first_heard["Checking the timing"]
    return fit_started - started, ended - fit_started


def _nilearn(folder):
    inside = nibabel.load(folder / "mask.nii.gz").get_fdata() > 0
    series = np.asarray(nibabel.load(folder / "run-1_bold.nii.gz").dataobj)[inside].T.astype(float)
    onsets = np.array([row[0] for row in scanner.read_tsv(folder / "run-1_events.tsv")[1:]], float)
    lss_beta(series, onsets, 3, TR * np.arange(VOLUMES), 0)  # Libraries load before the clock starts.
    started = time.perf_counter()
    for trial in range(TIMED_TRIALS):
        lss_beta(series, onsets, 3, TR * np.arange(VOLUMES), trial)
    return (time.perf_counter() - started) / TIMED_TRIALS * TRIALS


def _first_level_model(folder):
    """LSS as nilearn's manual shows it, which masks the image again for each trial."""
    import pandas
    from nilearn.glm.first_level import FirstLevelModel

    image = nibabel.load(folder / "run-1_bold.nii.gz")
    image = nibabel.Nifti1Image(np.asarray(image.dataobj), image.affine)
    events = pandas.read_csv(folder / "run-1_events.tsv", sep="\t")[["onset", "duration"]]
    started = time.perf_counter()
    for trial in range(TIMED_TRIALS):
        events["trial_type"] = np.where(events.index == trial, "this", "others")
        model = FirstLevelModel(t_r=TR, hrf_model="spm", mask_img=folder / "mask.nii.gz").fit(image, events)
        model.compute_contrast("this", output_type="effect_size")
    return (time.perf_counter() - started) / TIMED_TRIALS * TRIALS


def main(folder):
    if not (folder := folder / "fitting").exists():
        apart(_write, folder)
    (reading, fitting), peak = apart(_voxelkeep, folder)
    print(f"Voxelkeep: {reading:.1f} s to read; {fitting:.1f} s to fit, check and store; peak {peak:.2f} GB.")
    print_row(f"nilearn's LSS, from {TIMED_TRIALS} of {TRIALS} trials, without reading", "time", "this / Voxelkeep")
    for title, measure in (("FirstLevelModel", _first_level_model), ("run_glm on masked arrays", _nilearn)):
        seconds, _ = apart(measure, folder)
        print_row(title, f"{seconds:.0f} s", f"{seconds / fitting:.0f}")
