import numpy as np
import pytest

from tests.benchmarks.series import bold_files, eight_way, haxby_session, with_shuffled_pictures
from tests.support.lab import exported, model
from tests.support.nothing import learn_despite_doubts
from tests.support.scanner import correlation
from voxelkeep import Study


def test_known_betas_are_found_in_real_noise_and_shuffled_images_score_at_chance(data, tmp_path):
    study = Study.create(tmp_path / "study", data / "nsd/images", data / "nsd/test_images.txt")
    files = bold_files(data)
    study.add_session("01", 1, **files | {"trials": with_shuffled_pictures(files["trials"], tmp_path)})
    truth = np.load(data / "bold/true_betas.npy")
    responding = truth.std(0) > 0
    assert correlation(exported(study, subject="01")["betas"][:, responding], truth[:, responding]) > 0.48

    learn_despite_doubts(study, model="linear")
    low, high = model(study, "linear", "01").active.brain_to_image.intervals["two_way"]
    assert low < 0.5 < high and study.session("01", 1).signal == "absent"


def test_haxbys_blocks_are_told_apart_and_their_late_onsets_are_noticed(data, tmp_path):
    session, betas, kinds = haxby_session(data, tmp_path)
    assert eight_way(betas, kinds) > 0.6
    assert session.state == "held" and session.imported.fitting.best_shift == pytest.approx(-6.5, abs=1)
