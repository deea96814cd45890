import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import withdrawing
from tests.support.lab import Lab, exported
from voxelkeep import Study
from voxelkeep.errors import InputError

NAMES = ("ada", "bo", "cy")


@pytest.fixture(scope="module")
def start(tiny_clip, tmp_path_factory):
    """Two subjects with learned, waiting and held sessions, and the scores that an update gives them."""
    root = tmp_path_factory.mktemp("start")
    small = Lab(root, tiny_clip, image_count=60, voxels=12, session_count=7, trials=36)
    study = small.study(root / "study", borrow=False)
    small.add(study, 1, 2, subject="ada")
    small.add(study, 3, subject="bo")
    study.update(together=True)
    small.add(study, 4, subject="ada")
    small.add(study, 5, subject="bo", betas=small.sessions[5].betas[:, ::-1])
    np.save(root / "mask.npy", np.arange(12) < 8)
    updated = Study(shutil.copytree(study.path, root / "updated"))
    updated.update()
    return small, study.path, scores(updated)


def scores(study):
    return {
        (subject.id, model.name): model.active and (model.active.sessions, model.active.record.test)
        for subject in study.status().subjects
        for model in subject.models
    }


def contents(study):
    """What the study holds, without what checks and updates add."""
    held = {}
    for subject in study.status().subjects:
        for session in subject.sessions:
            accepted = [flag for flag in session.flags if flag.accepted]
            betas = exported(study, session.number, subject.id)["betas"].tobytes()
            record = session.model_dump(include={"notes", "scan_date", "quality", "decisions"})
            held[subject.id, session.number] = (session.state == "excluded", record, accepted, betas)
    return held


def decide(study, lab, data):
    subject = data.draw(st.sampled_from(study.status().subjects))
    place = subject.id, data.draw(st.sampled_from(subject.sessions)).number
    name = data.draw(st.sampled_from(NAMES))
    number = data.draw(st.integers(1, 7))
    decisions = {
        "move": lambda: study.move(*place, name, number),
        "renumber": lambda: study.move(*place, to_session=number),
        "remove": lambda: study.remove_session(*place),
        "rename": lambda: study.rename_subject(subject.id, name),
        "exclude": lambda: study.exclude(*place, "why"),
        "exclude a run": lambda: study.exclude(*place, runs=[1]),
        "include": lambda: study.include(*place),
        "include a run": lambda: study.include(*place, runs=[1]),
        "accept": lambda: study.accept(*place),
        "note": lambda: study.set_notes(*place, name),
        "date": lambda: study.set_date(*place, f"2025-01-0{number}"),
        "mask": lambda: study.set_mask(subject.id, lab.root / "mask.npy"),
        "activate": lambda: study.activate(subject.id, "linear", 1),
        "replace": lambda: study.add_session(*place, lab.betas(7), lab.table(7), replace=True),
    }
    with suppress(InputError):
        decisions[data.draw(st.sampled_from(list(decisions)))]()


@pytest.mark.parametrize(("with_updates", "examples"), [(False, 20), (True, 4)])
def test_any_decisions_and_as_many_undos_give_the_same_study_and_scores(start, tmp_path, with_updates, examples):
    lab, template, expected = start

    @settings(max_examples=examples)
    @given(st.data())
    def check(data):
        shutil.rmtree(tmp_path / "study", ignore_errors=True)
        study = Study(shutil.copytree(template, tmp_path / "study"))
        status, held = study.status(), contents(study)
        for _ in range(data.draw(st.integers(2, 7))):
            if study.status().subjects:
                decide(study, lab, data)
            if with_updates and data.draw(st.booleans()):
                study.update(model="linear" if study.status().subjects else None)
        for _ in study.decisions():
            Study(study.path).undo()
        assert contents(study) == held and study.verify() == []
        if with_updates:
            study.update()
            assert scores(study) == expected
        else:
            assert study.status() == status

    check()


@pytest.mark.parametrize("slip", ["moved", "moved back", "removed and added", "renamed", "other mask"])
def test_erasing_takes_what_undo_kept(start, tmp_path, slip):
    lab, template, _ = start
    study = Study(shutil.copytree(template, tmp_path / "study"))
    study.configure(borrow=True)
    owner = "ada" if slip in ("moved", "removed and added") else "zelda"
    lab.add(study, 6, subject=owner)
    study.exclude(owner, 6, "zelda sneezed", trials=[1])
    if slip == "moved back":
        study.move("zelda", 6, "ada")
    study.update()
    study.report("ada" if slip == "moved back" else owner, 6, study.path / "reports/sixth.html")
    {
        "moved": lambda: study.move("ada", 6, "zelda"),
        "moved back": study.undo,
        "removed and added": lambda: (study.remove_session("ada", 6), lab.add(study, 6, subject="zelda")),
        "renamed": lambda: study.rename_subject("zelda", "yara"),
        "other mask": lambda: study.set_mask("zelda", lab.root / "mask.npy"),
    }[slip]()

    study.remove_subject("yara" if slip == "renamed" else "zelda")
    traces = [b"zelda", b"yara", lab.sessions[6].betas[3, :8].tobytes(), b"betas6"]
    assert withdrawing.files_with(traces, study.path) == []
    ada = study.status().subject("ada")
    assert [version.sessions for model in ada.models for version in model.versions if 6 in version.sessions] == []
    assert study.verify() == [] and not study.decisions() and not (study.path / "reports/sixth.html").exists()
