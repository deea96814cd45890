import json
import shutil
from unittest.mock import patch

import numpy as np
import pytest
import safetensors

from tests.support.lab import SEED, codes, fingerprint, model, states
from voxelkeep import Study
from voxelkeep.jobs.queue import submit
from voxelkeep.learning.encoding import fitting
from voxelkeep.simulation.demo import write_table
from voxelkeep.simulation.participant import simulate_sessions
from voxelkeep.simulation.scenes import choose_scenes, scene_features
from voxelkeep.store.lookup import get_session
from voxelkeep.store.records import Flag
from voxelkeep.store.tables import VersionRow
from voxelkeep.study.inspection import InspectRequest
from voxelkeep_app.cli.main import run


def add_newcomer(study, lab, *numbers):
    """Another brain, with other voxels, less signal and short sessions."""
    features = scene_features(choose_scenes(lab.image_count, seed=SEED))
    for session in simulate_sessions(features, voxels=70, sessions=3, trials=60, signal=0.6, seed=5):
        if session.number in numbers:
            np.save(betas := study.path.parent / "new.npy", session.betas)
            write_table(table := study.path.parent / "new.csv", session, lab.names)
            study.add_session("new", session.number, betas, table)
            study.accept("new", session.number)


def newcomers_weights(study):
    files = fingerprint(study.path).items()
    return sorted(digest for name, digest in files if name.startswith("subjects/2/") and name.endswith(".safetensors"))


@pytest.fixture(scope="module", autouse=True)
def _always_worth_borrowing():
    """These tests are about what follows from borrowing. Whether it helps is tested where the answer is known."""
    with patch.object(fitting, "_may_be_worth_having", lambda gain: True):
        yield


@pytest.fixture(scope="module")
def _helped_once(learned_once, full_lab, tmp_path_factory):
    study = Study(shutil.copytree(learned_once(full_lab), tmp_path_factory.mktemp("helped") / "study"))
    add_newcomer(study, full_lab, 1, 2)
    study.update()
    return study.path


@pytest.fixture
def helped(_helped_once, tmp_path):
    """The subject `new` has borrowed from s1."""
    return Study(shutil.copytree(_helped_once, tmp_path / "helped"))


@pytest.fixture
def alone(learned, lab):
    assert run(["settings", str(learned.path), "borrow=false"]) == 0
    add_newcomer(learned, lab, 1, 2)
    learned.update()
    return learned


def test_a_newcomer_borrows_unless_that_is_off(helped, alone):
    assert [version.donors for version in model(alone, "linear", "new").versions] == [[], []]
    for name in ("linear", "mlp"):
        assert [version.donors for version in model(helped, name, "new").versions] == [["s1"], ["s1"]]
    assert set(newcomers_weights(helped)).isdisjoint(newcomers_weights(alone))


def test_the_report_and_the_exported_weights_name_the_donors(helped, tmp_path):
    helped.export_weights("new", tmp_path / "weights.safetensors", "mlp")
    helped.export_weights("new", tmp_path / "weights.safetensors", "linear")
    with safetensors.safe_open(tmp_path / "weights.safetensors", "numpy") as exported:
        assert json.loads(exported.metadata()["donors"]) == ["s1"]
    helped.report("new", 2, tmp_path / "report.html")
    assert "borrowed from the models of s1" in (tmp_path / "report.html").read_text()


def test_a_donor_of_noise_changes_nothing(study, lab, alone):
    lab.add(study, 1, betas=np.random.default_rng(0).normal(size=lab.sessions[1].betas.shape))
    study.accept("s1", 1)
    study.update()
    assert states(study) == ["learned"]
    add_newcomer(study, lab, 1, 2)
    study.update()
    assert newcomers_weights(study) == newcomers_weights(alone)


@pytest.mark.usefixtures("full_fits")
def test_a_donors_test_trials_change_no_weight_of_the_newcomers(lab, tmp_path):
    studies = [lab.study(tmp_path / name) for name in ("plain", "changed")]
    for study, sign in zip(studies, (1, -1), strict=True):
        for number in range(1, 5):
            lab.add(study, number, betas=np.where(lab.is_test(number)[:, None], sign, 1) * lab.sessions[number].betas)
            study.accept("s1", number)
        study.update(model="linear", together=True)
        add_newcomer(study, lab, 1)
        study.update("new")
        assert model(study, "linear", "new").active.donors == ["s1"]
    assert newcomers_weights(studies[0]) == newcomers_weights(studies[1])


def test_what_was_borrowed_is_not_lent_on(helped, alone):
    def tuning(study):
        (path,) = study.path.glob("subjects/2/models/3/v2/weights.*")
        with safetensors.safe_open(path, "numpy") as weights:
            return weights.get_tensor("tuning.root")

    assert np.array_equal(tuning(helped), tuning(alone))


def test_erasing_a_donor_leaves_the_models_that_never_having_borrowed_gives(helped, alone):
    helped.jobs.wait(helped.start_all_reports("new", helped.path / "reports"))
    helped.retrieve("new", 1, 1, k=30)
    derived = {
        name for name in fingerprint(helped.path) if name.startswith(("subjects/2/models", "cache/2", "reports"))
    }

    remarks = helped.remove_subject("s1")
    assert "The models of new had borrowed from this subject" in remarks[0]
    assert derived.isdisjoint(fingerprint(helped.path))
    assert newcomers_weights(helped) == newcomers_weights(alone)
    assert states(helped, "new") == ["learned", "learned"]
    assert [version.donors for version in model(helped, "mlp", "new").versions] == [[], []]
    assert helped.verify() == []


def test_erasing_a_donor_keeps_the_versions_from_before_borrowing(alone, lab):
    before = newcomers_weights(alone)
    alone.configure(borrow=True)
    add_newcomer(alone, lab, 3)
    alone.update()
    assert model(alone, "linear", "new").versions[-1].donors == ["s1"]
    first_made = model(alone, "linear", "new").versions[0].created
    alone.remove_subject("s1")
    assert set(before) < set(newcomers_weights(alone))
    assert model(alone, "linear", "new").versions[0].created == first_made
    assert [version.donors for version in model(alone, "linear", "new").versions] == [[], [], []]


def test_erasing_a_donor_keeps_decisions_and_drops_work_on_the_erased_versions(helped):
    flag = {"code": "shifted_trials", "message": "It fits 1234 times better.", "holds": True}
    with helped._store.write() as db:
        session = get_session(db, "new", 2)
        session.check = {"model": "linear", "version": 1, "trials": 9, "two_way": 0.4, "strength": 0.0}
        session.set_flags(model=[Flag(**flag)], accepted=[Flag(**flag)])
        waiting = submit(db, InspectRequest(version=session.subject.models[0].active.id), "Look inside", "new")
    helped.remove_subject("s1")
    assert helped.jobs.get(waiting).state == "cancelled"
    session = helped.session("new", 2)
    assert session.state == "learned" and "shifted_trials" in codes(session) and "1234" not in session.model_dump_json()


def test_a_damaged_version_is_rebuilt_with_the_donors_that_it_had(helped, lab):
    lab.add(helped, 5)
    helped.update()
    before = newcomers_weights(helped)
    for path in helped.path.glob("subjects/2/models/*/v1/weights.*"):
        path.unlink()
    helped.verify()
    assert newcomers_weights(helped) == before


def test_a_donors_damaged_weights_stop_no_other_update(learned, lab):
    with learned._store.read() as db:
        paths = [version.weights_path for version in db.query(VersionRow)]
    for path in paths:
        (learned.path / path).write_bytes(b"damaged")
    add_newcomer(learned, lab, 1)
    learned.update("new")
    assert model(learned, "linear", "new").active.donors == []


def test_a_version_that_is_worse_for_lack_of_donors_is_made_active(helped, lab, monkeypatch):
    monkeypatch.setattr("voxelkeep.tasks.update.judge", lambda change, trials: "worse")
    monkeypatch.setattr("voxelkeep.study.updates.offered_donors", lambda *_: [])
    add_newcomer(helped, lab, 3)
    helped.update()
    assert model(helped, "mlp", "new").versions[-1].donors == ["s1"]  # Its encoder goes on from weights that borrowed.
    active = model(helped, "linear", "new").active
    assert (active.version, active.verdict, active.donors) == (3, "stopped_borrowing", [])


@pytest.mark.parametrize(
    "withdraw",
    [
        lambda study: study.configure(borrow=False),
        lambda study: [study.remove_session("s1", number) for number in (1, 2, 3, 4)],
        lambda study: [study.exclude("s1", number) for number in (1, 2, 3, 4)],
    ],
    ids=["turned off", "removed", "excluded"],
)
def test_after_an_update_no_active_version_rests_on_withdrawn_data(helped, withdraw):
    withdraw(helped)
    helped.update()
    for name in ("linear", "mlp"):
        active = model(helped, name, "new").active
        assert (active.donors, active.sessions) == ([], [1, 2])
    assert helped.update() == [] and helped.verify() == []


def test_a_borrower_is_learned_again_when_some_of_the_donors_trials_are_excluded(helped):
    before = model(helped, "mlp", "new").active_version
    helped.exclude("s1", 4, trials=[1])
    helped.update("s1")
    assert model(helped, "mlp", "new").active_version > before
    assert helped.update() == []


def test_a_renamed_borrowers_report_goes_with_the_donor(helped):
    helped.report("new", 1, report := helped.path / "reports/first.html")
    helped.rename_subject("new", "newer")
    assert "reports/first.html" in " ".join(helped.remove_subject("s1", wait=False))
    assert not report.exists()
