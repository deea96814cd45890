import subprocess
import sys
from datetime import timedelta

import psutil
import pytest

from tests.support.errors import refused
from tests.support.lab import model, states
from voxelkeep import Study
from voxelkeep.errors import Cancelled, JobFailed
from voxelkeep.jobs import queue, scheduling
from voxelkeep.store.database import Store
from voxelkeep.tasks import running
from voxelkeep.worker import work
from voxelkeep_app.cli.main import run


def slow_model(study):
    study.create_model("s1", "slow", "mlp", {"epochs": 100_000})
    return study.start_update(model="slow")


def test_a_worker_process_reports_progress_and_can_be_cancelled(learned, worker_process):
    job = slow_model(learned)
    seen = []

    def cancel_once_training(current):
        seen.append(current)
        if len(current.curve) > 3:
            learned.jobs.cancel(job)

    with pytest.raises(Cancelled):
        learned.jobs.wait(job, cancel_once_training)
    training = next(current for current in seen if current.curve)
    assert training.device.startswith("CPU") and "session 1, slow: epoch" in training.message
    assert model(learned, "slow").versions == []
    psutil.wait_procs(psutil.Process().children())


def test_a_job_outlives_the_program_that_started_it_which_never_loads_torch(learned, lab):
    lab.add(learned, 5)
    program = (
        "import sys, voxelkeep, voxelkeep_app.gui.main_window; study = voxelkeep.Study(sys.argv[1]);"
        "study.curves('s1'); print(study.start_update()); assert 'torch' not in sys.modules"
    )
    job = int(subprocess.run([sys.executable, "-c", program, learned.path], capture_output=True, check=True).stdout)
    learned.jobs.resume = lambda: None
    learned.jobs.wait(job)
    assert states(learned)[-1] == "learned"


def test_status_does_not_wait_for_numpy(learned):
    program = "import sys; from voxelkeep_app.cli.main import run; run(sys.argv[1:]); sys.exit('numpy' in sys.modules)"
    assert "linear v4" in subprocess.check_output([sys.executable, "-c", program, "status", learned.path], text=True)


def test_queueing_an_update_does_not_wait_for_numpy(learned):
    program = (
        "import sys, voxelkeep; study = voxelkeep.Study(sys.argv[1]); study.jobs.resume = lambda: None;"
        "print(study.start_update('s1', 'linear')); sys.exit('numpy' in sys.modules)"
    )
    job = int(subprocess.check_output([sys.executable, "-c", program, learned.path]))
    assert learned.jobs.get(job).state == "queued"


def test_a_failure_keeps_its_log_and_can_be_retried(learned, lab, monkeypatch):
    lab.add(learned, 5)
    with monkeypatch.context() as patch, refused("unexpected", "ZeroDivisionError", kind=JobFailed):
        patch.setattr(running, "run_update_task", lambda *_: 1 / 0)
        learned.update()
    (job,) = learned.jobs.recent(1)
    assert "Traceback" in job.log and model(learned, "linear").active_version == 4
    learned.jobs.retry(job.id)
    assert len(learned.jobs.wait(job.id).results) == 2


def test_the_same_work_is_queued_once_and_a_queued_job_can_be_cancelled(learned, no_worker):
    job = learned.start_update("s1")
    assert Study(learned.path).start_update("s1") == job
    learned.jobs.cancel(job)
    assert learned.jobs.get(job).state == "cancelled"


def test_a_model_that_fails_holds_up_no_other_and_can_be_removed(learned, lab):
    learned.create_model("s1", "odd", "published", {"width": 8, "temperature": 1e-45})
    lab.add(learned, 5)
    with refused("loss_not_finite", kind=JobFailed):
        learned.update()
    assert [model(learned, name).active_version for name in ("linear", "mlp", "odd")] == [5, 5, None]
    learned.remove_model("s1", "odd")
    assert learned.update() == []


def test_a_report_is_written_by_the_operator_who_asked_for_it(learned, tmp_path, no_worker, monkeypatch):
    job = learned.start_report("s1", 1, tmp_path / "r.html")
    with monkeypatch.context() as patch:
        patch.setenv("LOGNAME", "colleague")
        update = learned.start_update()
        work(Store.open(learned.path))
    assert (learned.jobs.get(job).state, learned.jobs.get(update).state) == ("queued", "done")
    work(Store.open(learned.path))
    assert (tmp_path / "r.html").exists()


def test_a_colleagues_job_preempts_a_comparison_for_a_while(learned, lab, no_worker, monkeypatch):
    store = Store.open(learned.path)
    comparison = learned.start_compare("s1", protocol="2,2", methods=["linear"])
    lease = queue.claim(store)
    with monkeypatch.context() as patch:
        patch.setenv("LOGNAME", "colleague")
        learned.start_add(lab.handover(5))
    assert lease.is_preempted()
    with lease.write() as db:
        queue.requeue(queue.get_job(db, comparison))
    assert queue.claim(store) is None
    monkeypatch.setattr(scheduling, "_COLLEAGUE_GRACE", timedelta(0))
    assert queue.claim(store).job == comparison


def test_a_cluster_job_is_left_to_who_queued_it(learned, no_worker, monkeypatch):
    learned.configure(cluster="slurm")
    learned.start_update()
    monkeypatch.setenv("LOGNAME", "colleague")
    assert queue.claim(Store.open(learned.path)) is None


def test_the_command_lists_cancels_and_explains_jobs(learned, no_worker, capsys):
    job = learned.start_update("s1")
    assert run(["jobs", str(learned.path), "--cancel", str(job)]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:4] == [str(job), "Update", "s1", "cancelled"]
    assert run(["jobs", str(learned.path), "--log", "1"]) == 0 and "linear v4 was trained" in capsys.readouterr().out
