import json

import numpy as np
import pytest
import scipy.io
from PIL import Image

from tests.benchmarks.real import vertex_rows
from tests.support.lab import codes, model, states
from tests.support.nothing import add
from voxelkeep import Study
from voxelkeep_app.cli.main import run


def test_nsd_sessions_go_in_one_at_a_time_from_the_command_line(data, tmp_path, capsys):
    nsd = data / "nsd"
    study = tmp_path / "study"

    def voxelkeep(*arguments, code=0):
        capsys.readouterr()
        assert run([str(argument) for argument in arguments]) == code
        return capsys.readouterr().out

    def add(subject, number, betas, table):
        files = "--betas", betas, "--trials", nsd / subject / table, "--skip-missing-images"
        return voxelkeep("add", study, "--subject", subject, "--session", number, *files)

    voxelkeep("init", study, "--images", nsd / "images", "--test-images", nsd / "test_images.txt")
    for number in range(1, 6):
        add("subj03", number, nsd / f"subj03/betas_session{number:02d}.npy", "responses.tsv")
        voxelkeep("update", study)
    np.save(tmp_path / "shifted.npy", np.roll(np.load(nsd / "subj03/betas_session06.npy"), 1, axis=0))
    assert "shifted_trials" in add("subj03", 6, tmp_path / "shifted.npy", "responses.tsv")
    add("subj01", 1, nsd / "subj01/betas_session01.npy", "trials.tsv")
    voxelkeep("update", study, code=3)

    subj01, subj03 = json.loads(voxelkeep("status", study, "--json"))["subjects"]
    first, second = subj03["sessions"][:2]
    assert (first["trials"], first["used_trials"], first["voxels"], second["used_trials"]) == (750, 62, 25, 80)
    assert (first["weight_source"], round(first["weight"], 4)) == ("response_accuracy", 1.0876)
    assert [session["state"] for session in subj03["sessions"]] == ["learned"] * 5 + ["held"]
    assert (subj01["sessions"][0]["weight_source"], subj01["sessions"][0]["state"]) == ("voxel_activation", "learned")
    for found in subj03["models"]:
        score = found["versions"][-1]["brain_to_image"]
        assert score["pool"] == 200 and score["two_way"] > 0.8

    trial = next(entry for entry in Study(study).trials("subj03") if entry.role == "test")
    where = "--subject", "subj03", "--session", trial.session
    retrieval = json.loads(voxelkeep("retrieve", study, *where, "--trial", trial.trial, "--json"))
    assert (retrieval["shown"], retrieval["rank"], retrieval["pool"]) == (trial.image, trial.rank, 200)
    voxelkeep("report", study, *where, "--out", tmp_path / "report.html")
    assert "91.6%" in (tmp_path / "report.html").read_text()

    # Five sessions have too few test trials of each class to tell a score from chance.
    for number in range(7, 15):
        add("subj03", number, nsd / f"subj03/betas_session{number:02d}.npy", "responses.tsv")
    voxelkeep("update", study, "--subject", "subj03", "--model", "linear", "--together", code=3)
    classes = "--model", "linear", "--true-classes", nsd / "categories.csv"
    figures = json.loads(voxelkeep("search", study, "--subject", "subj03", *classes, "--json"))["figures"]
    balanced = next(figure for figure in figures if figure["name"] == "Class, balanced top-1")
    assert balanced["estimate"]["value"] > 2 * balanced["chance"]


@pytest.mark.parametrize("encoder", ["mlp", "dft"])
def test_real_voxels_of_handwritten_digits_are_retrieved(data, tmp_path, encoder):
    digits = scipy.io.loadmat(data / "digits/digit69_28x28.mat")
    pictures, betas = (np.vstack([digits[f"{kind}Trn"], digits[f"{kind}Test"]]) for kind in ("stim", "fmri"))
    (images := tmp_path / "images").mkdir()
    for index, pixels in enumerate(pictures):
        Image.fromarray(pixels.reshape(28, 28).T.astype(np.uint8)).save(images / f"{index}.png")
    (tmp_path / "test.txt").write_text("\n".join(map(str, range(0, 100, 5))))
    (tmp_path / "trials.csv").write_text("\n".join(["image", *map(str, range(100))]))
    scipy.io.savemat(tmp_path / "betas.mat", {"fmri": betas})
    study = Study.create(tmp_path / "study", images, tmp_path / "test.txt", encoder=encoder)
    assert codes(study.add_session("s1", 1, tmp_path / "betas.mat", tmp_path / "trials.csv")) == []
    study.update()
    assert states(study) == ["learned"]
    for name in ("linear", encoder):
        score = model(study, name).active.brain_to_image
        print(name, score)
        assert score.pool == 20 and score.top1 >= 0.25 and score.two_way > 0.8


@pytest.fixture
def nsd_study(data, tmp_path):
    return Study.create(tmp_path / "study", data / "nsd/images", data / "nsd/test_images.txt")


def test_a_first_session_of_real_vertices_is_judged_by_itself(data, nsd_study):
    rows = vertex_rows(data / "nsd", "subj03")[:600]
    noise = np.random.default_rng(0).normal(size=rows.betas.shape) * rows.betas.std(0) + rows.betas.mean(0)
    in_run_2 = (np.arange(600) // 150 == 1)[:, None]
    cases = [(np.roll(rows.betas, shift, 0), "shifted_trials") for shift in (1, -2, 3, -4, 5)]
    cases += [(noise, "no_signal"), (np.where(in_run_2, noise, rows.betas), "run_at_chance")]
    cases += [(np.where(in_run_2, 12 * noise, rows.betas), "ruined_run")]
    for betas, code in cases:
        add(nsd_study, 1, betas, rows.images, runs=4, replace=True)
        session = nsd_study.check("s1", 1)
        assert session.state == "held" and code in codes(session), code

    add(nsd_study, 1, rows.betas, rows.images, runs=4, replace=True)
    nsd_study.update(model="linear")
    session = nsd_study.session("s1", 1)
    assert (session.state, session.signal, session.flags) == ("learned", "present", [])


def test_real_sessions_whose_tables_are_all_shifted_are_never_green(data, nsd_study, tmp_path):
    folder = data / "nsd/subj05"
    for number in (1, 2, 3, 4):
        np.save(tmp_path / "b.npy", np.roll(np.load(folder / f"betas_session{number:02d}.npy"), 1, 0))
        added = nsd_study.add_session("05", number, tmp_path / "b.npy", folder / "trials.tsv", skip_missing_images=True)
        assert not added.is_good
    assert nsd_study.update() == []
    subject = nsd_study.status().subject("05")
    assert subject.signal == "unknown" and "mismatched" in subject.signal_reason
    assert [(session.signal, codes(session)) for session in subject.sessions] == [("absent", ["shifted_trials"])] * 4
