"""Cards, hosts, drives and systems that are not like this computer's. Each is mocked."""

import os
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.support.errors import refused
from tests.support.lab import model
from voxelkeep import Study
from voxelkeep.jobs import dispatch, node
from voxelkeep.learning import device
from voxelkeep.maintenance import doctor, probe
from voxelkeep.store import files
from voxelkeep.worker import work
from voxelkeep_app.cli.main import run


@pytest.fixture
def cards(monkeypatch):
    """Cards that torch lists. Each entry is the error that a kernel gives there, or None."""
    errors = []
    touched = []

    def run_a_kernel(where):
        touched.append(where.index)
        if errors[where.index]:
            raise RuntimeError(errors[where.index])

    monkeypatch.delenv("VOXELKEEP_DEVICE")
    monkeypatch.setattr(device, "_run_a_kernel", run_a_kernel)
    answers = {
        "device_count": lambda: len(errors),
        "set_device": lambda _: None,
        "mem_get_info": lambda _: (10**9, 10**9),
        "memory_reserved": lambda _: 0,
        "get_device_name": lambda _: "Tesla V100",
        "get_device_capability": lambda: (7, 0),
        "get_arch_list": lambda: ["sm_75", "sm_90", "compute_120"],
        "is_bf16_supported": lambda **_: False,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    return SimpleNamespace(errors=errors, touched=touched)


def test_a_card_without_kernels_leaves_the_update_to_the_cpu_and_the_doctor_has_the_cure(
    study, lab, cards, monkeypatch
):
    cards.errors.append("CUDA error: no kernel image is available for execution on the device\nMore.")
    lab.add(study, 1)
    job = study.jobs.wait(study.start_update(model="linear"))
    assert "no kernel image" in job.message and model(study, "linear").active.device.startswith("CPU")

    monkeypatch.setattr(doctor, "_output", lambda *command: (True, "Tesla V100, 570"))
    finding = doctor.explain_device(**probe.describe_device() | {"cuda_build": "13.0"})
    assert finding.is_problem and "Tesla V100" in finding.text and "no kernel image" in finding.text
    assert "GPU is too old" in finding.advice and "pip install" in finding.advice


def test_a_full_card_is_passed_over_and_counting_cards_opens_none(cards, monkeypatch):
    cards.errors += ["CUDA error: out of memory", None]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert dispatch.visible_gpus() == ["3", "5"] and not cards.touched
    assert device.choose_device().torch == torch.device("cuda", 1)


def test_a_slurm_job_that_was_given_no_gpu_touches_none(cards, monkeypatch):
    cards.errors.append(None)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert device.choose_device().is_cpu and not dispatch.visible_gpus() and not cards.touched


def test_a_node_that_cannot_use_its_gpu_does_not_just_say_done(study, lab, monkeypatch):
    class Here:
        outlives_worker = False

        def __init__(self, *_):
            pass

        def start(self, tasks):
            for task in tasks:
                node.serve(str(task.files.root), task.folder, was_given_a_gpu=True)

    monkeypatch.setattr(dispatch, "Slurm", Here)
    lab.add(study, 1)
    study.configure(cluster="slurm")
    job = study.jobs.wait(study.start_update(model="linear"))
    assert job.message.startswith("Done. Warning:") and "should have trained on a GPU, but used its CPU" in job.message


def test_a_job_survives_a_new_host_name(study, lab, no_worker, monkeypatch):
    job = study.start_add(lab.handover(1))
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop.another-network")
    work(Study(study.path)._store)
    assert study.jobs.get(job).state == "done"


def test_a_study_works_on_a_drive_whose_inodes_change(study, lab, tmp_path, no_worker):
    (tmp_path / "outside").mkdir()
    study.configure(inbox=tmp_path / "outside")
    job = study.start_add(lab.handover(1))
    copy = shutil.copytree(study.path, tmp_path / "copy")
    shutil.copytree(study.path.rename(tmp_path / "old inode"), study.path)

    remounted = Study(study.path)
    work(remounted._store)
    assert remounted.jobs.get(job).state == "done" and remounted.poll_inbox() == []
    with refused("inbox_of_other_copy"):
        Study(copy).poll_inbox()


def test_wildcards_that_no_shell_expanded_are_expanded(study, lab, tmp_path):
    (folder := tmp_path / "scans [new]").mkdir()
    for number in (1, 2):
        shutil.copy(lab.betas(number), folder / f"run-{number}_betas.npy")
        shutil.copy(lab.table(number), folder / f"run-{number}.csv")
    patterns = ["--betas", str(folder / "run-*.npy"), "--trials", str(folder / "run-?.csv")]
    assert run(["add", str(study.path), "--subject", "s1", "--session", "1", *patterns]) == 0
    assert study.session("s1", 1).trials == 2 * lab.trials


def test_on_windows_a_read_only_mark_on_the_folder_does_not_reach_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "IS_WINDOWS", True)
    (tmp_path / "cache").mkdir()
    tmp_path.chmod(0o555)
    files.StudyFiles(tmp_path).write_cache("cache/file", b"new")
    tmp_path.chmod(0o755)
    assert (tmp_path / "cache/file").stat().st_mode & 0o200


def test_on_windows_a_file_that_is_open_is_waited_for_and_else_named(learned, tmp_path, monkeypatch):
    refusals = [PermissionError()] * 2

    def replace(source, target):
        if refusals:
            raise refusals.pop()
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(files, "IS_WINDOWS", True)
    monkeypatch.setattr(files, "_WAITS_FOR_A_READER", (0, 0, 0))
    monkeypatch.setattr(Path, "replace", replace)
    learned.export("s1", 1, tmp_path / "out.npz")
    before = (tmp_path / "out.npz").read_bytes()
    refusals += [PermissionError()] * 9
    with refused("file_locked"):
        learned.export("s1", 2, tmp_path / "out.npz")
    assert (tmp_path / "out.npz").read_bytes() == before
