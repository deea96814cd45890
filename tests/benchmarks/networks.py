"""The default networks beside `linear`, a session a step: at NSD's number of voxels, and on a nonlinear code."""

from dataclasses import replace

import numpy as np

from tests.benchmarks import real
from tests.benchmarks.measuring import print_row, worker_in_this_process
from tests.benchmarks.simulated import MODELS, NSD_VOXELS, nsd_sized
from tests.support.training_data import SimulatedData, fit_linear, with_nonlinear_code
from voxelkeep.learning.device import choose_device
from voxelkeep.learning.networks.training import train_network
from voxelkeep.learning.recipes import RECIPES
from voxelkeep.metrics.ranking import brain_to_image
from voxelkeep.metrics.retrieval import score
from voxelkeep.tasks.loading import SessionCache

_SIMULATED_SESSIONS = 6
_FOLD = 2  # No default was chosen on this one.


def _padded_vertices(folder, nsd):
    """Each participant's vertices, scattered among voxels of white noise."""
    study = real.fold_study(folder, nsd, _FOLD, borrow=False)
    random = np.random.default_rng(0)
    for subject in real.VERTEX_SUBJECTS:
        rows = real.vertex_rows(nsd, subject)
        betas = random.standard_normal((len(rows.betas), NSD_VOXELS), dtype=np.float32)
        betas[:, random.permutation(NSD_VOXELS)[: rows.betas.shape[1]]] = rows.betas
        real.add_rows(study, subject, replace(rows, betas=betas))
        study.create_model(subject, "dft", "dft")
    study.update()
    return [[real.score_of(study, subject, name) for subject in real.VERTEX_SUBJECTS] for name in MODELS]


def _simulated(folder):
    participant = nsd_sized(folder)
    session_cache = SessionCache()
    versions = None
    for number in range(1, _SIMULATED_SESSIONS + 1):
        versions = participant.update(MODELS, number, number, versions, isolated=False, session_cache=session_cache)
    return [[versions[name].score] for name in MODELS]


def _nonlinear():
    simulated = with_nonlinear_code(SimulatedData(trials=1500))
    device = choose_device()
    learned = dict.fromkeys(MODELS)
    for number in range(1, 5):
        training_data = simulated.training_data(number, number)
        learned["linear"] = guide = fit_linear(training_data, device)
        for name in MODELS[1:]:
            learned[name] = train_network(training_data, RECIPES[name], device, learned[name], guide)
    _, shown = simulated.held_out.images.unique(return_inverse=True)
    return [[score(brain_to_image(simulated.scores(each.decoder), shown))] for each in learned.values()]


@worker_in_this_process()
def main(folder):
    print_row("data", *MODELS)
    print_row("a nonlinear code, simulated", *map(real.mean_scores, _nonlinear()))
    if nsd := real.nsd_folder():
        print_row("real vertices among noise", *map(real.mean_scores, _padded_vertices(folder, nsd)))
    print_row("15,724 simulated voxels", *map(real.mean_scores, _simulated(folder)))
