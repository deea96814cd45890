import os
import shutil

import numpy as np
import pypdf
import pytest
import safetensors.numpy
from pypdf.annotations import Text

from tests.support.errors import refused
from tests.support.foreign import write
from tests.support.lab import fingerprint
from voxelkeep import Study
from voxelkeep.errors import WouldOverwrite
from voxelkeep.maintenance import doctor
from voxelkeep.simulation import demo
from voxelkeep.store import outputs
from voxelkeep.store.layout import COMPARISON_FILES
from voxelkeep_app.cli.main import run

QUICK = {"protocol": "2,1", "methods": ["linear"], "seeds": 1}


@pytest.mark.parametrize("name", ["r.html", "r_tables/sessions.csv", "r_tables/trials.csv", "r_tables"])
def test_a_report_replaces_no_file_of_the_labs_and_then_writes_nothing(learned, tmp_path, name):
    write(tmp_path / "out" / name, b"number,state\r\n1,fine\r\n")
    before = fingerprint(tmp_path / "out")
    with refused("folder_not_writable" if name == "r_tables" else "would_overwrite", name):
        learned.report("s1", 1, tmp_path / "out/r.html")
    assert fingerprint(tmp_path / "out") == before


@pytest.mark.parametrize("suffix", ["html", "pdf"])
def test_a_report_replaces_an_earlier_one_and_leaves_what_lies_beside_it(learned, tmp_path, suffix):
    out = tmp_path / f"out/r.{suffix}"
    learned.report("s1", 1, out)
    write(tmp_path / "out/r_tables/mine.csv")
    before = fingerprint(out.parent)
    learned.report("s1", 2, out)
    after = fingerprint(out.parent)
    assert [name for name in before if before[name] == after[name]] == ["r_tables/mine.csv"]
    assert after.keys() == before.keys()


def test_a_report_or_table_that_the_lab_has_worked_on_is_theirs(learned, tmp_path):
    learned.report("s1", 1, tmp_path / "a.pdf")
    annotated = pypdf.PdfWriter(clone_from=tmp_path / "a.pdf")
    annotated.add_annotation(0, Text(rect=(0, 0, 9, 9), text="Book more sessions"))
    annotated.write(tmp_path / "a.pdf")
    with refused("would_overwrite", r"a\.pdf already exists"):
        learned.report("s1", 1, tmp_path / "a.pdf")
    table = tmp_path / "a_tables/runs.csv"
    written = table.read_bytes()
    table.write_bytes(written.replace(b"\r\n1,", b"\r\n9,"))
    with refused("would_overwrite", r"runs\.csv already exists", kind=WouldOverwrite):
        learned.report("s1", 1, tmp_path / "a.html")
    assert (
        run(
            [
                "report",
                str(learned.path),
                "--subject",
                "s1",
                "--session",
                "1",
                "--out",
                str(tmp_path / "a.html"),
                "--overwrite",
            ]
        )
        == 0
    )
    assert table.read_bytes() == written


def test_a_report_on_another_subject_keeps_the_tables_of_the_first(learned, lab, tmp_path):
    lab.add(learned, 5, subject="s2")
    learned.report("s1", None, tmp_path / "out/r.html")
    before = fingerprint(tmp_path / "out")
    with pytest.raises(WouldOverwrite):
        learned.report("s2", None, tmp_path / "out/r.pdf")
    assert fingerprint(tmp_path / "out") == before


def test_charts_and_maps_replace_only_what_is_unchanged(learned, tmp_path):
    found = learned.inspect("s1")
    measured = learned.maps.measure("s1")
    for name, save in {
        "chart.csv": lambda out, **how: learned.export_chart(found.similarity, out, **how),
        "voxels.npy": lambda out, **how: learned.export_voxel_map(found, out, **how),
        "ceiling.npy": lambda out, **how: learned.maps.export(measured, out, **how),
    }.items():
        save(out := tmp_path / name)
        save(out)
        written = out.read_bytes()
        edited = write(out).read_bytes()
        with pytest.raises(WouldOverwrite):
            save(out)
        assert out.read_bytes() == edited
        save(out, overwrite=True)
        assert out.read_bytes() == written


def test_no_output_replaces_an_input_whatever_the_user_says(learned, lab, tmp_path):
    found = learned.inspect("s1")
    (link := tmp_path / "link.npy").symlink_to(lab.betas(1))
    before = fingerprint(lab.root)
    waiting = write(learned.path / "inbox/sub-s1/ses-5/betas.npy")
    for betas in (lab.betas(1), link, waiting):
        with refused("output_is_input"):
            learned.export_voxel_map(found, betas, overwrite=True)
    for out in (lab.table(1), lab.images / lab.names[0]):
        with refused("output_is_input"):
            learned.export_chart(found.similarity, out, overwrite=True)
    assert fingerprint(lab.root) == before


def test_what_another_study_wrote_is_not_ours(learned, tmp_path):
    other = Study(shutil.copytree(learned.path, tmp_path / "other"))
    other.export_weights("s1", tmp_path / "model.safetensors", "mlp")
    with pytest.raises(WouldOverwrite):
        learned.export_weights("s1", tmp_path / "model.safetensors", "linear")


def test_a_comparison_is_refused_before_it_runs_and_replaces_only_its_own_files(learned, tmp_path):
    results = write(tmp_path / "out/results.csv", b"method,seed,step,direction,top1,two_way\r\n")
    with refused("would_overwrite", r"results\.csv already exists"):
        learned.compare("s1", results.parent, **QUICK)
    assert learned.comparisons("s1") == []
    results.rename(results.with_name("mine.csv"))
    learned.compare("s1", results.parent, **QUICK)
    learned.compare("s1", results.parent, **QUICK | {"protocol": "1,1"})
    assert fingerprint(results.parent).keys() == {*COMPARISON_FILES, "mine.csv"}
    assert len(results.read_text().splitlines()) == 1 + 4 * 2


def test_an_export_never_replaces_the_labs_betas(learned, lab, tmp_path):
    np.savez(tmp_path / "betas.npz", betas=lab.sessions[1].betas)
    with refused("would_overwrite"):
        learned.export("s1", 1, tmp_path / "betas.npz")
    (tmp_path / "reserved.npz").touch()
    for number in (1, 2):
        learned.export("s1", number, tmp_path / "reserved.npz")
        learned.jobs.wait(learned.start_export_embeddings("s1", tmp_path / "embeddings.npz", version=number))
    assert np.array_equal(np.load(tmp_path / "reserved.npz")["betas"], lab.sessions[2].betas)


def test_a_search_and_weights_replace_only_earlier_ones(learned, tmp_path):
    learned.create_model("s1", "paper", "published-dft", {"epochs": 1, "patches": 4, "width": 8})
    learned.update(model="paper", together=True)
    for name in ("paper", "linear", "mlp", "paper"):
        learned.search("s1", tmp_path / "found.csv", model=name)
        learned.export_weights("s1", tmp_path / "model.safetensors", name)
    safetensors.numpy.save_file({"layer.weight": np.eye(2)}, tmp_path / "model.safetensors")
    with refused("would_overwrite"):
        learned.export_weights("s1", tmp_path / "model.safetensors")
    with refused("would_overwrite"):
        learned.search("s1", write(tmp_path / "trials.csv"))


def test_saved_clip_weights_replace_no_others(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "fetch", lambda name, file: lab.clip / file)
    for _ in range(2):
        Study.save_weights(tmp_path / "weights")
    write(tmp_path / "weights/open_clip_model.safetensors")
    before = fingerprint(tmp_path / "weights")
    with refused("would_overwrite"):
        Study.save_weights(tmp_path / "weights")
    assert fingerprint(tmp_path / "weights") == before


def test_the_demo_writes_its_files_again_but_over_nobody_elses(tmp_path, monkeypatch):
    for name, value in {"_TRIALS": 12, "_SECOND": demo._SECOND._replace(images=12), "_TEST_IMAGES": 3}.items():
        monkeypatch.setattr(demo, name, value)
    for step, folder, name in (
        (demo.write_stimuli, tmp_path / "demo", "simulated_images/test_images.txt"),
        (demo.write_scans, tmp_path / "scans", "mask.nii.gz"),
    ):
        assert step(folder) == step(folder)
        write(folder / name)
        before = fingerprint(folder)
        with refused("would_overwrite"):
            step(folder)
        assert fingerprint(folder) == before


def test_a_draft_is_cleared_only_once_nobody_works_on_it(tmp_path, monkeypatch):
    ours = outputs.new_draft_path(tmp_path)
    dead = ours.with_name(ours.name.replace(f"-{os.getpid()}-", "-4194305-"))
    with monkeypatch.context() as patch:
        patch.setattr(outputs.socket, "gethostname", lambda: "elsewhere")
        recent = outputs.new_draft_path(tmp_path)
        stale = outputs.new_draft_path(tmp_path)
    similar = tmp_path / "voxelkeep-unfinished-thesis"
    for folder in (ours, dead, recent, stale, similar):
        write(folder / "file")
    for path in (stale, stale / "file", similar, similar / "file"):
        os.utime(path, (0, 0))
    outputs.clear_abandoned_drafts(tmp_path)
    assert set(tmp_path.iterdir()) == {ours, recent, similar}


def test_the_hidden_copies_of_the_first_release_go_with_the_next_backup(learned, tmp_path):
    folder = tmp_path / "backups"
    learned.backup(folder / "first.zip")
    write(folder / f".{'a' * 32}.partial", (folder / "first.zip").read_bytes()[:5000])
    shutil.copytree(learned.path, folder / f".{'b' * 32}.partial")
    (folder / f".{'d' * 32}.partial").touch()
    download = write(folder / f".{'c' * 32}.partial")
    learned.backup(folder / "second.zip")
    assert {path.name for path in folder.iterdir()} == {"first.zip", "second.zip", download.name}


def test_an_export_never_takes_the_place_of_a_versions_own_weights(learned):
    stored = next(learned.path.glob("subjects/1/models/1/v1/weights.*"))
    with refused("output_is_input"):
        learned.export_weights("s1", stored)
    assert learned.verify() == []
