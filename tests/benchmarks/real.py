"""Real NSD sessions in a study, for the accuracy benchmarks."""

import os
import shutil
from pathlib import Path

from voxelkeep import Study

SUBJECTS = ("subj01", "subj03", "subj05")


def nsd_folder():
    """None without the real data."""
    if folder := os.environ.get("VOXELKEEP_DATA"):
        return Path(folder) / "nsd"
    print("VOXELKEEP_DATA does not name the folder of real data, so nothing was measured on it.")
    return None


def imported(folder, nsd, name):
    """A fresh copy of a study with every session added, and none learned."""
    if not (template := folder / "nsd-imported").exists():
        study = Study.create(template, nsd / "images", nsd / "test_images.txt")
        for job in study.start_add_dataset(nsd, SUBJECTS, skip_missing_images=True):
            study.jobs.wait(job)
        for subject in SUBJECTS:
            study.create_model(subject, "dft", "dft")
    shutil.rmtree(folder / name, ignore_errors=True)
    return Study(shutil.copytree(template, folder / name))
