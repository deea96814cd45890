"""Chains that run side by side, on nodes that are mocked."""

import shutil
import threading

import pytest

from tests.support.errors import refused
from tests.support.lab import model, weights
from voxelkeep import Study
from voxelkeep.errors import Cancelled, JobFailed
from voxelkeep.jobs import dispatch, node, queue
from voxelkeep.jobs.lease import Preempted
from voxelkeep.progress import SILENT, Progress
from voxelkeep.worker import run_job


class Cluster:
    """Holds the tasks that it is given. Once it `is_open`, it runs each in this process when it is polled."""

    outlives_worker = True

    def __init__(self):
        self.is_open = True
        self.lost_folder = None
        self.batches = []

    def start(self, tasks):
        if tasks:
            self.batches.append(tasks)

    def poll(self, task):
        if not self.is_open:
            return "pending"
        if self.lost_folder and task.spec().folder.startswith(self.lost_folder):
            raise JobFailed("node_lost", "The node was lost.", log="")
        node.serve(str(task.files.root), task.folder, was_given_a_gpu=False)
        return ""


@pytest.fixture
def cluster(study, lab, monkeypatch):
    """Gives the study two subjects of two sessions each, and a cluster."""
    lab.add(study, 1, 2)
    lab.add(study, 3, 4, subject="s2")
    study.configure(cluster="slurm", borrow=False)
    nodes = Cluster()
    monkeypatch.setattr(dispatch, "Slurm", lambda *_: nodes)
    monkeypatch.setattr(dispatch, "_POLL_SECONDS", 0)
    yield nodes
    for thread in threading.enumerate():
        if thread.name == "chain":
            thread.join(10)
            assert not thread.is_alive()


def test_a_lost_node_stops_only_its_own_chain(study, cluster):
    cluster.lost_folder = "subjects/1/"
    with refused("node_lost", kind=JobFailed):
        study.update(model="linear")
    assert [model(study, "linear", subject).active_version for subject in ("s1", "s2")] == [None, 2]
    assert [len(batch) for batch in cluster.batches] == [2, 1]


def test_cancelled_and_preempted_chains_resume_with_the_same_tasks(study, lab, cluster, tmp_path, no_worker):
    local = Study(shutil.copytree(study.path, tmp_path / "local"))
    local.configure(cluster="none")
    local.start_update(model="linear")
    run_job(queue.claim(local._store), SILENT)

    def cancel_once_pending(tick):
        if tick.message.endswith("pending (and 1 more)"):
            raise Cancelled

    cluster.is_open = False
    study.start_update(model="linear")
    lease = queue.claim(study._store)
    with pytest.raises(Cancelled):
        run_job(lease, Progress(cancel_once_pending))
    urgent = study.start_add(lab.handover(5))
    with pytest.raises(Preempted):
        run_job(lease, SILENT)
    study.jobs.cancel(urgent)
    assert study.jobs.get(lease.job).results == []

    cluster.is_open = True
    run_job(lease, SILENT)
    assert cluster.batches[0] == cluster.batches[1] == cluster.batches[2]
    assert len(weights(study)) == 4 and weights(study) == weights(local)
