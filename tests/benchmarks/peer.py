"""The encoding model beside himalaya's banded ridge, on the same features of the real vertices."""

import time
from statistics import fmean

import numpy as np
from himalaya.backend import set_backend
from himalaya.kernel_ridge import MultipleKernelRidgeCV
from scipy.stats import zscore

from tests.benchmarks import real
from tests.benchmarks.measuring import print_row
from voxelkeep.learning import EncodingModel
from voxelkeep.learning.feature_grid import CONTRAST_CHANNELS, PLACES, TOKENS

_FOLDS = (0, 1, 2)


def _voxelkeep(betas, features, new_betas, candidates):
    return EncodingModel().fit(betas, features).decision_function(new_betas, candidates)


def _kernels(features, candidates):
    """A linear kernel for each band: CLIP's patches, local contrast, and the class token."""
    tokens = (np.concatenate([features, candidates]) - features.mean(0)).reshape(
        -1, TOKENS, features.shape[1] // TOKENS
    )
    bands = (tokens[:, :PLACES, :-CONTRAST_CHANNELS], tokens[:, :PLACES, -CONTRAST_CHANNELS:], tokens[:, PLACES:])
    flat = [band.reshape(len(band), -1) for band in bands]
    kernels = np.array([band @ band[: len(features)].T / band.var(0).sum() for band in flat])
    return np.split(kernels, [len(features)], axis=1)


def _himalaya(draws):
    """Banded ridge with `draws` of random search, and then the correlation of a row with each prediction."""

    def scores(betas, features, new_betas, candidates):
        learned, new = _kernels(features, candidates)
        search = {"n_iter": draws, "alphas": np.logspace(-1, 3, 9), "progress_bar": False}
        ridge = MultipleKernelRidgeCV(kernels="precomputed", solver_params=search, random_state=0)
        predictions = np.asarray(ridge.fit(learned, zscore(betas)).predict(new))
        return zscore((new_betas - betas.mean(0)) / betas.std(0), 1) @ zscore(predictions, 1).T

    return scores


def main(folder):
    if not (nsd := real.nsd_folder()):
        return
    set_backend("torch")
    features = real.features_by_name(folder, nsd / "images")
    methods = {"Voxelkeep": _voxelkeep, "himalaya, 100 draws": _himalaya(100), "himalaya, 20 draws": _himalaya(20)}
    print_row("model", "top-1", "seconds a fit, with scoring")
    for name, method in methods.items():
        hits, seconds = [], []
        for fold in _FOLDS:
            for subject in real.VERTEX_SUBJECTS:
                learned, test = real.fold_rows(nsd, subject, fold)
                arrays = (learned.betas, features(learned.images), test.betas, features(test.images))
                started = time.perf_counter()
                scores = method(*arrays)
                seconds.append(time.perf_counter() - started)
                hits.append((scores.argmax(1) == np.arange(len(scores))).mean())
        print_row(name, f"{fmean(hits):.1%}", f"{fmean(seconds):.1f}")
