"""Gallery search, zero-shot classes and likeness on real NSD data, with and without the diffusion projector."""

import numpy as np

from tests.benchmarks.measuring import print_row
from tests.benchmarks.real import SUBJECTS, VERTEX_SUBJECTS, add_rows, fold_study, imported, nsd_folder, vertex_rows
from voxelkeep.display import wording
from voxelkeep.searches.results import figures_table

_WAYS = ({}, {"candidates": 16}, {"candidates": 16, "projector": True})


def _hits(found):
    return np.array([trial.top[0].is_shown for trial in found.trials], float)


def _compare_ways(title, study, subjects, learned_names, ways):
    """Prints top-1 for each way to search, and the learned images' share of the gallery and of wrong first places."""
    found = [[study.search(subject, gallery="all", **way) for subject in subjects] for way in ways]
    means = [wording.percent(np.concatenate([_hits(each) for each in way]).mean()) for way in found]
    firsts = [
        (trial.top[0], learned_names[subject])
        for subject, each in zip(subjects, found[0], strict=True)
        for trial in each.trials
    ]
    print_row(
        title,
        wording.percent(np.mean([len(learned_names[subject]) / 1000 for subject in subjects])),
        wording.percent(np.mean([hit.image in learned for hit, learned in firsts])),
        wording.percent(np.mean([hit.image in learned for hit, learned in firsts if not hit.is_shown])),
        *means,
    )


def _search_all_images(title, study, nsd, subjects, ways):
    study.update(model="linear", together=True)
    study.add_gallery("all", nsd / "images")
    trials = {subject: study.trials(subject) for subject in subjects}
    learned = {subject: {trial.image for trial in own if trial.role == "trained"} for subject, own in trials.items()}
    _compare_ways(title, study, subjects, learned, ways)


def main(folder):
    if not (nsd := nsd_folder()):
        return
    print_row(
        "among all 1,000 images",
        *("learned images", "their first places", "of the wrong ones"),
        *("every image scored", "16 by the linear map", "16 by the projector"),
    )
    study = fold_study(folder, nsd, fold=0)
    for subject in VERTEX_SUBJECTS:
        add_rows(study, subject, vertex_rows(nsd, subject))
    _search_all_images("vertices", study, nsd, VERTEX_SUBJECTS, _WAYS)
    study = imported(folder, nsd, "searched")
    _search_all_images("regions", study, nsd, SUBJECTS, _WAYS[:2])  # The projector would take three times as long.

    for subject in SUBJECTS:
        for options in (
            {"true_classes": nsd / "categories.csv"},
            {"true_classes": nsd / "categories.csv", "class_column": "supercategory"},
            {"gallery": "all", "likeness": True},
        ):
            print(f"\n{subject}, {options.get('class_column', 'likeness' if 'gallery' in options else 'category')}\n")
            for row in figures_table(study.search(subject, **options)).rows:
                print_row(*row)
