"""A simulated scanner: time series with known betas, written as fMRIPrep writes them.

Its HRFs are not of the family that Voxelkeep fits.
"""

import json
from dataclasses import dataclass, field

import nibabel
import numpy as np
from scipy.signal import lfilter
from scipy.stats import gamma

STEP = 0.1  # seconds
SECONDS = np.arange(0, 32, STEP)
MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")


def glover(random):
    """Two gammas as Glover (1999) has them, with a width and an undershoot of the voxel's own."""
    peak, width = random.uniform(4, 6.5), random.uniform(0.7, 1.3)
    rise = gamma.pdf(SECONDS, peak / width + 1, scale=width)
    return rise - random.uniform(0.1, 0.5) * gamma.pdf(SECONDS, (peak + 5.5) / 0.9 + 1, scale=0.9)


def delayed_gamma(random):
    """One gamma after a delay, with no undershoot, as in Boynton et al. (1996)."""
    return gamma.pdf(SECONDS - random.uniform(1, 3), 3, scale=random.uniform(1, 1.6))


def half_cosines(random):
    """Four half cosines with an early dip, as in Woolrich et al. (2004)."""
    times = np.cumsum([0, random.uniform(0.5, 2), random.uniform(3, 5), random.uniform(3, 7), random.uniform(3, 8)])
    heights = np.array([0, -random.uniform(0, 0.1), 1, -random.uniform(0, 0.3), 0])
    part = np.interp(SECONDS, times, np.arange(5))
    first = np.minimum(part.astype(int), 3)
    return heights[first] + (heights[first + 1] - heights[first]) * (1 - np.cos(np.pi * (part - first))) / 2


def responses(onsets, duration, times, hrf):
    """Each event's response, as volumes x events, with a peak of 1."""
    shape = np.convolve(hrf, np.ones(max(1, round(duration / STEP))))
    return np.interp(times[:, None] - onsets, STEP * np.arange(len(shape)), shape / shape.max(), left=0, right=0)


@dataclass
class Scan:
    """Runs in which `betas` (trials x voxels, in percent) are the responses. Further voxels hold only noise."""

    betas: np.ndarray
    runs: int = 3
    spacing: float = 4.0
    jitter: float = 1.0
    duration: float = 2.0
    tr: float = 2.0
    start_time: float = 0.0
    noise: float = 0.7  # percent
    shared_noise: float = 0.4
    noise_voxels: int = 60
    hrf: object = glover
    seed: int = 0
    onsets: list = field(init=False)
    series: list = field(init=False)  # by run: volumes x voxels

    def __post_init__(self):
        random = np.random.default_rng(self.seed)
        voxels = self.betas.shape[1]
        hrfs = [self.hrf(random) for _ in range(12)]
        loadings = random.normal(size=(4, voxels + self.noise_voxels)) / 2
        self.onsets, self.series = [], []
        for betas in np.array_split(self.betas, self.runs):
            slots = np.arange(len(betas))
            slots += np.cumsum(random.random(len(betas)) < 0.1)  # Now and then, a blank.
            onsets = (10 + self.spacing * slots + random.uniform(0, self.jitter, len(betas))).round(2)
            times = self.start_time + self.tr * np.arange(int((onsets[-1] + 18) / self.tr))
            own = lfilter([0.92], [1, -0.4], random.normal(size=(len(times), voxels + self.noise_voxels)), axis=0)
            shared = lfilter([0.6], [1, -0.8], random.normal(size=(len(times), 4)), axis=0) @ loadings
            drift = np.outer(np.linspace(-1, 1, len(times)), random.normal(size=voxels + self.noise_voxels))
            percent = self.noise * own + self.shared_noise * shared + drift
            for kind, hrf in enumerate(hrfs):
                which = slice(kind, voxels, len(hrfs))
                percent[:, which] += responses(onsets, self.duration, times, hrf) @ betas[:, which]
            self.onsets.append(onsets)
            self.series.append((1000 + 10 * percent).astype(np.float32))

    def agreement(self, estimates):
        """The correlation over trials between `estimates` and the true betas, averaged over the voxels."""
        return correlation(estimates, self.betas)

    def write(self, folder, names, stem="sub-s1_ses-1_task-view", space="T1w", events_folder=None):
        """Writes each run as a volume of 2 x 2 x N, and gives the fields of a handover."""
        events_folder = events_folder or folder
        folder.mkdir(parents=True, exist_ok=True)
        events_folder.mkdir(parents=True, exist_ok=True)
        files = {"bold": [], "trials": [], "confounds": [], "mask": folder / "visual_mask.nii.gz"}
        inside = np.arange(self.series[0].shape[1]) < self.betas.shape[1]
        nibabel.save(nibabel.Nifti1Image(inside.reshape(2, 2, -1).astype(np.uint8), np.eye(4)), files["mask"])
        by_run = zip(self.series, self.onsets, np.array_split(np.array(names), self.runs), strict=True)
        for run, (series, onsets, shown) in enumerate(by_run, 1):
            prefix = f"{stem}_run-{run:02d}"
            bold = folder / f"{prefix}_space-{space}_desc-preproc_bold.nii.gz"
            write_volumes(bold, series, self.tr)
            sidecar = {"RepetitionTime": self.tr, "SliceTimingCorrected": True, "StartTime": self.start_time}
            sidecar_of(bold).write_text(json.dumps(sidecar))
            events = events_folder / f"{prefix}_events.tsv"
            rows = [[onset, self.duration, "picture", name] for onset, name in zip(onsets, shown, strict=True)]
            write_tsv(events, [["onset", "duration", "trial_type", "stim_file"], *rows])
            confounds = folder / f"{prefix}_desc-confounds_timeseries.tsv"
            motion = np.random.default_rng(run).normal(size=(len(series), 6)).cumsum(0) * np.repeat([1e-2, 1e-4], 3)
            write_tsv(confounds, [MOTION, *motion.tolist()])
            for role, path in (("bold", bold), ("trials", events), ("confounds", confounds)):
                files[role].append(path)
        return files


def correlation(first, second):
    first, second = (each - each.mean(0) for each in (first, second))
    return float(((first * second).sum(0) / np.linalg.norm(first, axis=0) / np.linalg.norm(second, axis=0)).mean())


def write_volumes(path, series, tr, unit="sec"):
    image = nibabel.Nifti1Image(series.T.reshape(2, 2, -1, len(series)), np.eye(4))
    image.header.set_zooms((1, 1, 1, tr))
    image.header.set_xyzt_units("mm", unit)
    nibabel.save(image, path)


def sidecar_of(bold):
    return bold.with_name(bold.name.partition(".")[0] + ".json")


def write_tsv(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def read_tsv(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


def change_column(path, name, change):
    header, *rows = read_tsv(path)
    place = header.index(name)
    write_tsv(path, [header, *([*row[:place], change(float(row[place])), *row[place + 1 :]] for row in rows)])


def lab_scan(lab, number=1, trials=150, **options):
    """The start of one of the lab's sessions as a scan, and its images' names."""
    session = lab.sessions[number]
    betas = session.betas[:trials]
    betas = 1.5 + (betas - betas.mean(0)) / betas.std(0)
    return Scan(betas, seed=number, **options), [lab.names[image] for image in session.images[:trials]]
