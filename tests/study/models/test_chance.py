"""Betas that hold no response to the images score at the stated chance, whatever the design."""

import numpy as np
import pytest

from tests.support.lab import codes, model, weights
from tests.support.nothing import NullStudies, add, drifting, learn_despite_doubts, write_kinds, write_pictures
from voxelkeep import Study


@pytest.fixture(scope="module")
def null_studies(tiny_clip, tmp_path_factory):
    return NullStudies(tmp_path_factory.mktemp("nothing"), tiny_clip)


def covers_chance(version):
    low, high = version.brain_to_image.intervals["two_way"]
    return low < 0.5 < high


@pytest.mark.parametrize("design", NullStudies.SCORED)
@pytest.mark.usefixtures("full_fits")
def test_no_signal_is_found_and_the_score_is_at_chance(null_studies, tmp_path, design):
    # One 95% interval in twenty misses, as that of the first lead-in study does. The benchmark counts them.
    study = null_studies.study(design, int(design == "lead-in images"), tmp_path / "study")
    learn_despite_doubts(study, model="linear")
    subject = study.status().subject("s1")
    version = model(study, "linear").active
    assert subject.signal != "present" and covers_chance(version)
    assert version.record.drift_removed == ("blocked_design" in codes(subject.sessions[0])) == (design == "blocked")


@pytest.mark.parametrize("design", NullStudies.CONFOUNDED)
def test_a_confounded_design_is_held_and_once_accepted_has_no_score(null_studies, tmp_path, design):
    study = null_studies.study(design, 0, tmp_path / "study")
    assert study.update(model="linear") == []
    for session in study.status().subject("s1").sessions:
        assert (session.state, session.signal, codes(session)[0]) == ("held", "unknown", "confounded_design")
    learn_despite_doubts(study)
    for version in (each.active for each in study.status().subject("s1").models):
        assert version.sessions == [1, 2] and "not scored" in version.record.notes[-1]
        assert (
            version.brain_to_image.trials == 0 and version.record.validation is version.record.cross_validation is None
        )
    study.report("s1", 2, tmp_path / "report.html")
    assert "No score of this session would be unbiased" in (tmp_path / "report.html").read_text("utf-8")
    assert study.outlook.of("s1").verdict == "too_early"
    assert {study.retrieve("s1", 1, trial).role for trial in range(1, 25)} == {"trained", "confounded"}
    found = study.search("s1", session=1)
    assert found.figures == [] and "not scored" in found.notes[-1]


def test_randomised_blocks_with_a_strong_response_are_not_confounded(lab, tmp_path):
    names = np.array(write_kinds(tmp_path / "images", kinds=12))
    study = Study.create(tmp_path / "study", tmp_path / "images", clip=lab.clip)
    random = np.random.default_rng(0)
    for subject in "abcd":
        kinds = np.concatenate([random.permutation(12) for _ in range(4)])
        shown = np.concatenate([random.permutation(names[kind])[:8] for kind in kinds])
        betas = 1.5 * random.normal(size=(12, 80))[kinds.repeat(8)] + random.normal(size=(384, 80))
        add(study, 1, betas, shown, subject, runs=4)
        assert study.check(subject, 1).is_good


@pytest.mark.usefixtures("full_fits")
def test_a_response_in_blocks_is_still_decoded_and_test_trials_change_no_weight(lab, tmp_path):
    names = np.array(write_kinds(tmp_path / "images", kinds=5, each=80)).reshape(5, 8, 10)
    random = np.random.default_rng(0)
    blocks = random.permutation([(kind, block) for kind in range(5) for block in range(8)])
    shown = np.concatenate([names[kind, block] for kind, block in blocks])
    betas = drifting(random, 400) + 1.5 * np.repeat(random.normal(size=(5, 60))[blocks[:, 0]], 10, 0)
    (tmp_path / "test.txt").write_text("\n".join(shown[::5]))
    studies = []
    for name in ("plain", "changed"):
        studies.append(Study.create(tmp_path / name, tmp_path / "images", tmp_path / "test.txt", clip=lab.clip))
        add(studies[-1], 1, betas, shown)
        studies[-1].update(model="linear")
        betas[::5] = random.normal(size=(80, 60))
    version = model(studies[0], "linear").active
    assert version.record.drift_removed and version.brain_to_image.intervals["two_way"][0] > 0.6
    assert studies[0].session("s1", 1).is_good and weights(studies[0]) == weights(studies[1])


@pytest.mark.usefixtures("full_fits")
def test_images_of_another_kind_do_not_fill_the_pool(lab, tmp_path):
    names, _ = write_pictures(tmp_path / "images/main", 400, seed=1, spread=20)
    write_pictures(tmp_path / "images/localizer", 500, seed=2, prefix="loc", spread=90)
    study = Study.create(tmp_path / "study", tmp_path / "images", clip=lab.clip)
    session = add(study, 1, np.random.default_rng(0).normal(size=(400, 100)), names)
    study.update(model="linear")
    version = model(study, "linear").active
    assert covers_chance(version) and version.brain_to_image.pool == session.quality.test_trials
    assert "not used to fill the candidate pool" in version.record.notes[0]
    assert study.search("s1").gallery_size == study.retrieve("s1", 1, 1).pool - 1 == version.brain_to_image.pool


def test_a_design_without_a_test_image_is_told(study, lab):
    betas = np.random.default_rng(0).normal(size=(240, 20))
    session = add(study, 1, betas, lab.names[-12:] * 20)
    assert codes(session) == ["no_test_trials"] and "so there is no score" in session.flags[0].message
