import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pypdf import PdfReader

from tests.support.lab import states
from voxelkeep import Study
from voxelkeep.simulation import demo
from voxelkeep_app.cli.main import app, run


@pytest.fixture
def voxelkeep(capsys):
    def voxelkeep(*arguments, code=0):
        capsys.readouterr()
        assert run([str(argument) for argument in arguments]) == code
        return capsys.readouterr()

    return voxelkeep


def test_no_command_is_listed_twice():
    names = [command.name for command in app.registered_commands]
    assert sorted(names) == sorted(set(names))


def test_the_version_is_that_of_the_changelogs_first_entry(voxelkeep):
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    latest = re.search(r"^## (.*)", changelog, re.MULTILINE)[1]
    assert voxelkeep("--version").out == f"voxelkeep {latest}\n"


@pytest.mark.usefixtures("full_lab")
def test_the_routine(voxelkeep, lab, tmp_path):
    study = tmp_path / "study"
    where = ("--subject", "s1", "--session", 1)
    voxelkeep(
        "init", study, "--images", lab.images, "--test-images", lab.test_list, "--clip", lab.clip, "--encoder", "dft"
    )
    for part, betas in zip("ab", np.split(lab.sessions[1].betas, [100]), strict=True):
        np.save(tmp_path / f"{part}.npy", betas)
    voxelkeep("add", study, *where, "--betas", tmp_path / "a.npy", tmp_path / "b.npy", "--trials", lab.table(1))
    assert "dft v1 was trained on session 1 (CPU" in voxelkeep("update", study).out

    (subject,) = json.loads(voxelkeep("status", study, "--json").out)["subjects"]
    session = {"number": 1, "trials": 360, "used_trials": 360, "voxels": 120, "state": "learned", "flags": []}
    assert subject["id"] == "s1" and session.items() <= subject["sessions"][0].items()
    assert [(model["name"], model["active_version"]) for model in subject["models"]] == [("linear", 1), ("dft", 1)]
    (version,) = subject["models"][1]["versions"]
    assert (version["parent"], version["sessions"], version["test_trials"]) == (None, [1], lab.is_test(1).sum())
    assert all(
        0 < version[way][key] <= 1 for way in ("brain_to_image", "image_to_brain") for key in ("top5", "two_way")
    )
    assert "chance 1.7%" in voxelkeep("status", study).out

    found = json.loads(voxelkeep("retrieve", study, *where, "--trial", 3, "-k", 2, "--model", "dft", "--json").out)
    assert found["shown"] == lab.names[lab.sessions[1].images[2]] and len(found["top"]) == 2
    voxelkeep("export", study, *where, "--out", tmp_path / "out.npz")
    assert np.array_equal(np.load(tmp_path / "out.npz")["betas"], lab.sessions[1].betas)


def test_a_held_session_makes_update_exit_3_after_learning_the_rest(voxelkeep, learned, lab, tmp_path):
    np.save(tmp_path / "b.npy", np.roll(lab.sessions[5].betas, 1, 0))
    where = "--subject", "s1", "--session", 5
    assert (
        "State: held"
        in voxelkeep("add", learned.path, *where, "--betas", tmp_path / "b.npy", "--trials", lab.table(5)).out
    )
    lab.add(learned, 6)
    assert "shifted_trials" in voxelkeep("update", learned.path, code=3).err
    voxelkeep("exclude", learned.path, *where, "--reason", "wrong table")
    voxelkeep("update", learned.path)
    assert states(learned)[4:] == ["excluded", "learned"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("status {tmp}", "is not a study"),
        ("init {tmp}/new --images {tmp}/nowhere", "not at"),
        ("init {tmp}/new --images {tmp} --encoder cnn", "'mlp' or 'dft'"),
        ("update {study} --subject nobody", "no subject 'nobody'"),
        ("update {study} --model cnn", "no model 'cnn'"),
        ("add {study} --subject s1 --session 0 --betas b.npy --trials t.csv", "greater than or equal to 1"),
        ("add {study} --subject s1 --session 9 --betas b.npy --trials t.csv", "There is no file"),
        ("report {study} --subject s1 --session 1 --out {tmp}/r.docx", ".html or .pdf"),
        ("activate {study} --subject s1 --model mlp --version 9", "no version 9"),
        ("settings {study} encoder", "NAME=VALUE"),
        ("demo {study} --no-window", "a real study"),
        ("retrieve {study} --subject s1", "Missing option"),
    ],
)
def test_refused_input_exits_2_with_a_message(voxelkeep, learned, tmp_path, command, message):
    printed = voxelkeep(*command.format(tmp=tmp_path, study=learned.path).split(), code=2)
    assert message in printed.err and "Traceback" not in printed.err and not printed.out


def test_watch_once_takes_what_is_in_the_inbox(voxelkeep, study, lab):
    (place := study.path / "inbox/sub-s1/ses-1").mkdir(parents=True)
    for path in (lab.betas(1), lab.table(1)):
        shutil.copy(path, place)
    voxelkeep("settings", study.path, "inbox_updates=true")
    assert "linear v1 was trained on session 1" in voxelkeep("watch", study.path, "--once").out
    assert voxelkeep("watch", study.path, "--once").out == ""


@pytest.mark.usefixtures("full_fits")
def test_the_demo_has_all_that_it_promises_and_its_next_session_is_one_command(voxelkeep, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SECOND", demo._SECOND._replace(images=demo._FIRST.images, sessions=2))
    voxelkeep("demo", tmp_path / "demo", "--no-window")
    voxelkeep("demo", tmp_path / "demo", "--no-window")
    study = Study(tmp_path / "demo")
    study.jobs.drain(lambda job: None)
    assert (states(study, "simulated"), states(study, "simulated2")) == (["learned"] * 4, ["learned", "held"])
    assert study.session("simulated2", 2).can_be_fixed

    protected, fine_tuned = study.comparison(study.comparisons("simulated")[0].id).arms
    assert fine_tuned.backward_transfer.high < 0 < protected.backward_transfer.value
    found = study.maps.measure("simulated").maps["field-x"].values
    is_mapped = np.isfinite(found)
    assert is_mapped.mean() > 0.1 and np.corrcoef(found[is_mapped], demo._brain()[1][is_mapped, 0])[0, 1] > 0.8

    assert "ses-5" in voxelkeep("next", study.path, "--subject", "simulated").out
    assert states(study, "simulated") == ["learned"] * 5 and "Simulated" in voxelkeep("status", study.path).out
    assert "Simulated" in PdfReader(study.path / "reports/simulated_session-05.pdf").pages[0].extract_text()
    assert "No files named like" in voxelkeep("next", study.path, "--subject", "simulated", code=2).err


def test_next_exits_3_if_the_session_is_held(voxelkeep, study, lab, tmp_path):
    for number, shift in ((1, 0), (2, 1)):
        np.save(tmp_path / f"betas{number}.npy", np.roll(lab.sessions[number].betas, shift, 0))
    study.add_session("s1", 1, tmp_path / "betas1.npy", lab.table(1))
    assert "shifted_trials" in voxelkeep("next", study.path, "--subject", "s1", code=3).out
    assert states(study) == ["learned", "held"]


def test_a_retrieval_and_a_contact_sheet_become_figures(voxelkeep, learned, tmp_path):
    miss = next(each for each in learned.trials("s1") if (each.rank or 0) > 1)
    trial = ("--subject", "s1", "--session", miss.session, "--trial", miss.trial)
    printed = voxelkeep("retrieve", learned.path, *trial, "--out", tmp_path / "r.pdf", "--width", 127).out
    assert f"ranked {miss.rank} of" in printed and "Other presentations:" in printed
    (page,) = PdfReader(tmp_path / "r.pdf").pages
    assert page.mediabox.width == pytest.approx(360) and f"ranked {miss.rank} of" in page.extract_text()
    voxelkeep("contact-sheet", learned.path, "--subject", "s1", "--count", 5, "--out", tmp_path / "s.svg")
    assert (tmp_path / "s.svg").read_text().count("<image") == 5 * 4
    assert ".pdf or .svg or .png" in voxelkeep("retrieve", learned.path, *trial, "--out", "r.jpg", code=2).err


def test_without_a_display_it_points_to_the_command_line():
    result = subprocess.run(
        [sys.executable, "-c", "from voxelkeep_app.cli.main import main; main()"], env={}, capture_output=True
    )
    assert result.returncode == 1 and b"voxelkeep --help" in result.stderr
