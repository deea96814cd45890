import errno
import shutil
import subprocess

import pytest

from tests.support.errors import refused
from tests.support.lab import fingerprint, model, weights
from voxelkeep import Study
from voxelkeep.errors import explain_failure
from voxelkeep.jobs import queue
from voxelkeep.maintenance import cleanup
from voxelkeep.store import deleting
from voxelkeep.store.database import Store


def test_pruning_keeps_scores_curves_and_old_reports(learned, tmp_path):
    learned.activate("s1", "mlp", 2)
    curves = learned.curves("s1")[0].matrix
    use = learned.disk_use()
    freed = learned.prune(keep=1)
    assert freed == use["weights"] - learned.disk_use()["weights"] > 0
    assert [version.pruned for version in model(learned, "mlp").versions] == [True, False, True, False]
    assert len(weights(learned)) == 3 and learned.curves("s1")[0].matrix == curves
    learned.report("s1", 1, tmp_path / "r.html")
    with refused("weights_pruned"):
        learned.activate("s1", "linear", 1)
    learned.exclude("s1", 3)
    learned.update()
    assert model(learned, "linear").active.sessions == [1, 2, 4]


def test_nothing_is_deleted_under_a_running_job(learned, no_worker):
    learned.start_update()
    queue.claim(Store.open(learned.path))
    with refused("job_running", "A job is running"):
        learned.prune()


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with pytest.raises(OSError) as full, (disk / "filler").open("wb", buffering=0) as stream:
        while True:
            stream.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def test_a_study_on_a_disk_that_is_really_full_can_be_backed_up_and_pruned(learned, small_disk, tmp_path):
    study = Study(shutil.copytree(learned.path, small_disk / "study"))
    fill(small_disk)
    with pytest.raises(Exception) as caught:
        study.set_notes("s1", 1, "There is no room for this.")
    assert explain_failure(caught.value).code == "disk_full"
    assert study.backup(tmp_path / "backup.zip").is_whole
    assert study.prune(keep=1) > 0
    assert len(weights(study)) == 2 and study.verify() == []


def test_a_pruning_that_was_stopped_is_finished_by_the_next_command(learned, monkeypatch):
    delete = deleting.delete_recorded

    def stopping(files, relative):
        delete(files, relative)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cleanup, "delete_recorded", stopping)
        learned.prune(keep=1)
    study = Study(learned.path)
    assert [version.pruned for version in model(study, "mlp").versions] == [True, True, True, False]
    assert len(weights(study)) == 2 and study.verify() == []


def test_weights_that_may_not_be_deleted_stop_it_before_it_begins(learned, monkeypatch):
    before = fingerprint(learned.path)
    monkeypatch.setattr(deleting, "may_write", lambda folder: folder.name != "v2")
    with refused("permission_denied", "delete files in .*v2"):
        learned.prune(keep=0)
    assert fingerprint(learned.path) == before
