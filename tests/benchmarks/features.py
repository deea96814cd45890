"""Every feature but the routine, on a small and a large study, through the command line and through Python.

The window makes the same calls as Python does, in a thread.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks.measuring import print_row
from tests.benchmarks.routine import empty_cache, prepare_studies
from tests.benchmarks.routine_history import copy_study
from tests.support.lab import Lab
from voxelkeep import Study

_GALLERY_IMAGES = 100


def _add_dataset(study, work):
    study.start_add_dataset(work / "dataset")
    study.jobs.drain(lambda job: None)


def _undo(study, work):
    study.exclude("s", 2, runs=[1])
    study.undo()


# Each feature's commands, and the same through Python. A gallery is indexed before it is searched.
_FEATURES = {
    "status": (["status"], lambda study, work: study.status()),
    "outlook": (["outlook"], lambda study, work: study.outlook.of_all()),
    "a session's report": (
        ["report --subject s --session 3 --out session.pdf"],
        lambda study, work: study.report("s", 3, work / "session.pdf"),
    ),
    "the study's report": (["report --out study.pdf"], lambda study, work: study.report_study(work / "study.pdf")),
    "a training trial's retrieval": (
        ["retrieve --subject s --session 3 --trial 1"],
        lambda study, work: study.retrieve("s", 3, 1),
    ),
    "a contact sheet": (
        ["contact-sheet --subject s --out sheet.pdf"],
        lambda study, work: study.export_figure(study.contact_sheet("s").sample(12), work / "sheet.pdf"),
    ),
    "the noise ceiling and a map": (
        ["maps --subject s --out map.png"],
        lambda study, work: study.maps.export(study.maps.measure("s"), work / "map.png"),
    ),
    f"indexing {_GALLERY_IMAGES} images": (
        ["add-gallery --gallery g --images gallery"],
        lambda study, work: study.add_gallery("g", work / "gallery"),
    ),
    "searching them": (
        ["search --subject s --gallery g --session 3"],
        lambda study, work: study.search("s", gallery="g", session=3),
    ),
    "comparing `linear` and `mlp` in one step": (
        ["compare --subject s --experiment encoders --protocol {sessions},1 --method linear mlp --seeds 1 --out c"],
        lambda study, work: study.compare(
            "s",
            experiment="encoders",
            protocol=(len(study.status().subject("s").sessions), 1),
            methods=["linear", "mlp"],
            seeds=1,
        ),
    ),
    "excluding a run, and undo": (["exclude --subject s --session 2 --run 1", "undo"], _undo),
    "backup": (["backup --out backup.zip"], lambda study, work: study.backup(work / "backup.zip")),
    "verify": (["verify"], lambda study, work: study.verify()),
    "`add-dataset` and the check of its one session": (["add-dataset dataset"], _add_dataset),
}


def _small_study(folder):
    """Gives a study of three sessions of 360 trials and 120 voxels, with the files of a fourth and the images."""
    root = folder / "features-small"
    if not root.exists():
        lab = Lab(root, "ViT-B/32", session_count=4)
        study = lab.study(root / "study")
        lab.add(study, 1, 2, 3, subject="s")
        study.update(together=True)
    return root / "study", root / "betas4.npy", root / "trials4.csv", root / "images"


def _large_study(folder):
    """Gives the routine's study of 39 sessions, with the files of the next and the images."""
    root = folder / "routine"
    prepare_studies(root)
    return root / "ours-39", root / "timed-40-125.npy", root / "timed-40-125.csv", root / "images"


def _fresh_copy(work, template, betas, table, images):
    """Fills `work` with a copy of the study, a gallery and a dataset. Returns the study."""
    shutil.rmtree(work, ignore_errors=True)
    study = Study(copy_study(template, work / "study"))
    session = work / f"dataset/sub-s/ses-{len(study.status().subject('s').sessions) + 1}"
    session.mkdir(parents=True)
    shutil.copy(betas, session / "betas.npy")
    shutil.copy(table, session / "trials.csv")
    (work / "gallery").mkdir()
    for image in sorted(images.iterdir())[-_GALLERY_IMAGES:]:
        shutil.copy(image, work / "gallery")
    return study


def _by_commands(study, work):
    sessions = len(study.status().subject("s").sessions)
    for lines, _ in _FEATURES.values():
        started = time.perf_counter()
        for line in lines:
            name, *options = line.format(sessions=sessions).split()
            command = [Path(sys.executable).with_name("voxelkeep"), name, study.path, *options]
            done = subprocess.run(command, cwd=work, capture_output=True, text=True)
            assert not done.returncode, done.stderr
        study.jobs.drain(lambda job: None)  # `add-dataset` returns before the check that it has queued.
        yield time.perf_counter() - started


def _by_python(study, work):
    for _, call in _FEATURES.values():
        started = time.perf_counter()
        call(study, work)
        yield time.perf_counter() - started


def main(folder):
    work = folder / "features"
    columns = []
    for inputs in (_small_study(folder), _large_study(folder)):
        for interface in (_by_commands, _by_python):
            with empty_cache(folder):
                columns.append(list(interface(_fresh_copy(work, *inputs), work)))
    print_row("feature", "small: command", "Python", "large: command", "Python")
    for name, *times in zip(_FEATURES, *columns, strict=True):
        print_row(name, *(f"{seconds:.1f} s" for seconds in times))
