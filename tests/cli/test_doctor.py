import pytest

from voxelkeep import Study
from voxelkeep.maintenance import doctor
from voxelkeep.vision.weights import weights_key
from voxelkeep_app import system_libraries
from voxelkeep_app.cli.main import run


def test_each_problem_of_a_study_comes_with_its_fix(lab, tmp_path, capsys, monkeypatch):
    (tmp_path / "images").mkdir()
    study = Study.create(tmp_path / "study", tmp_path / "images", clip=lab.clip, cluster="slurm")
    (tmp_path / "images").rmdir()
    monkeypatch.setattr(doctor.shutil, "which", lambda name: None)
    monkeypatch.setitem(system_libraries.ALWAYS, "libabsent.so.0", "libabsent0")
    monkeypatch.setattr(doctor, "_LIBRARIES", ("torch", "an-absent-library"))
    assert run(["doctor", str(study.path)]) == 1
    said = capsys.readouterr().out
    assert "since VOXELKEEP_DEVICE is cpu" in said and f"The weights are in {lab.clip}" in said
    for problem, advice in (
        ("Versions", "Reinstall Voxelkeep"),
        ("Images", "Connect the drive that holds the images"),
        ("Slurm", "cluster to none"),
        ("Window", "install libabsent0"),
    ):
        assert advice in said.partition(f"{problem} (PROBLEM)")[2].splitlines()[1]


@pytest.mark.parametrize(
    ("driver", "build", "advice"),
    [
        ((False, ""), "13.0", "install its driver"),
        ((True, "A100, 470"), None, "CUDA build"),
        ((True, "A100, 470"), "13.0", "for CUDA 13.0"),
    ],
)
def test_why_a_gpu_is_not_used(driver, build, advice, monkeypatch):
    monkeypatch.setattr(doctor, "_output", lambda *command: driver)
    finding = doctor.explain_device("CPU (2 threads)", "", build, "", None, [])
    assert advice in finding.advice and finding.is_problem == driver[0]


def test_without_a_display_the_command_line_is_pointed_to(monkeypatch, capsys):
    monkeypatch.setattr(system_libraries.sys, "platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert run([]) == 1 and "voxelkeep --help" in capsys.readouterr().err


def test_saved_weights_count_as_the_model_that_they_are(tmp_path):
    assert run(["save-weights", str(tmp_path / "clip")]) == 0
    assert weights_key(tmp_path / "clip") == weights_key("ViT-B/32")
    (tmp_path / "clip/open_clip_model.safetensors").unlink()
