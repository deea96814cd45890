"""A trial's betas hold some of its neighbours' response and noise. That must not help to find its own image."""

import numpy as np
import pytest

from tests.support.lab import model
from tests.support.nothing import learn_despite_doubts, write_kinds
from tests.support.scanner import Scan
from voxelkeep import Study


def crowded_study(folder, clip, order, seed, test_images_respond=False):
    """Trials are 2 s apart. Every kind of image has a strong pattern, which the test images need not evoke."""
    random = np.random.default_rng(seed)
    names = np.array(write_kinds(folder / "images")).reshape(20, 2, 10)
    blocks = random.permutation([(kind, block) for kind in range(20) for block in range(2)])
    shown = np.concatenate([random.permutation(names[kind, block]) for kind, block in blocks])
    betas = np.repeat(random.normal(size=(20, 60))[blocks[:, 0]], 10, 0)
    if order == "random":
        places = random.permutation(400)
        shown, betas = shown[places], betas[places]
    is_test = random.random(400) < 0.25
    if not test_images_respond:
        betas[is_test] = random.normal(size=(is_test.sum(), 60))

    (folder / "test.txt").write_text("\n".join(shown[is_test]))
    study = Study.create(folder / "study", folder / "images", folder / "test.txt", clip=clip)
    scan = Scan(1 + betas, runs=4, spacing=2, jitter=0.3, duration=1, shared_noise=1, seed=seed)
    study.add_session("s1", 1, **scan.write(folder / "func", shown))
    learn_despite_doubts(study, model="linear")
    return model(study, "linear").active.brain_to_image


@pytest.mark.usefixtures("full_fits")
def test_neighbours_cannot_raise_a_test_score(lab, tmp_path):
    low, high = crowded_study(tmp_path, lab.clip, "random", seed=0).intervals["two_way"]
    assert low < 0.5 < high


def test_fast_blocks_get_no_score(lab, tmp_path):
    assert crowded_study(tmp_path, lab.clip, "blocked", seed=0).trials == 0


def test_a_test_trials_own_response_does(lab, tmp_path):
    low, _ = crowded_study(tmp_path, lab.clip, "random", seed=0, test_images_respond=True).intervals["two_way"]
    assert low > 0.6
