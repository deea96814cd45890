import csv
import inspect
import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support import blobs
from tests.support.errors import refused
from tests.support.lab import fingerprint
from voxelkeep import Study
from voxelkeep.maps import measuring
from voxelkeep.maps.client import Maps
from voxelkeep.maps.wording import session_ceiling_in_words, subject_ceiling_in_words
from voxelkeep.metrics import noise_ceiling
from voxelkeep.store.database import Store
from voxelkeep.store.layout import is_own
from voxelkeep.store.lookup import get_subject
from voxelkeep_app.cli.main import run


def cached(study):
    return [path.relative_to(study.path).as_posix() for path in study.path.glob("cache/*/maps-*")]


def test_a_model_is_held_against_the_ceiling_of_the_sessions_that_it_learned(lab, learned):
    found = learned.maps.measure("s1", "linear")
    figures = found.figures
    assert (figures.model, figures.version, figures.pooled_sessions) == ("linear", 4, [1, 2, 3, 4])
    assert figures.test_trials == sum(lab.is_test(number).sum() for number in (1, 2, 3, 4))
    assert 0 < figures.explained.low < figures.explained.value < figures.ceiling.value
    assert figures.share.value == pytest.approx(figures.explained.value / figures.ceiling.value)
    assert found.maps["contribution"].values.mean() == pytest.approx(1)
    assert np.corrcoef(found.maps["contribution"].values, found.maps["ceiling"].values)[0, 1] > 0.5

    lab.add(learned, 5)
    later = learned.maps.ceiling("s1", "linear")
    assert (later.ceiling, later.share) == (figures.ceiling, figures.share)
    assert later.sessions[4].ceiling and later.sessions[4].explained is None
    assert learned.maps.ceiling("s1", "linear", 2).pooled_sessions == [1, 2]


def test_a_model_explains_nothing_of_test_trials_that_hold_only_noise(lab, study):
    random = np.random.default_rng(0)
    for number in (1, 2):
        betas = lab.sessions[number].betas.copy()
        is_test = lab.is_test(number)
        betas[is_test] = betas[random.choice(np.flatnonzero(~is_test), is_test.sum())] * 1.001  # No exact copies.
        lab.add(study, number, betas=betas)
    study.update(model="linear")
    found = study.maps.measure("s1")
    assert found.figures.explained.value < 0 < found.figures.ceiling.low
    with refused("empty_map", "beats chance"):
        found.named("contribution")


def test_trials_without_an_image_file_are_repeats_by_their_names(lab, study, tmp_path):
    betas, table = blobs.trials(lab, tmp_path, np.ones(40))
    np.save(tmp_path / "betas.npy", betas)
    text = table.read_text()
    for name in lab.names[10:]:
        text = text.replace(name, f"lost-{name}")
    table.write_text(text)
    study.add_session("s1", 1, tmp_path / "betas.npy", table, skip_missing_images=True)
    figures = study.maps.ceiling("s1")
    assert (figures.repeated_images, figures.model, figures.share) == (100, None, None)
    assert figures.ceiling.low < 0.8 < figures.ceiling.high
    assert figures.sessions[0].ceiling.value == pytest.approx(figures.ceiling.value)
    assert figures.averaged_ceiling == pytest.approx(4 / (4 + 1 / 3), abs=0.01)


def test_excluded_trials_do_not_count_and_too_few_repeats_say_so(lab, study, capsys):
    blobs.add_surface(lab, study)
    assert study.maps.ceiling("s1").ceiling
    study.exclude("s1", 1, trials=range(106, 301))
    assert run(["ceiling", str(study.path), "--subject", "s1"]) == 0
    assert "5 images repeated across runs, but at least 20 are needed" in capsys.readouterr().out
    assert run(["maps", str(study.path), "--subject", "s1", "--out", str(study.path.parent / "map.png")]) == 2
    assert "It needs 20 images" in capsys.readouterr().err

    study.exclude("s1", 1)
    with refused("no_usable_session"):
        study.maps.ceiling("s1")


def test_the_ceiling_of_arrays_is_that_of_a_study_with_the_same_data(lab, study):
    lab.add(study, 1, 2)
    sessions = [lab.sessions[1], lab.sessions[2]]
    found = noise_ceiling(
        np.vstack([session.betas for session in sessions]),
        np.concatenate([session.images for session in sessions]),
        runs=np.concatenate([session.runs for session in sessions]),
        sessions=np.repeat([1, 2], len(sessions[0].images)),
    )
    measured = study.maps.measure("s1")
    assert found.repeated_images == measured.figures.repeated_images
    assert found.overall.value == pytest.approx(measured.figures.ceiling.value, abs=1e-5)
    for name, values in {"ceiling": found.ceiling, "ncsnr": found.ncsnr, "averaged": found.averaged_ceiling}.items():
        assert values == pytest.approx(measured.maps[name].values, abs=1e-4)


def test_reading_the_voxels_in_blocks_changes_nothing(lab, study, monkeypatch):
    lab.add(study, 1, 2)
    with study._store.read() as db:
        sessions = measuring.read_session_images(db, [1, 2])
    whole = measuring.measure_repeats(study._store.files, sessions, [1, 2], lab.voxels)
    monkeypatch.setattr(measuring, "_MAX_HELD_BETAS", 20_000)
    in_blocks = measuring.measure_repeats(study._store.files, sessions, [1, 2], lab.voxels)
    assert in_blocks.noise == pytest.approx(whole.noise)
    assert in_blocks.session_noise == pytest.approx(whole.session_noise)


def test_the_cache_stays_small_is_made_again_and_goes_with_the_subject(lab, study):
    for number in range(1, 7):
        lab.add(study, number)
        figures = study.maps.ceiling("s1")
    assert len(cached(study)) == 4
    assert all(is_own(study.path, name) for name in cached(study))

    for name in cached(study):
        (study.path / name).write_bytes((study.path / name).read_bytes()[:500])
    assert study.maps.ceiling("s1") == figures
    study.remove_subject("s1")
    assert cached(study) == []


def test_a_report_and_a_reader_get_the_ceiling_without_writing(learned, monkeypatch):
    def in_words():
        with learned._store.read() as db:
            subject = get_subject(db, "s1")
            files = learned._store.files
            return subject_ceiling_in_words(db, files, subject), session_ceiling_in_words(
                db, files, subject.sessions[1]
            )

    before = fingerprint(learned.path)
    of_subject, of_session = in_words()
    with monkeypatch.context() as patch:
        patch.setattr(Store, "is_read_only", True)
        read_only = learned.maps.ceiling("s1")
    assert fingerprint(learned.path) == before

    figures = learned.maps.ceiling("s1")
    assert read_only.ceiling == figures.ceiling
    assert f"{figures.ceiling.value:.1%}" in of_subject and "of the ceiling" not in of_subject
    assert f"{figures.sessions[1].ceiling.value:.1%}" in of_session
    assert f"{figures.share.value:.1%}" in in_words()[0]


def test_the_command_line_gives_the_figures_and_writes_the_maps(lab, study, tmp_path, capsys):
    def voxelkeep(command, *arguments):
        code = run([command, str(study.path), "--subject", "s1", *map(str, arguments)])
        said = capsys.readouterr()
        return said.err if code else said.out

    blobs.add_surface(lab, study)
    np.save(tmp_path / "atlas.npy", 2 - blobs.SURFACE_BLOB)
    outputs = ("--out", tmp_path / "map.png", "--out", tmp_path / "map.gii", "--out", tmp_path / "tables.csv")
    assert voxelkeep("maps", "--atlas", tmp_path / "atlas.npy", "--map", "ncsnr", *outputs).count("Wrote") == 4
    regions = json.loads(voxelkeep("ceiling", "--json"))["regions"]
    assert [(region["name"], region["voxels"]) for region in regions] == [("Label 1", 15), ("Label 2", 125)]
    rows = list(csv.DictReader((tmp_path / "tables.csv").read_text().splitlines()))
    assert [row["level"] for row in rows] == ["subject", "region", "region", "session"]
    assert float(rows[1]["ceiling"]) == regions[0]["ceiling"]["value"]

    voxelkeep("maps", "--forget")
    assert "Left hemisphere" in voxelkeep("ceiling")
    assert "There is no map 'nice'" in voxelkeep("maps", "--map", "nice", "--out", tmp_path / "map.png")
    assert "Name a file to write (--out)" in voxelkeep("maps")


def test_the_figures_load_neither_torch_nor_nilearn(learned):
    learned.maps.measure("s1")
    code = (
        "import sys, voxelkeep, voxelkeep_app.gui.panels.brain; assert 'nibabel' not in sys.modules;"
        f"voxelkeep.Study({str(learned.path)!r}).maps.ceiling('s1');"
        "print(sorted({'torch', 'nilearn', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("name", [name for name in vars(Maps) if not name.startswith("_")])
def test_a_public_member_documents_its_arguments(name):
    member = getattr(Maps, name)
    arguments = set(inspect.signature(member).parameters) - {"self"}
    assert {argument for argument in arguments if f"`{argument}`" not in member.__doc__} == set()


def test_real_sessions_have_a_ceiling_though_most_of_their_images_are_missing(data, lab, tmp_path):
    nsd = data / "nsd"
    study = Study.create(tmp_path / "study", nsd / "images", nsd / "test_images.txt", clip=lab.clip)
    for number in (1, 2):
        betas = nsd / f"subj01/betas_session{number:02d}.npy"
        study.add_session("subj01", number, betas, nsd / "subj01/trials.tsv", skip_missing_images=True)
    figures = study.maps.ceiling("subj01")
    assert figures.repeated_images > 200
    assert 0.1 < figures.ceiling.low < figures.ceiling.high < 0.4


def test_a_network_without_a_guide_explains_voxels_but_has_no_contributions(lab, study):
    lab.add(study, 1, 2)
    study.create_model("s1", "plain", "published", {"width": 16, "epochs": 1})
    study.update(model="plain", together=True)
    found = study.maps.measure("s1", "plain")
    assert found.figures.explained.low > 0
    assert found.maps["contribution"].is_empty


def test_without_test_trials_it_says_what_would_settle_the_share(lab, tmp_path, capsys):
    study = lab.study(tmp_path / "study")
    lab.add(study, 1)
    study.exclude("s1", 1, trials=(np.flatnonzero(lab.is_test(1)) + 1).tolist())
    study.update(model="linear")
    assert run(["ceiling", str(study.path), "--subject", "s1"]) == 0
    assert "cannot be estimated from 0 test images. At least 20 are needed" in capsys.readouterr().out


def test_a_held_session_has_a_ceiling_of_its_own_but_no_part_in_the_subjects(lab, study):
    blobs.add_surface(lab, study)
    with study._store.write() as db:
        get_subject(db, "s1").sessions[0].state = "held"
    figures = study.maps.ceiling("s1")
    assert (figures.pooled_sessions, figures.ceiling) == ([], None)
    assert figures.sessions[0].ceiling.low > 0
