"""What the default recipes were chosen by. No test image is used: a fifth of the other images stands in for them."""

from types import SimpleNamespace

import numpy as np
import torch

from tests.benchmarks.measuring import print_row
from tests.benchmarks.real import SUBJECTS, imported, nsd_folder
from voxelkeep.jobs.workbench import Workbench, session_spec
from voxelkeep.learning.linear import fit_linear
from voxelkeep.learning.training import train_network
from voxelkeep.progress import SILENT
from voxelkeep.recipes import LinearRecipe, named_recipe
from voxelkeep.steps.evaluation import validation_ranks
from voxelkeep.steps.loading import Loader, this_device
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import get_subject

SEEDS, STEP = (0, 1, 2), 10
_NETWORKS = {
    "mlp": ("mlp", {}),
    "mlp, no AFM": ("mlp", {"protection": "none"}),
    "mlp, AFM weight 30": ("mlp", {"protection_weight": 30}),
    "mlp, no replay": ("mlp", {"replay": 0}),
    "mlp, no stopping on validation": ("mlp", {"keep_best": False}),
    "mlp, no pull to the linear decoder": ("mlp", {"distillation": 0}),
    "mlp, distilled and standing alone": ("mlp", {"guide": "teacher", "batch_size": 64, "learning_rate": 3e-3}),
    "mlp, class token, no linear decoder": (
        "mlp",
        {"guide": "none", "target": "class", "temperature": 0.1, "batch_size": 64},
    ),
    "dft": ("dft", {}),
    "dft, power filter": ("dft", {"filter": "power"}),
}


def _loader(store, subject, kind):
    with store.read() as db:
        row = get_subject(db, subject)
        sessions, voxels = [session_spec(db, session) for session in row.sessions], row.voxels
    lease = SimpleNamespace(store=store, write=store.write)
    return Loader(store.files, Workbench(lease).material(voxels, sessions, (), kind, SILENT))


class _Fold:
    def __init__(self, store, subject, seed, kind):
        loader = _loader(store, subject, kind)
        draws = np.random.default_rng(seed).uniform(size=len(loader.material.splits))
        splits = dict(loader.material.splits)
        aside = [
            image for (image, split), draw in zip(splits.items(), draws, strict=True) if split == "train" and draw < 0.2
        ]
        material = loader.material.model_copy(update={"splits": splits | dict.fromkeys(aside, "test")})
        self.lessons = []
        for last in range(STEP, len(material.sessions) + 1, STEP):
            loader.material = material.model_copy(update={"sessions": material.sessions[:last]})
            lesson, test = loader.lesson([session.id for session in material.sessions[last - STEP : last]], SILENT)
            self.lessons.append(lesson)
        self.aside = test.trials[torch.isin(test.trials.images, loader.rows(aside))]
        self.guides = [fit_linear(lesson, LinearRecipe(), torch.device("cpu")).decoder for lesson in self.lessons]

    def score(self, decoder):
        ranks = validation_ranks(decoder, self.aside, self.lessons[-1].targets)
        return ranks.hits(100).mean(), ranks.hits(2).mean()


def _print(name, scores):
    by_seed = np.reshape(scores, (len(SEEDS), len(SUBJECTS), 2)).mean(1)
    print_row(
        name,
        *(
            f"{100 * mean:.1f} ± {100 * spread:.1f}"
            for mean, spread in zip(by_seed.mean(0), by_seed.std(0, ddof=1), strict=True)
        ),
    )


def main(folder):
    if not (nsd := nsd_folder()):
        return
    store, device = Store.open(imported(folder, nsd, "recipes").path), this_device()
    print_row("recipe", "top-1 of 100 (%)", "two-way (%)")
    folds = {}
    for kind in ("class", "tokens", "pooled"):
        folds[kind] = [(seed, _Fold(store, subject, seed, kind)) for seed in SEEDS for subject in SUBJECTS]
        _print(f"linear, target {kind}", [fold.score(fold.guides[-1]) for _, fold in folds[kind]])
    for name, (base, changes) in _NETWORKS.items():
        scores = []
        for seed, fold in folds[changes.get("target", "pooled")]:
            recipe, decoder = named_recipe(base, base, changes | {"seed": seed}), None
            for lesson, guide in zip(fold.lessons, fold.guides, strict=True):
                decoder = train_network(
                    lesson, recipe, device, decoder, None if recipe.guide == "none" else guide
                ).decoder
            scores.append(fold.score(decoder))
        _print(name, scores)
