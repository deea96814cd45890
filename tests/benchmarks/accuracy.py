"""Test scores of the default models on real NSD regions, through a study as a lab would use it."""

import shutil
from statistics import fmean

import numpy as np

from tests.benchmarks.measuring import print_row, worker_in_this_process
from tests.benchmarks.real import (
    MODELS,
    PUBLISHED_MODELS,
    SUBJECTS,
    add_published_models,
    calibration,
    first_places,
    imported,
    mean_scores,
    nsd_folder,
)
from tests.support.nothing import learn_despite_doubts
from voxelkeep import Study
from voxelkeep.display.wording import points, with_interval


def _scores(study, name):
    models = [model for subject in study.status().subjects for model in subject.models if model.name == name]
    return [model.active.record.test["brain_to_image"] for model in models]


def _shuffled(folder, nsd):
    """subj03 with the betas shuffled among each session's trials."""
    shutil.rmtree(folder / "shuffled", ignore_errors=True)
    study = Study.create(folder / "shuffled", nsd / "images", nsd / "test_images.txt")
    random = np.random.default_rng(0)
    for number, path in enumerate(sorted((nsd / "subj03").glob("betas_session*.npy")), 1):
        np.save(folder / "shuffled.npy", random.permutation(np.load(path)))
        study.add_session(
            "subj03", number, folder / "shuffled.npy", nsd / "subj03/responses.tsv", skip_missing_images=True
        )
    study.create_model("subj03", "dft", "dft")
    learn_despite_doubts(study, together=True)
    return study


def _print_backward_transfer(study):
    print()
    print_row("backward transfer", *SUBJECTS)
    by_subject = [{model.name: model for model in study.curves(subject)} for subject in SUBJECTS]
    for name in (*MODELS, *PUBLISHED_MODELS):
        print_row(name, *(points(each[name].forgetting["brain_to_image"].backward_transfer) for each in by_subject))


def _print_calibration(study):
    modes = ("brain_to_image", "repeats_averaged", "image_to_brain")
    print()
    print_row("calibration error", *modes)
    for name in (*MODELS, *PUBLISHED_MODELS):
        places = [[place for each in SUBJECTS for place in first_places(study, each, name, mode)] for mode in modes]
        print_row(name, *map(calibration, places))


def _real(folder, nsd):
    stepwise = imported(folder, nsd, "stepwise")
    at_once = imported(folder, nsd, "at-once")
    for study in (stepwise, at_once):  # They saw the same images, and the figures are to be each one's own.
        study.configure(borrow=False)
    for subject in SUBJECTS:
        add_published_models(stepwise, subject)
    stepwise.update()
    at_once.update(together=True)
    shuffled = _shuffled(folder, nsd)
    print_row("model", *(f"{subject} top-1, two-way" for subject in SUBJECTS), "mean", "all at once", "subj03 shuffled")
    for name in MODELS:
        scores = _scores(stepwise, name)
        each = [f"{with_interval(score.top1)}, {score.two_way.value:.1%}" for score in scores]
        means = [
            f"{fmean(s.top1.value for s in group):.1%}, {fmean(s.two_way.value for s in group):.1%}"
            for group in (scores, _scores(at_once, name))
        ]
        print_row(name, *each, *means, with_interval(_scores(shuffled, name)[0].two_way))
    for name in PUBLISHED_MODELS:
        scores = _scores(stepwise, name)
        print_row(name, *(mean_scores([score]) for score in scores), mean_scores(scores))
    _print_backward_transfer(stepwise)
    _print_calibration(stepwise)
    subjects = stepwise.status().subjects
    verdicts = [version.verdict for subject in subjects for model in subject.models for version in model.versions]
    states = [session.state for subject in subjects for session in subject.sessions]
    present = sum(session.signal == "present" for subject in subjects for session in subject.sessions)
    lacking = sum(
        session.state != "held" and session.number not in model.active.sessions
        for subject in subjects
        for model in subject.models
        for session in subject.sessions
    )
    print(
        f"\n{states.count('held')} of {len(states)} sessions were held, {present} have a signal, "
        f"and the models lack {lacking} others. "
        f"{verdicts.count('worse')} of {len(verdicts)} updates were worse.\n"
    )


@worker_in_this_process()
def main(folder):
    if nsd := nsd_folder():
        _real(folder, nsd)
