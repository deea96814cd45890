"""A study of format 0001 moves on from the ridge decoder."""

import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.store.released import FIXTURES, contents
from tests.support.errors import refused
from tests.support.lab import Lab, codes, fingerprint, model, states, write_tiny_clip
from voxelkeep import Study
from voxelkeep.store import database
from voxelkeep.study.curves import accuracy_chart, forgetting_chart

EXPECTED = json.loads((FIXTURES / "format-0001.json").read_text())


@pytest.fixture
def unpacked(tmp_path):
    with zipfile.ZipFile(FIXTURES / "format-0001.zip") as archive:
        archive.extractall(tmp_path / "study")
    return tmp_path / "study"


@pytest.fixture
def released(unpacked):
    """The fixture, with its images and a CLIP made anew."""
    Lab(unpacked, write_tiny_clip(unpacked / "clip"), image_count=30, voxels=8, session_count=4, trials=24)
    with closing(sqlite3.connect(unpacked / "study.sqlite")) as connection, connection:
        connection.execute("UPDATE study SET clip_key = NULL")
    return Study(unpacked)


def test_the_next_update_moves_every_model_on_and_old_versions_still_retrieve(released, tmp_path):
    assert released.status().subject("s1").awaits_new_decoder
    old_numbers = {found.name: found.active_version for found in released.status().subject("s1").models}
    released.accept("s1", 4)
    released.update()

    assert states(released) == ["learned"] * 4
    for (name, old_number), retrieved in zip(old_numbers.items(), EXPECTED["retrieved"], strict=True):
        *_, old, moved, latest = model(released, name).versions
        assert (moved.parent, moved.sessions, moved.new_sessions) == (old_number, old.sessions, [])
        assert (moved.verdict, latest.new_sessions, latest.record.encoding_model) == ("new_decoder", [4], True)
        assert model(released, name).recipe.target == "layered"
        assert [match.image for match in released.retrieve("s1", 1, 2, 2, name, old_number).top] == retrieved
    assert released.update() == [] and released.verify() == []

    curves = released.curves("s1")
    assert [mark.x for mark in accuracy_chart(curves, "brain_to_image", "two_way").marks] == [3]
    assert [mark.x for mark in forgetting_chart(curves[0], "brain_to_image", "two_way").marks] == [4]
    for number, method in ((3, "onto whitened principal components"), (4, "model of the noise")):
        released.report("s1", number, tmp_path / f"{number}.html")
        assert method in (tmp_path / f"{number}.html").read_text()


def test_it_moves_on_without_a_new_session_and_not_again_after_going_back(released):
    released.exclude("s1", 4, "Not wanted.")
    assert len(released.update(model="linear")) == 1
    released.activate("s1", "linear", 3)
    assert released.update(model="linear") == []
    assert released.search("s1", model="linear").version == 3

    released.accept("s1", 4)
    released.update(model="linear")
    latest = model(released, "linear").active
    assert (latest.parent, latest.new_sessions, latest.verdict) == (3, [4], "new_decoder")


def test_a_read_only_study_of_an_older_format_is_shown_and_left_as_it_is(unpacked, monkeypatch):
    before = fingerprint(unpacked)
    monkeypatch.setattr(database, "may_write", lambda path: unpacked not in (path, path.parent))
    study = Study(unpacked)
    assert [found.active_version for found in study.status().subjects[0].models] == [m[1] for m in EXPECTED["models"]]
    with refused("read_only"):
        study.update()
    assert fingerprint(unpacked) == before


def test_a_backup_of_the_older_format_is_replaced_by_a_new_one(released, tmp_path):
    (tmp_path / "backup.zip").write_bytes((FIXTURES / "format-0001.zip").read_bytes())
    assert released.backup(tmp_path / "backup.zip").is_whole
    assert contents(Study.restore(tmp_path / "backup.zip", tmp_path / "restored")) == EXPECTED


def change_released(path, *statements):
    with closing(sqlite3.connect(path / "study.sqlite")) as connection, connection:
        for statement in statements:
            connection.execute(statement)


def test_a_test_image_that_a_released_study_also_trained_on_is_told_and_mended(unpacked, request):
    shown = "SELECT min(id) FROM image WHERE id IN (SELECT image_id FROM trial WHERE session_id = 1) AND split = "
    change_released(
        unpacked,
        f"UPDATE thumbnail SET jpeg = (SELECT jpeg FROM thumbnail WHERE image_id = ({shown} 'test'))"
        f" WHERE image_id = ({shown} 'train')",
    )
    study = request.getfixturevalue("released")
    before = study.session("s1", 1)
    assert before.state == "waiting" and "test_image_copies" in codes(before)
    assert study.status().subject("s1").best is None and len(model(study, "linear").versions) == 3

    study.update(together=True)
    assert study.session("s1", 1).quality.test_trials > before.quality.test_trials
    assert [model(study, name).active.parent for name in ("linear", "dft", "mlp")] == [None] * 3
    assert study.verify() == []


def test_a_session_that_a_released_model_dropped_for_one_noisy_comparison_is_learned(unpacked, request):
    change = json.dumps({"value": -0.02, "low": -0.038, "high": -0.002})
    change_released(
        unpacked,
        f"UPDATE version SET facts = json_set(facts, '$.verdict', 'worse', '$.change', json('{change}'))"
        " WHERE model_id = 1 AND number = 3",
        "UPDATE model SET active_number = 2 WHERE id = 1",
    )
    study = request.getfixturevalue("released")
    assert states(study) == ["learned", "learned", "waiting", "waiting"]
    assert {session.signal for session in study.status().subject("s1").sessions} == {"unknown"}
    study.update()
    assert model(study, "linear").active.sessions == [1, 2, 3, 4]
    assert study.status().subject("s1").unchecked == []
