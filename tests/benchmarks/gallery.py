"""Gallery search, zero-shot classes and likeness on real NSD regions, with and without the diffusion projector."""

import numpy as np

from tests.benchmarks.measuring import print_row
from tests.benchmarks.real import SUBJECTS, imported, nsd_folder
from voxelkeep import wording
from voxelkeep.galleries.showing import figures_table
from voxelkeep.scoring.accuracy import estimate


def _hits(found):
    return np.array([trial.top[0].is_shown for trial in found.trials], float)


def main(folder):
    if not (nsd := nsd_folder()):
        return
    study = imported(folder, nsd, "searched")
    study.update(model="linear", together=True)
    study.add_gallery("all", nsd / "images")

    print_row(
        "gallery", "every image scored", "linear map, 16", "diffusion projector, 16", "projector minus linear map"
    )
    for name, gallery in (("the 200 test images", None), ("all 1,000 images", "all")):
        ways = ({"candidates": 1000}, {"candidates": 16}, {"candidates": 16, "projector": True})
        found = [[study.search(subject, gallery=gallery, **way) for subject in SUBJECTS] for way in ways]
        every, linear, diffusion = (np.concatenate([_hits(each) for each in way]) for way in found)
        images = np.array([trial.shown for each in found[0] for trial in each.trials])
        means = [wording.percent(hits.mean()) for hits in (every, linear, diffusion)]
        print_row(name, *means, wording.points(estimate(diffusion - linear, images)))

    for subject in SUBJECTS:
        for options in (
            {"true_classes": nsd / "categories.csv"},
            {"true_classes": nsd / "categories.csv", "class_column": "supercategory"},
            {"gallery": "all", "likeness": True},
        ):
            print(f"\n{subject}, {options.get('class_column', 'likeness' if 'gallery' in options else 'category')}\n")
            for row in figures_table(study.search(subject, **options)).rows:
                print_row(*row)
