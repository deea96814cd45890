"""How well betas are fitted: where the answers are known, on a real scan, and on simulated designs."""

import tempfile
from pathlib import Path

import nibabel
import numpy as np

from tests.benchmarks.measuring import print_row
from tests.benchmarks.real import nsd_folder
from tests.benchmarks.series import bold_files, eight_way, haxby_session, lss
from tests.support import scanner
from tests.support.lab import exported
from tests.support.nothing import write_pictures
from voxelkeep import Study

DESIGNS = {
    "4 s apart": {"spacing": 4, "jitter": 0, "duration": 3, "tr": 1.6},
    "2 to 3 s apart": {"spacing": 2.5, "jitter": 0.5, "duration": 0.5, "tr": 1.5},
    "10 s apart": {"spacing": 10, "jitter": 2, "duration": 1, "tr": 2},
}


def _fitted(folder, images, subject, files):
    study = Study.create(tempfile.mkdtemp(dir=folder), images)
    study.add_session(subject, 1, **files)
    return exported(study, subject=subject)["betas"]


def _known_answers(folder, data):
    files = bold_files(data)
    truth = np.load(data / "bold/true_betas.npy")
    inside = nibabel.load(files["mask"][0]).get_fdata() > 0
    series = [nibabel.load(path).get_fdata()[inside].T for path in files["bold"]]
    onsets = [np.array([row[0] for row in scanner.read_tsv(path)[1:]], float) for path in files["trials"]]
    responding = truth.std(0) > 0
    estimates = (_fitted(folder, data / "nsd/images", "01", files), lss(series, onsets, 3, 2.5))
    scores = [scanner.correlation(betas[:, responding], truth[:, responding]) for betas in estimates]
    print_row("real patterns in real noise", "stretched SPM", *(f"{score:.3f}" for score in scores))


def _simulated(folder):
    names, _ = write_pictures(folder / "pictures", 240)
    betas = 1 + 0.6 * np.random.default_rng(0).normal(size=(240, 120))
    for title, design in DESIGNS.items():
        for hrf in (scanner.glover, scanner.delayed_gamma, scanner.half_cosines):
            scan = scanner.Scan(betas, runs=6, noise=0.9, shared_noise=0.5, noise_voxels=200, hrf=hrf, **design)
            ours = _fitted(folder, folder / "pictures", "s1", scan.write(folder / "func", names))
            theirs = lss([series[:, :120] for series in scan.series], scan.onsets, scan.duration, scan.tr)
            print_row(f"simulated, {title}", hrf.__name__, *(f"{scan.agreement(each):.3f}" for each in (ours, theirs)))


def _haxby(folder, data):
    session, betas, kinds = haxby_session(data, folder / "given")
    shift = session.imported.fitting.best_shift
    print(f"Haxby, eight-way: {eight_way(betas, kinds):.1%}. The session is {session.state}; best shift {shift} s.")
    _, betas, kinds = haxby_session(data, folder / "moved", shift_events=shift)
    print(f"With its events moved: {eight_way(betas, kinds):.1%}.")


def main(folder):
    nsd = nsd_folder()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if nsd:
            _haxby(Path(scratch), nsd.parent)
        print_row("design", "HRFs", "Voxelkeep", "nilearn's LSS")
        if nsd:
            _known_answers(Path(scratch), nsd.parent)
        _simulated(Path(scratch))
