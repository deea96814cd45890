"""How long it takes to plan the import of a large BIDS dataset. Its files are empty, since planning reads names."""

import subprocess
import sys
import time
from itertools import product
from pathlib import Path

from tests.benchmarks.measuring import print_row
from tests.support.bids import write
from tests.support.nothing import write_pictures
from voxelkeep import Study

_RAW = ("bold.nii.gz", "bold.json", "sbref.nii.gz")
_IN_EACH_SPACE = ("desc-preproc_bold.nii.gz", "desc-preproc_bold.json", "desc-brain_mask.nii.gz", "boldref.nii.gz")
_DERIVED = (
    *(f"space-{space}_{name}" for space in ("T1w", "MNI152NLin2009cAsym_res-2") for name in _IN_EACH_SPACE),
    *("desc-confounds_timeseries.tsv", "desc-confounds_timeseries.json", "from-boldref_to-T1w_mode-image_xfm.txt"),
)
_EVENTS = "onset\tduration\tstim_file\n" + "10\t2\timage.png\n" * 100


def write_dataset(root, subjects, sessions, runs):
    pipeline = root / "derivatives/fmriprep"
    for top in (root, pipeline):
        write(top / "dataset_description.json", "{}")
    for subject, session, run in product(range(1, subjects + 1), range(1, sessions + 1), range(1, runs + 1)):
        stem = f"sub-{subject:02d}/ses-{session:02d}/func/sub-{subject:02d}_ses-{session:02d}_task-view_run-{run:02d}"
        write(root / f"{stem}_events.tsv", _EVENTS)
        (pipeline / stem).parent.mkdir(parents=True, exist_ok=True)
        for top, names in ((root, _RAW), (pipeline, _DERIVED)):
            for name in names:
                (top / f"{stem}_{name}").touch()


def main(folder):
    write_pictures(folder / "planning-images", 1)
    study = folder / "planning-study"
    if not study.exists():
        Study.create(study, folder / "planning-images")
    print_row("subjects × sessions × runs", "files", "`add-dataset --dry-run`")
    for size in ((1, 10, 12), (30, 40, 12)):
        root = folder / f"planning-{size[0]}"
        if not root.exists():
            write_dataset(root, *size)
        command = [
            Path(sys.executable).with_name("voxelkeep"),
            "add-dataset",
            study,
            root,
            "--space",
            "T1w",
            "--dry-run",
        ]
        started = time.perf_counter()
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        seconds = time.perf_counter() - started
        assert f"{size[0] * size[1]:,} to import" in printed
        files = size[0] * size[1] * size[2] * (1 + len(_RAW) + len(_DERIVED))
        print_row(" × ".join(map(str, size)), f"{files:,}", f"{seconds:.1f} s")
