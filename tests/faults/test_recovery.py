import os
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

from tests.support.damage import sql
from tests.support.errors import refused
from tests.support.lab import model, states, weights
from voxelkeep import Study
from voxelkeep.errors import Cancelled
from voxelkeep.jobs import queue
from voxelkeep.jobs.lease import LeaseLost
from voxelkeep.progress import SILENT, Progress
from voxelkeep.store.database import Store
from voxelkeep.tasks import running, update
from voxelkeep.worker import run_job, work

_ROOT = Path(__file__).parents[2]


def test_a_sample_of_kills_and_full_disks_is_recovered_from():
    result = subprocess.run(
        [sys.executable, "-m", "tests.faults", "--sample", "2"], cwd=_ROOT, capture_output=True, text=True
    )
    assert result.stdout.count("recovered from 2 faults") == 15, result.stderr


def test_a_killed_worker_is_replaced_and_its_job_finished(learned, lab, worker_process):
    lab.add(learned, 5, 6)
    killed = []

    def kill_once(job):
        if job.results and not killed:
            [(pid,)] = sql(learned, f"SELECT json_extract(worker, '$.pid') FROM job WHERE id = {job.id}")
            os.kill(pid, signal.SIGKILL)
            killed.append(pid)

    learned.update(watcher=kill_once)
    assert killed and [len(model(learned, name).versions) for name in ("linear", "mlp")] == [6, 6]
    assert learned.verify() == []
    psutil.wait_procs(psutil.Process().children())


def test_a_worker_that_wakes_after_its_job_was_taken_over_cannot_commit(learned, lab, no_worker, monkeypatch):
    lab.add(learned, 5)
    learned.start_update()
    store = Store.open(learned.path)
    sleeper = queue.claim(store)
    assert queue.claim(store) is None
    monkeypatch.setattr("voxelkeep.jobs.scheduling._SILENCE", timedelta(0))
    successor = queue.claim(store)
    with pytest.raises(LeaseLost):
        run_job(sleeper, SILENT)
    assert model(learned, "linear").active_version == 4
    run_job(successor, SILENT)
    assert [len(model(learned, name).versions) for name in ("linear", "mlp")] == [5, 5]


def test_a_worker_whose_job_was_taken_over_adds_no_image_to_the_pool(lab, tmp_path, no_worker, monkeypatch):
    study = Study.create(tmp_path / "study", lab.images, clip=lab.clip)
    lab.add(study, 1)
    study.start_update()
    store = Store.open(study.path)
    sleeper = queue.claim(store)
    monkeypatch.setattr("voxelkeep.jobs.scheduling._SILENCE", timedelta(0))
    queue.claim(store)
    before = sql(study, "SELECT count(*) FROM image")
    with pytest.raises(LeaseLost):
        run_job(sleeper, SILENT)
    assert sql(study, "SELECT count(*) FROM image") == before


def test_a_worker_that_wakes_after_its_files_were_cleared_cannot_record_them(learned, lab, no_worker, monkeypatch):
    lab.add(learned, 5)
    learned.start_update(model="linear")
    sleeper = queue.claim(Store.open(learned.path))
    run_update_task = update.run_update_task

    def then_sleep(*arguments):
        result = run_update_task(*arguments)
        monkeypatch.setattr("voxelkeep.jobs.scheduling._SILENCE", timedelta(0))
        Study(learned.path)
        return result

    monkeypatch.setattr(running, "run_update_task", then_sleep)
    with pytest.raises(LeaseLost):
        run_job(sleeper, SILENT)
    assert model(learned, "linear").active_version == 4 and learned.verify() == []


def test_a_job_that_keeps_killing_its_worker_is_given_up(learned, no_worker, monkeypatch):
    job = learned.start_update()
    store = Store.open(learned.path)
    monkeypatch.setattr("voxelkeep.jobs.scheduling._SILENCE", timedelta(0))
    assert [bool(queue.claim(store)) for _ in range(4)] == [True, True, True, False]
    assert learned.jobs.get(job).code == "worker_killed" and "lack of memory" in learned.jobs.get(job).message


@pytest.mark.usefixtures("full_fits")
def test_a_stopped_update_resumes_from_its_checkpoint_to_the_same_weights(
    learned, lab, tmp_path, no_worker, monkeypatch
):
    lab.add(learned, 5)
    learned.backup(tmp_path / "before.zip")
    undisturbed = Study.restore(tmp_path / "before.zip", tmp_path / "undisturbed")
    undisturbed.start_update()
    work(Store.open(undisturbed.path))

    monkeypatch.setenv("VOXELKEEP_CHECKPOINT_SECONDS", "0")
    learned.start_update()
    lease = queue.claim(Store.open(learned.path))
    epochs = []

    def stop_after_one(tick):
        epochs.extend([tick.epoch] if tick.epoch else [])
        if tick.epoch == 1:
            raise Cancelled

    with pytest.raises(Cancelled):
        run_job(lease, Progress(stop_after_one))
    run_job(lease, Progress(stop_after_one))
    assert epochs == list(range(1, 9))
    assert weights(learned) == weights(undisturbed) and not list(learned.path.rglob("checkpoint*"))


def test_a_stimulus_drive_that_has_gone_is_named_and_the_active_version_stays(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "empty"))
    (drive := tmp_path / "drive").mkdir()
    for name in lab.names:
        (drive / name).symlink_to(lab.images / name)
    study = Study.create(tmp_path / "study", drive, clip=lab.clip)
    lab.add(study, 1)
    study.update(model="linear")
    lab.add(study, 2)
    drive.rename(tmp_path / "elsewhere")
    with refused("stimuli_unreachable", "Connect the drive"):
        study.update(model="linear")
    assert model(study, "linear").active_version == 1
    study.configure(images=tmp_path / "elsewhere")
    assert len(study.update(model="linear")) == 1


def test_four_processes_adding_and_updating_lose_and_duplicate_nothing(study, lab):
    program = """
import sys
from voxelkeep_app.cli.main import run
study, lab, own = sys.argv[1:]
codes = []
for number in (own, "5"):
    files = ["--betas", f"{lab}/betas{number}.npy", "--trials", f"{lab}/trials{number}.csv"]
    codes += [run(["add", study, "--subject", "s1", "--session", number, *files]), run(["update", study])]
print(*codes)
"""
    commands = [[sys.executable, "-c", program, study.path, lab.root, str(own)] for own in range(1, 5)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    codes = sorted(process.communicate()[0].splitlines()[-1] for process in processes)
    assert codes == ["0 0 0 0", "0 0 2 0", "0 0 2 0", "0 0 2 0"]
    assert states(study) == ["learned"] * 5 and study.verify() == []
    for name in ("linear", "mlp"):
        assert sorted(number for version in model(study, name).versions for number in version.new_sessions) == [
            1,
            2,
            3,
            4,
            5,
        ]
