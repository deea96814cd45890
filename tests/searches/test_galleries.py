import json
import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from tests.support.errors import refused
from tests.support.lab import fingerprint
from voxelkeep.errors import DamagedStudy, JobFailed
from voxelkeep.learning import projector
from voxelkeep.searches import retrieving
from voxelkeep.tasks.loading import Loader
from voxelkeep.views import Views
from voxelkeep.vision.clip import Clip
from voxelkeep_app.cli.main import run


def figures(found):
    return {figure.name: figure for figure in found.figures}


def tops(found):
    return [[hit.image for hit in trial.top] for trial in found.trials]


@pytest.fixture
def indexed(learned, lab):
    learned.add_gallery("all", lab.images)
    return learned


def test_searching_the_test_images_is_the_studys_own_retrieval(learned):
    found = learned.search("s1", model="mlp")
    trial = found.trials[7]
    own = learned.retrieve("s1", trial.session, trial.trial, model="mlp")
    assert (trial.shown, tops(found)[7]) == (own.shown, [match.image for match in own.top])
    score = learned.status().subjects[0].models[1].active.brain_to_image
    assert figures(found)["Image seen, top-1"].estimate.value == pytest.approx(score.top1)


def test_a_colleague_with_an_empty_cache_searches_the_test_images_without_clip(learned, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "empty"))
    monkeypatch.delattr(Clip, "targets")
    assert figures(learned.search("s1"))["Image seen, top-1"].estimate.value > 0


@pytest.mark.usefixtures("full_lab")
def test_two_stages_find_most_of_what_scoring_every_image_finds(indexed):
    staged, every = (indexed.search("s1", gallery="all", candidates=count) for count in (16, None))
    assert np.mean([a[0] == b[0] for a, b in zip(tops(staged), tops(every), strict=True)]) > 0.5
    assert "only the 16 nearest" in staged.notes[0] and every.notes == []
    assert tops(every) == tops(indexed.search("s1", gallery="all", candidates=300))
    hit = figures(staged)["Image seen, top-1"]
    assert hit.chance == 1 / 300 and hit.estimate.low > 10 * hit.chance


@pytest.mark.usefixtures("full_lab")
def test_a_gallery_too_large_to_score_whole_goes_by_class_token(indexed, monkeypatch):
    monkeypatch.setattr(retrieving, "_MAX_SCORED_WHOLE", 299)
    assert "nearest images by class token" in indexed.search("s1", gallery="all").notes[0]


@pytest.mark.parametrize("name", ["linear", "mlp"])
def test_a_learned_image_is_scored_without_its_own_trials(indexed, name):
    searched = indexed.search("s1", gallery="all", model=name, session=1, k=300).trials
    for role, is_lower in (("trained", True), ("test", False)):
        gaps = []
        for trial in [trial for trial in searched if trial.role == role][:20]:
            as_learned = indexed.retrieve("s1", 1, trial.trial, k=100, model=name).top
            (learned_score,) = [match.score for match in as_learned if match.is_shown]
            gaps.append(learned_score - next(hit.score for hit in trial.top if hit.is_shown))
        assert np.mean(gaps) > 0.1 if is_lower else np.allclose(gaps, 0, atol=1e-3)


def test_bad_and_repeated_files_are_left_out_of_a_gallery_by_name(learned, lab, tmp_path, capsys):
    (folder := tmp_path / "gallery").mkdir()
    for name, source in (("a.png", 0), ("copy of a.png", 0), ("=1+1.png", 1)):
        shutil.copy(lab.images / lab.names[source], folder / name)
    (folder / "cut.png").write_bytes(b"\x89PNG")
    shutil.copy(lab.images / lab.names[2], folder / os.fsdecode(b"caf\xe9.png"))
    assert run(["add-gallery", str(learned.path), "--gallery", "few", "--images", str(folder)]) == 0
    said = capsys.readouterr().out
    assert "has 2 images" in said and "left out: caf?.png, cut.png" in said and "images were left out: 1 file" in said
    found = learned.search("s1", tmp_path / "found.csv", gallery="few", session=1, trials=[3])
    assert sorted(tops(found)[0]) == ["=1+1.png", "a.png"] and "'=1+1.png" in (tmp_path / "found.csv").read_text()
    assert list(Views(learned).gallery_thumbnails("few", ["a.png", "gone.png"])) == ["a.png"]


@pytest.mark.usefixtures("full_lab")
def test_precomputed_embeddings_search_like_their_images(indexed, lab, tmp_path):
    np.save(tmp_path / "tokens.npy", 3 * np.load(next(indexed.path.glob("galleries/vectors.*"))))
    (tmp_path / "names.txt").write_text("\n".join(sorted(lab.names)))
    indexed.add_gallery("with", lab.images, tmp_path / "tokens.npy", tmp_path / "names.txt")
    indexed.add_gallery("bare", None, tmp_path / "tokens.npy", tmp_path / "names.txt")
    folder, both, bare = (indexed.search("s1", gallery=name, k=16) for name in ("all", "with", "bare"))
    assert tops(both) == tops(folder) and both.figures == folder.figures
    nearest = indexed.search("s1", gallery="all", k=16, candidates=16)
    assert list(map(set, tops(bare))) == list(map(set, tops(nearest))) and "class token alone" in bare.notes[0]
    assert figures(bare)["Image seen, top-1"].estimate.low > 1 / 300


@pytest.mark.parametrize(
    ("array", "code", "facts"),
    [
        (np.ones((4, 512)), "invalid_shape", "are images x 32"),
        (np.eye(32)[:3] * [[1], [0], [1]], "invalid_embedding", "Row 2 .* zeros"),
        (np.eye(32), "name_count_mismatch", "3 different names"),
    ],
)
def test_wrong_embeddings_are_refused_and_leave_nothing(learned, tmp_path, array, code, facts):
    np.save(tmp_path / "tokens.npy", array)
    (tmp_path / "names.txt").write_text("a\nb\nc\n")
    with refused(code, facts):
        learned.add_gallery("wrong", None, tmp_path / "tokens.npy", tmp_path / "names.txt")
    assert learned.galleries() == [] and fingerprint(learned.path / "galleries") == {}


def test_a_gallery_is_backed_up_checked_and_removed(indexed, tmp_path):
    indexed.backup(tmp_path / "backup.zip")
    assert type(indexed).restore(tmp_path / "backup.zip", tmp_path / "restored").galleries() == indexed.galleries()
    with next(indexed.path.glob("galleries/vectors.*")).open("ab") as stream:
        stream.write(b"x")
    with refused("damaged_study", "has changed", kind=(DamagedStudy, JobFailed)):
        indexed.search("s1", gallery="all")
    assert "add it again" in indexed.verify()[0].message
    indexed.remove_gallery("all")
    assert indexed.verify() == [] and not (indexed.path / "galleries").exists()


@pytest.fixture
def landscapes(lab, indexed, monkeypatch):
    """The tiny CLIP knows no words, so each prompt stands for the mean of its landscape's images."""
    tokens = torch.from_numpy(np.load(next(indexed.path.glob("galleries/vectors.*"))))
    names = sorted(lab.names)

    def texts(clip, prompts):
        words = [prompt.removeprefix("An image of ") for prompt in prompts]
        means = [tokens[[f"_{word}_" in name for name in names]].mean(0) for word in words]
        return torch.nn.functional.normalize(torch.stack(means))

    monkeypatch.setattr(Clip, "texts", texts)
    return {name: name.split("_")[2] for name in names}


@pytest.mark.usefixtures("full_lab")
def test_betas_without_images_are_decoded_and_classified(indexed, lab, landscapes, tmp_path, capsys):
    shown = [lab.names[image] for image in lab.sessions[6].images]
    rows = [
        f"{trial};{landscapes[name].upper() if trial == 9 else landscapes[name]}" for trial, name in enumerate(shown, 1)
    ]
    (tmp_path / "truth.csv").write_text("\n".join(["Trial;Class", *rows]))
    command = ["search", indexed.path, "--subject", "s1", "--gallery", "all", "--betas", lab.betas(6), "--json"]
    assert run([*map(str, command), "--true-classes", str(tmp_path / "truth.csv")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (
        np.mean([trial["top"][0]["image"] == name for trial, name in zip(found["trials"], shown, strict=True)]) > 0.05
    )
    balanced = found["figures"][0]
    assert (balanced["trials"], balanced["chance"]) == (360, 0.25) and balanced["estimate"]["low"] > 0.5

    with refused("duplicate_session", "session 2"):
        indexed.search("s1", betas=lab.betas(2))
    np.save(tmp_path / "three.npy", lab.sessions[6].betas[:3])
    with refused("too_few_trials", "at least 10 trials"):
        indexed.search("s1", betas=tmp_path / "three.npy")
    np.save(tmp_path / "other.npy", lab.sessions[6].betas[:, :50])
    with refused("grid_mismatch", "50 voxels, but subject s1 has 120"):
        indexed.search("s1", betas=tmp_path / "other.npy")


@pytest.mark.usefixtures("full_lab")
def test_classes_are_scored_on_test_trials_of_the_typed_classes_alone(indexed, lab, landscapes, tmp_path):
    (tmp_path / "truth.csv").write_text(
        "\n".join(["image,category", *(f"{n[:-4]},{c}" for n, c in landscapes.items())])
    )
    found = indexed.search("s1", session=2, classes="snow, sunset", true_classes=tmp_path / "truth.csv")
    expected = [trial for trial in found.trials if trial.role == "test" and trial.true_class in ("snow", "sunset")]
    assert len(found.trials) == 360 and figures(found)["Class, top-1"].trials == len(expected)
    right = np.mean([trial.classes[0][0] == trial.true_class for trial in expected])
    assert figures(found)["Class, top-1"].estimate.value == pytest.approx(right)


@pytest.mark.usefixtures("full_lab")
def test_likeness_leaves_out_the_image_seen_and_takes_a_users_network(learned, tmp_path):
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "net.safetensors")
    found = figures(learned.search("s1", session=1, networks=[f"test_resnet={weights}"]))
    assert found["Pixel correlation"].chance < found["Pixel correlation"].estimate.low
    assert found["SSIM"].chance < found["SSIM"].estimate.value < 0.99
    assert all(found[f"Pairwise accuracy in {name}"].estimate.low > 0.5 for name in ("CLIP", "test_resnet"))
    assert found["Correlation distance in CLIP"].estimate.low > 0
    for network, code, facts in (
        (f"resnet18={weights}", "unreadable_weights", "resnet18"),
        ("swav", "weights_needed", "swav=FILE"),
        ("x", "unknown_network", ""),
    ):
        with refused(code, facts):
            learned.search("s1", networks=[network])


def test_the_diffusion_projector_is_trained_once_and_finds_images(indexed, monkeypatch):
    monkeypatch.setattr(projector, "EPOCHS", 6)
    monkeypatch.setattr(projector, "_WIDTH", 64)
    monkeypatch.setattr(projector, "_LEARNING_RATE", 3e-3)
    found = indexed.search("s1", gallery="all", projector=True)
    assert figures(found)["Image seen, top-1"].estimate.low > 5 / 300
    monkeypatch.setattr(retrieving, "train_projector", None)
    monkeypatch.setattr(Loader, "sessions", None)  # Nor are its training trials read again.
    trial = found.trials[5]
    alone = indexed.search("s1", gallery="all", projector=True, session=trial.session, trials=[trial.trial])
    assert tops(alone) == [tops(found)[5]]


@pytest.mark.gpu
def test_a_gpu_searches_like_the_cpu(indexed, monkeypatch):
    on_cpu = indexed.search("s1", gallery="all", likeness=True)
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    on_gpu = indexed.search("s1", gallery="all", likeness=True)
    assert np.mean([a == b for a, b in zip(tops(on_cpu), tops(on_gpu), strict=True)]) > 0.95
    assert figures(indexed.search("s1", gallery="all", projector=True))["Image seen, top-1"].estimate.low > 5 / 300
