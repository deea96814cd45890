import getpass
import os
import shutil
import socket
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.damage import spoil, sql
from tests.support.errors import refused
from tests.support.lab import fingerprint, states
from voxelkeep import Study
from voxelkeep.errors import DamagedStudy
from voxelkeep.store.database import Store
from voxelkeep.vision.weights import fetch
from voxelkeep.worker import work


@pytest.mark.parametrize("pattern", ["targets/*", "subjects/1/models/1/v3/weights*", "subjects/1/models/2/v2/*"])
def test_verify_names_and_rebuilds_what_can_be_derived(learned, pattern):
    before = {name: digest for name, digest in fingerprint(learned.path).items() if "/" in name}
    name = spoil(learned, pattern)
    (damage,) = learned.verify()
    assert name in damage.message and damage.rebuilt
    assert before.items() <= fingerprint(learned.path).items() and learned.verify() == []


def test_verify_names_lost_betas_and_the_original_files_bring_them_back(learned, lab):
    next(learned.path.glob("subjects/1/sessions/4.*")).unlink()
    (damage,) = learned.verify()
    assert "s1, session 4" in damage.message and "missing" in damage.message and not damage.rebuilt
    lab.add(learned, 4, replace=True)
    assert learned.verify() == []


def test_verify_checks_the_database(learned):
    sql(learned, "DELETE FROM trial WHERE session_id = 2 AND number = 7")
    assert "session 2 of s1 lacks some of its trials" in learned.verify()[0].message


def test_the_record_says_who_did_what(learned):
    learned.exclude("s1", 4, "asleep")
    events = [(event.user, event.subject, event.what) for event in learned.history()]
    assert (getpass.getuser(), "s1", "Learned version 4 of mlp") in events
    assert events[-1] == (getpass.getuser(), "s1", "Excluded session 4 of s1. asleep")


def test_files_are_shared_with_the_group_whatever_the_second_operators_umask(lab, tmp_path):
    umask = os.umask(0o022)
    try:
        study = lab.study(tmp_path / "study")
        os.umask(0o077)
        lab.add(study, 1)
        study.update(model="linear")
    finally:
        os.umask(umask)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (study.path, *study.path.rglob("*"))}
    assert modes == {0o664, 0o2775}


@contextmanager
def read_only_copy(study):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        copy = shutil.copytree(study.path, Path(folder, "study"))
        for path in (copy, *copy.rglob("*")):
            path.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # Permissions do not bind root.
        try:
            yield copy
        finally:
            os.seteuid(user)


def test_a_read_only_study_opens_for_viewing(learned):
    entry = next(entry for entry in learned.trials("s1") if entry.role == "test")
    expected = (
        learned.status(),
        learned.retrieve("s1", entry.session, entry.trial),
        learned.verify(),
        learned.poll_inbox(),
    )
    with read_only_copy(learned) as path:
        study = Study(path)
        assert (
            study.status(),
            study.retrieve("s1", entry.session, entry.trial),
            study.verify(),
            study.poll_inbox(),
        ) == expected
        with refused("read_only"):
            study.start_update()


def test_someone_elses_study_touches_nothing_outside_its_folder(learned, lab, tmp_path, no_worker):
    (outside := tmp_path / "outside/sub-x/ses-1").mkdir(parents=True)
    for path in (lab.betas(5), lab.table(5)):
        shutil.copy(path, outside)
    learned.configure(inbox=tmp_path / "outside")
    job = learned.start_report("s1", 1, outside / "planted.html")
    learned.start_update()
    sql(learned, "UPDATE session SET path = '../outside/sub-x/ses-1/betas5.npy' WHERE id = 1")
    (learned.path / "targets/link").symlink_to(outside)
    before = fingerprint(outside)
    received = Study(shutil.copytree(learned.path, tmp_path / "received", symlinks=True))
    work(Store.open(received.path))
    assert received.jobs.get(job).state == "cancelled" and fingerprint(outside) == before
    with refused("inbox_of_other_copy"):
        received.poll_inbox()
    with refused("damaged_study", "outside its folder", kind=DamagedStudy):
        received.export("s1", 1, tmp_path / "out.npz")


def test_with_the_weights_cached_nothing_goes_to_the_network(lab, tmp_path, monkeypatch):
    fetch("ViT-B/32")
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "empty"))
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **_: attempts.append(arguments))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    few = type(lab)(tmp_path / "few", lab.clip, image_count=20, voxels=12, session_count=1, trials=30)
    study = Study.create(tmp_path / "study", few.images)
    few.add(study, 1)
    study.update()
    study.report("s1", 1, tmp_path / "r.pdf")
    assert (states(study), attempts) == (["learned"], [])
