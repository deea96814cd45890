"""Small BIDS datasets with fMRIPrep's output, whose images have known responses."""

import json
from pathlib import Path

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.stats import gamma

from tests.support.lab import exported
from tests.support.scanner import MOTION, write_tsv

SHAPE = (8, 8, 6)
AFFINE = np.diag([2.0, 2, 2, 1])
TR = 2.0
TRIALS = 12
VOLUMES = 46
BRAIN = np.zeros(SHAPE, bool)
BRAIN[1:7, 1:7, 1:5] = True
ANATOMY = 1000 + 1500 * gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1, mode="wrap")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def volume(path, values, affine=AFFINE, tr=TR):
    image = nibabel.Nifti1Image(np.asarray(values, np.float32), affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = tr
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def write_events(path, rows):
    write_tsv(write(path), [["onset", "duration", "stim_file"], *rows])
    return path


def unfetch(path):
    """Leaves in a file's place what DataLad does."""
    path.unlink()
    path.symlink_to(Path(".git/annex/objects/xx", path.name))


class Dataset:
    """A raw dataset at `root`, with fMRIPrep's output. A run's stem is like sub-s1_ses-1_task-view_run-1."""

    def __init__(self, root, names, seed=0, responds=BRAIN):
        self.root = root
        self.pipeline = root / "derivatives/fmriprep"
        self.random = np.random.default_rng(seed)
        self.names = names[:40]
        self.patterns = {name: responds * (1.5 + self.random.normal(size=SHAPE)) for name in self.names}
        for top in (self.root, self.pipeline):
            write(top / "dataset_description.json", '{"Name": "simulated", "BIDSVersion": "1.10.0"}')

    def rows(self):
        shown = self.random.choice(self.names, TRIALS, replace=False)
        return [(6.0 + 6 * place, 2.0, str(name)) for place, name in enumerate(shown)]

    def scan(self, rows, volumes=VOLUMES):
        percent = 0.3 * self.random.normal(size=(*SHAPE, volumes))
        for onset, duration, name in rows:
            since = TR * np.arange(volumes) - onset
            percent += self.patterns[name][..., None] * 3 * (gamma.cdf(since, 6) - gamma.cdf(since - duration, 6))
        return ANATOMY[..., None] * (1 + percent / 100)

    def raw(self, stem, ending="events.tsv", top=None):
        folders = [part for part in stem.split("_") if part.startswith(("sub-", "ses-"))]
        return (top or self.root).joinpath(*folders, "func", f"{stem}_{ending}")

    def derived(self, stem, ending="space-T1w_desc-preproc_bold.nii.gz"):
        return self.raw(stem, ending, self.pipeline)

    def run(self, stem, rows=None, values=None, space="space-T1w_", has_events=True, **sidecar):
        """Writes one run, and returns its rows."""
        rows = rows or self.rows()
        values = self.scan(rows) if values is None else values
        if has_events:
            write_events(self.raw(stem), rows)
        volume(self.derived(stem, f"{space}desc-preproc_bold.nii.gz"), values)
        volume(self.derived(stem, f"{space}desc-brain_mask.nii.gz"), BRAIN)
        write(self.derived(stem, f"{space}desc-preproc_bold.json"), json.dumps(sidecar or {"RepetitionTime": TR}))
        motion = self.random.normal(size=(values.shape[-1], 6)).round(3) / 1000
        write_tsv(self.derived(stem, "desc-confounds_timeseries.tsv"), [MOTION, *motion.tolist()])
        return rows

    def add(self, study, label="1", number=None, **options):
        """Adds one session of s1 from its two folders."""
        folders = {"bold": self.pipeline / f"sub-s1/ses-{label}", "trials": self.root / f"sub-s1/ses-{label}"}
        return study.add_session("s1", number or int(label), **folders | options)

    def add_all(self, study, **options):
        """Imports the dataset, and returns the ended jobs."""
        return [study.jobs.follow(job) for job in study.start_add_dataset(self.root, **options)]

    def agreement(self, study, number=1, subject="s1"):
        """The lowest correlation, over a stored session's runs, between their betas and the true responses."""
        stored = exported(study, number, subject)
        betas, runs = stored["betas"], stored["runs"]
        truth = np.array([self.patterns[name][BRAIN] for name in stored["images"]])
        return min(np.corrcoef(betas[runs == run].ravel(), truth[runs == run].ravel())[0, 1] for run in set(runs))
