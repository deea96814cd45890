import json

import nibabel
import numpy as np
import pytest
import safetensors.numpy

from tests.support.errors import refused
from tests.support.formats import AFFINE, nifti
from tests.support.lab import model
from voxelkeep_app.cli.main import run


def first(entries, role):
    return next(entry for entry in entries if entry.role == role)


def test_retrievals_agree_with_the_versions_score(learned, lab):
    entries = [entry for entry in learned.trials("s1", "mlp") if entry.role == "test"]
    assert np.mean([entry.rank == 1 for entry in entries]) == pytest.approx(
        model(learned, "mlp").active.brain_to_image.top1
    )
    for entry in entries[:5]:
        kept, whole = (learned.retrieve("s1", entry.session, entry.trial, k, "mlp") for k in (5, 60))
        assert kept.shown == lab.names[lab.sessions[entry.session].images[entry.trial - 1]]
        assert (kept.rank, kept.pool, kept.role) == (entry.rank, 60, "test")
        assert [match.image for match in whole.top[:5]] == [match.image for match in kept.top]
        assert whole.top[kept.rank - 1].is_shown
        assert {match.image for match in whole.top} == set(lab.test_names)


@pytest.mark.parametrize("name", ["linear", "mlp"])
def test_probabilities_and_evidence_agree_with_the_scores(learned, name):
    entry = first(learned.trials("s1", name), "test")
    kept, whole = (learned.retrieve("s1", entry.session, entry.trial, k, name) for k in (5, 60))
    probabilities = [match.probability for match in whole.top]
    assert sum(probabilities) == pytest.approx(1, abs=1e-4) and probabilities == sorted(probabilities, reverse=True)
    assert [match.probability for match in kept.top] == pytest.approx(probabilities[:5], abs=1e-3)
    assert kept.probability == pytest.approx(probabilities[kept.rank - 1], abs=1e-3)

    rests = [match.score - np.sum(match.evidence) for match in kept.top]
    assert rests == pytest.approx([rests[0]] * 5, abs=0.05)
    assert np.allclose(kept.evidence, whole.evidence, atol=0.01) and whole.top[5].evidence is None


def test_the_command_gives_each_candidates_probability(learned, capsys):
    entry = first(learned.trials("s1"), "test")
    command = ["retrieve", str(learned.path), "--subject=s1", f"--session={entry.session}", f"--trial={entry.trial}"]
    assert run([*command, "--json"]) == 0
    top = json.loads(capsys.readouterr().out)["top"]
    assert 0 < sum(match["probability"] for match in top) < 1.0001
    assert run(command) == 0 and capsys.readouterr().out.count("(probability ") == 5


def test_trained_and_unlearned_trials_are_marked(learned, lab):
    lab.add(learned, 5)
    learned.create_model("s1", "paper", "published", {"width": 16, "epochs": 1})
    learned.update(model="paper", together=True)
    # Only a network without the linear decoder leaves the validation images unlearned.
    assert "validation" not in {entry.role for entry in learned.trials("s1", "linear")}
    for name, role in (("linear", "trained"), ("paper", "validation"), ("linear", "training image")):
        entry = first(learned.trials("s1", name), role)
        found = learned.retrieve("s1", entry.session, entry.trial, model=name)
        assert (found.role, found.pool, entry.session == 5) == (role, 61, role == "training image")


@pytest.mark.parametrize("mode", ["image_to_brain", "repeats_averaged"])
def test_other_modes_list_the_right_answer_at_its_rank(learned, mode):
    entries = [entry for entry in learned.trials("s1", mode=mode) if entry.rank and entry.rank <= 20]
    for entry in entries[:: len(entries) // 5]:
        found = learned.retrieve("s1", entry.session, entry.trial, 20, mode=mode)
        assert [place for place, match in enumerate(found.top, 1) if match.is_shown] == [found.rank] == [entry.rank]
        assert found.top[found.rank - 1].probability == pytest.approx(found.probability, abs=1e-6)
        assert sum(match.probability for match in found.top) < 1.0001
        if mode == "image_to_brain":
            assert (found.top[found.rank - 1].session, found.top[found.rank - 1].trial) == (entry.session, entry.trial)


@pytest.mark.parametrize(
    ("arguments", "code", "facts"),
    [
        (("s9", 1, 1), "unknown_subject", "no subject 's9'. Its subjects are: s1"),
        (("s1", 9, 1), "unknown_session", "no session 9"),
        (("s1", 1, 0), "unknown_trial", "trials are 1 to 360"),
        (("s1", 1, 1, 0), "invalid_argument", "k must be"),
        (("s1", 1, 1, 5, "dft"), "unknown_model", "no model 'dft'. The subject's models are: linear, mlp"),
    ],
)
def test_what_is_not_there_is_refused(learned, arguments, code, facts):
    with refused(code, facts):
        learned.retrieve(*arguments)


def test_exported_weights_and_embeddings_reproduce_the_scores(learned, tmp_path):
    learned.export_weights("s1", tmp_path / "w.safetensors", "linear")
    assert safetensors.numpy.load_file(tmp_path / "w.safetensors")["voxel_weights"].shape[0] == 120
    learned.jobs.wait(learned.start_export_embeddings("s1", tmp_path / "e.npz", "mlp"))
    entry = next(entry for entry in learned.trials("s1", "mlp") if entry.rank == 1)
    with np.load(tmp_path / "e.npz") as saved:
        (row,) = np.flatnonzero((saved["sessions"] == entry.session) & (saved["trials"] == entry.trial))
        score = saved["brain"][row] @ saved["image"][row]
    assert score == pytest.approx(
        learned.retrieve("s1", entry.session, entry.trial, model="mlp").top[0].score, abs=1e-3
    )


def test_the_voxel_map_shows_where_the_signal_is(lab, tmp_path):
    study = lab.study(tmp_path / "study", encoder="dft")
    mask = np.zeros((8, 5, 6), np.uint8)
    mask[1:7, :4, :5] = 1
    for number in (1, 2, 3):
        betas = lab.sessions[number].betas.copy()
        betas[:, 60:] = np.random.default_rng(number).permutation(betas[:, 60:])
        lab.add(study, number, betas=betas, mask=nifti(tmp_path / "mask.nii", mask))
    study.update(together=True)
    inside = study.inspect("s1", "dft")
    study.export_voxel_map(inside, tmp_path / "map.nii.gz")
    image = nibabel.load(tmp_path / "map.nii.gz")
    values = image.get_fdata()
    assert np.array_equal(image.affine, AFFINE) and np.array_equal(np.isfinite(values), mask)
    assert np.nanmean(values[:4]) > 0.1 > abs(np.nanmean(values[4:]))
    similarity = np.array(inside.similarity.grid()[2])
    assert similarity.diagonal().mean() > 2 * similarity.mean()
    assert (len(inside.filters), len(inside.embedding_map.links)) == (3, len(similarity))
