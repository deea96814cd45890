"""The papers' methods and our defaults under two protocols, on real NSD regions and on the simulated participant."""

from statistics import fmean

import numpy as np

from tests.benchmarks.measuring import print_row
from tests.benchmarks.real import SUBJECTS, imported, nsd_folder
from voxelkeep import Study, wording
from voxelkeep.comparisons.showing import outcome_table
from voxelkeep.simulation.demo import write_table
from voxelkeep.simulation.participant import simulate_sessions
from voxelkeep.simulation.scenes import choose_scenes, scene_features

METHODS = ["none", "l2", "lwf", "plop", "rehearsal", "dcl-l2", "activation-afm", "brain", "brain protection_weight=30"]
METHODS += ["default", "linear"]
# All at once ends the same under any protocol, so it runs under the shorter one alone.
PROTOCOLS = {"20,5": [*METHODS, "joint"], "1,1": METHODS}
REAL = {"width": 128, "epochs": 20}
SIMULATED = {"width": 128, "epochs": 10}
_VOXELS = 2000
_SESSIONS = 40
_TRIALS = 100
_IMAGES = 1200
_SIGNAL = 0.07


def _simulated_study(folder):
    if not (root := folder / "compared-simulation").exists():
        scenes = choose_scenes(_IMAGES)
        images = folder / "scenes"
        names = [scene.file_name for scene in scenes]
        images.mkdir(exist_ok=True)
        for scene in scenes:
            scene.draw().save(images / scene.file_name)
        (folder / "test.txt").write_text("\n".join(names[:200]))
        study = Study.create(root, images, folder / "test.txt", simulated=True)
        for session in simulate_sessions(scene_features(scenes), _VOXELS, _SESSIONS, _TRIALS, _SIGNAL, runs=2):
            np.save(folder / "betas.npy", session.betas)
            write_table(folder / "trials.csv", session, names)
            study.add_session("simulated", session.number, folder / "betas.npy", folder / "trials.csv")
    return Study(root)


def _real(folder, nsd):
    study = imported(folder, nsd, "compared")
    for protocol, methods in PROTOCOLS.items():
        found = [
            study.compare(subject, folder / f"{subject}-{protocol}", protocol=protocol, methods=methods, changes=REAL)
            for subject in SUBJECTS
        ]
        print(f"\nReal regions, protocol {protocol}\n")
        print_row("method", "mean top-1", "mean two-way", *(f"minus none, {s}" for s in SUBJECTS), "backward transfer")
        for arms in zip(*(each.arms for each in found), strict=True):
            scores = [arm.outcome["brain_to_image"] for arm in arms]
            changes = [each.difference(arms[0].label, "none") for each in found]
            print_row(
                arms[0].label,
                *(wording.percent(fmean(s.of(metric).value for s in scores)) for metric in ("top1", "two_way")),
                *(wording.points(change and change.two_way) for change in changes),
                f"{100 * fmean(arm.backward_transfer.value for arm in arms):+.1f}",
            )


def main(folder):
    if nsd := nsd_folder():
        _real(folder, nsd)
    study = _simulated_study(folder)
    for protocol, methods in PROTOCOLS.items():
        out = folder / f"simulated-{protocol}"
        found = study.compare("simulated", out, protocol=protocol, methods=methods, changes=SIMULATED)
        caption, *rows = outcome_table(found, "brain_to_image")
        print(f"\nSimulated, protocol {protocol}. {caption}\n")
        for row in (rows[0], *rows[1]):
            print_row(*row)
