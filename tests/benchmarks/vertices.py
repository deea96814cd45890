"""Test scores of the default models on real vertices of hV4, in five folds, through a study as a lab would use it."""

import shutil
from collections import defaultdict
from dataclasses import replace

import numpy as np

from tests.benchmarks import real
from tests.benchmarks.measuring import print_row, worker_in_this_process
from tests.benchmarks.real import FOLDS, MODELS, PUBLISHED_MODELS, VERTEX_SUBJECTS
from tests.support.nothing import learn_despite_doubts
from voxelkeep import Study


def _copy(study, name):
    path = study.path.with_name(name)
    shutil.rmtree(path, ignore_errors=True)
    return Study(shutil.copytree(study.path, path))


def _learned_studies(folder, nsd, fold):
    """Yields each way of learning, with its study and the models that have learned."""
    study = real.fold_study(folder, nsd, fold, borrow=False)
    for subject in VERTEX_SUBJECTS:
        real.add_rows(study, subject, real.vertex_rows(nsd, subject))
        study.create_model(subject, "dft", "dft")

    stepwise = _copy(study, "stepwise")
    for subject in VERTEX_SUBJECTS:
        real.add_published_models(stepwise, subject)
    stepwise.update()
    yield "a session a step", stepwise, (*MODELS, *PUBLISHED_MODELS)

    study.update(together=True)
    yield "all at once", study, MODELS

    study.configure(borrow=True)
    for subject in VERTEX_SUBJECTS:
        study.create_model(subject, "shared", "linear")
    study.update(model="shared", together=True)
    yield "beside the other two", study, ["shared"]

    shuffled = real.fold_study(folder, nsd, fold, borrow=False)
    random = np.random.default_rng(fold)
    for subject in VERTEX_SUBJECTS:
        rows = real.vertex_rows(nsd, subject)
        real.add_rows(shuffled, subject, replace(rows, betas=random.permutation(rows.betas)))
        shuffled.create_model(subject, "dft", "dft")
    learn_despite_doubts(shuffled, together=True)
    yield "shuffled rows", shuffled, MODELS


@worker_in_this_process()
def main(folder):
    if not (nsd := real.nsd_folder()):
        return
    scores = defaultdict(lambda: defaultdict(list))
    places = defaultdict(list)
    for fold in range(FOLDS):
        for way, study, models in _learned_studies(folder, nsd, fold):
            for subject in study.status().subjects:
                for model in subject.models:
                    if model.name in models:
                        scores[way, model.name][subject.id].append(model.active.record.test["brain_to_image"])
                        places[way, model.name] += real.first_places(study, subject.id, model.name)

    print_row("learned", "model", *VERTEX_SUBJECTS, "mean", "calibration error")
    for (way, name), by_subject in scores.items():
        everyone = [score for own in by_subject.values() for score in own]
        means = map(real.mean_scores, [*by_subject.values(), everyone])
        print_row(way, name, *means, real.calibration(places[way, name]))
    pools = [score.pool for score in everyone]
    print(f"\nPools of {min(pools)} to {max(pools)}.")
