import ast
import re
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest

import voxelkeep
from tests.support.damage import sql
from tests.support.foreign import HASH, ForeignFiles, write
from tests.support.lab import fingerprint, model, weights
from voxelkeep import Study
from voxelkeep.store.layout import is_own
from voxelkeep.store.tables import now
from voxelkeep.study import importing
from voxelkeep.tasks import checkpoints
from voxelkeep.views import Views


def files_of(study):
    return {name: digest for name, digest in fingerprint(study.path).items() if name != "study.sqlite"}


def test_a_labs_images_and_betas_in_the_studys_folders_outlive_everything(study, lab):
    raw = study.path / "subjects/sub-s1/ses-1"
    raw.mkdir(parents=True)
    sources = [shutil.copy(path, raw) for path in (lab.betas(1), lab.table(1))]
    photos = shutil.copytree(lab.images, study.path / "galleries/photos")
    theirs = files_of(study)
    study.add_session("s1", 1, *sources)
    study.add_gallery("photos", photos)
    study.update(model="linear")
    study.prune(0)
    study.remove_gallery("photos")
    assert study.verify() == [] and study.unlisted_files().foreign == sorted(theirs)
    remarks = study.remove_subject("s1")
    assert theirs.items() <= files_of(study).items()
    assert remarks[-1].endswith("may belong to this subject: subjects/sub-s1.")


def test_every_kind_of_data_file_that_it_writes_is_known_for_its_own(learned, lab):
    lab.add(learned, 5)
    learned.update(model="linear")
    learned.retrieve("s1", 1, 1, k=30)
    learned.inspect("s1")
    learned.add_gallery("all", lab.images)
    learned.search("s1", gallery="all")
    learned.compare("s1", protocol="4,1", methods=["linear"], seeds=1)
    written = files_of(learned)
    assert any(name.startswith("galleries/") for name in written)
    assert [name for name in written if not is_own(learned.path, name)] == []


def test_a_file_with_the_very_name_of_a_cached_one_is_stepped_past(learned):
    expected = learned.retrieve("s1", 1, 1, k=30)
    (cached,) = learned.path.glob("cache/1/rankings-*")
    np.savez(cached, ceiling=np.arange(3))
    theirs = cached.read_bytes()
    assert learned.retrieve("s1", 1, 1, k=30) == expected
    learned.remove_subject("s1")
    assert list(learned.path.glob("cache/1/*")) == [cached] and cached.read_bytes() == theirs


def test_an_older_database_that_is_put_back_costs_no_file(learned, lab, tmp_path):
    older = shutil.copy(learned.path / "study.sqlite", tmp_path / "older")
    lab.add(learned, 5)
    lab.add(learned, 6, subject="s2")
    learned.add_gallery("all", lab.images)
    learned.update()
    newer = shutil.copy(learned.path / "study.sqlite", tmp_path / "newer")
    files = files_of(learned)
    status = learned.status()

    shutil.copy(older, learned.path / "study.sqlite")
    study = Study(learned.path)
    study.update()
    assert "may be newer than the database" in Views(study).describe_findings(study.verify())[1]
    lab.add(study, 7, subject="someone else")
    lab.add(study, 8)
    study.update()
    study.remove_subject("someone else")
    study.prune(keep=5)
    assert files.items() <= files_of(study).items()

    shutil.copy(newer, learned.path / "study.sqlite")
    assert Study(learned.path).verify() == [] and learned.status() == status


@pytest.mark.parametrize("is_first_release", [False, True])
def test_a_removal_costs_no_file_of_a_subject_who_got_the_same_id_later(study, lab, tmp_path, is_first_release):
    older = shutil.copy(study.path / "study.sqlite", tmp_path / "older")
    lab.add(study, 1, subject="pilot")
    study.remove_subject("pilot")
    if is_first_release:
        sql(study, "UPDATE event SET what = 'Removed a subject' WHERE what LIKE 'Removed%'")
    newer = shutil.copy(study.path / "study.sqlite", tmp_path / "newer")
    shutil.copy(older, study.path / "study.sqlite")
    lab.add(study, 2, subject="later")
    shutil.copy(newer, study.path / "study.sqlite")
    lab.add(study, 3, subject="a third")
    study.remove_subject("a third")
    study.prune()
    assert len(list(study.path.glob("subjects/1/sessions/2.*"))) == 1


def test_after_an_older_database_a_subject_who_is_added_again_gets_their_folder_back(learned, lab, tmp_path):
    older = shutil.copy(learned.path / "study.sqlite", tmp_path / "older")
    lab.add(learned, 5, 6, subject="s2")
    shutil.copy(older, learned.path / "study.sqlite")
    lab.add(learned, 5, subject="s2")
    learned.remove_subject("s2")
    assert [path.name for path in learned.path.glob("subjects/*")] == ["1"]


def test_after_an_older_database_the_cache_answers_for_no_other_version(learned, lab, tmp_path):
    older = shutil.copy(learned.path / "study.sqlite", tmp_path / "older")
    for number in (5, 6):
        shutil.copy(older, learned.path / "study.sqlite")
        lab.add(learned, number)
        learned.update(model="linear")
        found = learned.retrieve("s1", number, 1, k=61, model="linear")
        assert found.top[found.rank - 1].image == lab.names[lab.sessions[number].images[0]]


def test_the_file_of_an_add_that_failed_goes_with_the_next_command(learned, lab, monkeypatch):
    before = files_of(learned)
    monkeypatch.setattr(importing, "insert_session", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        lab.add(learned, 5, subject="s2")
    assert len(list(learned.path.glob("subjects/2/sessions/*.h5"))) == 1
    assert files_of(Study(learned.path)) == before


def test_what_the_first_release_left_behind_goes(learned, lab):
    """That release wrote no markers. Here it was stopped in a write, an update, a prune and a removal."""
    lab.add(learned, 5, subject="s2")
    learned.update("s2", "linear")
    learned.retrieve("s2", 5, 1, k=30)
    foreign = ForeignFiles()
    foreign.plant(learned.path, "subjects/2/consent.pdf")
    foreign.plant(learned.path, f"subjects/1/models/1/v1/weights.{HASH}.safetensors")
    kept = {name for name in files_of(learned) if not name.startswith(("subjects/2/", "cache/2/"))}

    for folder in (".", "targets", "subjects/1/sessions", "cache/1", "reports"):
        write(learned.path / folder / f".{uuid.uuid4().hex}.partial")
    write(learned.path / "galleries/vectors.partial", lab.betas(1).read_bytes())
    latest = next(learned.path.glob("subjects/1/models/1/v4/weights.*"))
    write(learned.path / "subjects/1/models/1/v5" / latest.name, latest.read_bytes())
    ((pruned,),) = sql(learned, "SELECT weights_path FROM version WHERE model_id = 1 AND number = 1")
    sql(learned, "UPDATE version SET weights_path = NULL WHERE model_id = 1 AND number = 1")
    for statement in (
        "DELETE FROM version WHERE model_id > 2",
        "DELETE FROM trial WHERE session_id = 5",
        *(f"DELETE FROM {table} WHERE subject_id = 2" for table in ("model", "session", "event")),
        "DELETE FROM subject WHERE id = 2",
        f"INSERT INTO event (time, user, what) VALUES ('{now()}', 'operator', 'Removed a subject')",
    ):
        sql(learned, statement)

    learned.update()
    assert files_of(learned).keys() == kept - {pruned} | foreign.contents.keys()


def test_a_repair_that_gives_other_weights_leaves_none_behind(learned, monkeypatch):
    before = weights(learned)
    lost = next(name for name in before if "models/1/v2" in name)
    (learned.path / lost).unlink()
    save = checkpoints.safetensors.torch.save
    monkeypatch.setattr(checkpoints.safetensors.torch, "save", lambda tensors: save(tensors, {"rounded": "otherwise"}))
    assert not learned.verify()[0].rebuilt
    assert weights(learned).keys() == before.keys() - {lost} and model(learned, "linear").active_version == 4


def deleting_calls(node):
    """Finds the references to a function that deletes files, at any depth below a node."""
    attributes = [each for each in ast.walk(node) if isinstance(each, ast.Attribute)]
    return {each for each in attributes if re.search(r"\.(unlink|rmtree|removedirs)$|^os\.remove$", ast.unparse(each))}


def test_only_the_listed_functions_delete_anything_outside_the_module_that_holds_the_rule():
    root = Path(voxelkeep.__file__).parent
    assert deleting_calls(ast.parse((root / "store/deleting.py").read_text("utf-8")))
    found = []
    for path in set(root.rglob("*.py")) - {root / "store/deleting.py"}:
        for statement in ast.parse(path.read_text("utf-8")).body:
            is_class = isinstance(statement, ast.ClassDef)
            for node in statement.body if is_class else [statement]:
                if deleting_calls(node):
                    name = getattr(node, "name", path.name)
                    found.append(f"{statement.name}.{name}" if is_class else name)
    # These remove only what Voxelkeep itself has made: temporary files, markers, drafts and Slurm's folder.
    assert sorted(found) == [
        "Markers.drop",
        "_temporary_in",
        "cancel_submissions",
        "clear_hidden_drafts",
        "clear_if_abandoned",
        "drafting",
    ]
