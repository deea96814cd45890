"""Run inside `with_slurm.sh`, by test_slurm.py."""

import json
import os
import re
import shutil
import subprocess
import time

import pytest

from tests.support.errors import refused
from tests.support.lab import model, weights
from voxelkeep import Study
from voxelkeep.errors import Cancelled
from voxelkeep.jobs import slurm


def slurm_says(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def submitted(job):
    return [line for line in job.results if line.startswith("Submitted")]


def wait_for(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.1)
    pytest.fail("waited ten minutes")


@pytest.fixture
def twins(study, lab, tmp_path, monkeypatch, full_fits):
    """A study that trains on Slurm, and a function that makes a copy which trains here."""
    monkeypatch.setenv("VOXELKEEP_SLURM_FOLDER", str(tmp_path / "submissions"))
    monkeypatch.setattr(slurm, "_SQUEUE_SECONDS", 0.3)
    lab.add(study, 1)
    study.configure(cluster="slurm", slurm_partition="short", slurm_gpus=0, slurm_cpus=1, slurm_memory_gb=2)

    def local():
        copy = Study(shutil.copytree(study.path, tmp_path / "local"))
        copy.configure(cluster="none")
        return copy

    yield study, local
    assert not list(study.path.rglob("*.pkl")) and not list(study.path.glob("cache/tasks/*/*"))
    assert not list(tmp_path.glob("submissions/*"))


def test_subjects_fan_out_as_an_array_and_get_the_versions_that_they_get_here(twins, lab):
    study, local = twins
    lab.add(study, 2, subject="s2")
    (here := local()).update(model="mlp")
    job = study.jobs.wait(study.start_update(model="mlp"))
    assert re.fullmatch(r"Submitted to Slurm as (\d+)_0, \1_1\. Logs: .*", *submitted(job))
    assert len(weights(study)) == 2 and weights(study) == weights(here) and study.verify() == []
    assert "The partitions are secret, short." in str(Study.doctor(study)[-1])


def test_a_requeued_job_resumes_while_other_work_goes_by(twins, lab, monkeypatch):
    study, local = twins
    monkeypatch.setenv("VOXELKEEP_CHECKPOINT_SECONDS", "0.5")
    study.create_model("s1", "slow", "mlp", {"epochs": 300})
    here = local()
    job = study.start_update(model="slow")
    wait_for(lambda: study.jobs.get(job).curve and list(study.path.rglob("checkpoint-*")))
    slurm_id = slurm_says("squeue", "--noheader", "--format=%i")
    slurm_says("scancel", "--signal=USR2", slurm_id)  # What Slurm sends before a time limit or a pre-emption.
    wait_for(lambda: f"Slurm job {slurm_id} is pending" in study.jobs.get(job).message)

    study.jobs.wait(study.start_add(lab.handover(2, "s2")))
    (progress,) = study.path.glob("cache/tasks/*/*/progress.json")
    slurm_says("scontrol", "update", f"JobId={slurm_id}", "StartTime=now")
    wait_for(lambda: json.loads(progress.read_text())[0]["epoch"] > 1)
    here.update(model="slow")
    assert len(submitted(study.jobs.wait(job))) == 1
    assert weights(study) == weights(here) != {}


def test_cancelling_stops_the_slurm_job(twins):
    study, _ = twins
    study.create_model("s1", "endless", "mlp", {"epochs": 1_000_000})
    job = study.start_update(model="endless")
    wait_for(lambda: study.jobs.get(job).curve)
    assert study.jobs.get(job).device.startswith("CPU") and "endless: epoch" in study.jobs.get(job).message
    with refused("job_running", "A job is running"):
        study.prune()
    study.jobs.cancel(job)
    with pytest.raises(Cancelled):
        study.jobs.wait(job)
    wait_for(lambda: not slurm_says("squeue", "--noheader"))
    assert model(study, "endless").versions == []
    study.prune()  # It clears what the node wrote between the cancelling and its end.


def test_seeds_of_a_comparison_fan_out(twins):
    study, local = twins
    options = {"protocol": "1,1", "methods": ["brain"], "seeds": 2, "changes": {"epochs": 1}}
    assert (
        local().compare("s1", **options).arms[0].steps[0].single
        == study.compare("s1", **options).arms[0].steps[0].single
    )
    assert "_1" in submitted(study.jobs.recent(1)[0])[0]


def test_from_inside_an_allocation_in_a_hidden_partition_and_with_squeues_defaults_set(twins, monkeypatch):
    study, _ = twins
    command = ["salloc", "--quiet", "--mem-per-cpu=100M", "--ntasks=2", "env", "--null"]
    inside = dict(line.split("=", 1) for line in slurm_says(*command).split("\0") if line)
    defaults = {"SQUEUE_PARTITION": "short", "SQUEUE_STATES": "PD", "SQUEUE_NAMES": "other", "SBATCH_PARTITION": "long"}
    assert "SLURM_MEM_PER_CPU" in inside
    for name, value in (inside | defaults).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(slurm, "_SECONDS_FOR_FILES", 0)  # A job that is not listed would be submitted again at once.
    study.configure(slurm_partition="secret")
    job = study.jobs.wait(study.start_update(model="linear"))
    assert len(submitted(job)) == 1 and model(study, "linear").active and os.environ["SLURM_JOB_ID"]


def test_a_partition_that_is_not_there_is_named(twins):
    study, _ = twins
    study.configure(slurm_partition="long")
    with refused("slurm_refused", "invalid partition specified: long"):
        study.update()
