import gc
import json
import shutil
import weakref

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from tests.support.errors import refused
from tests.support.lab import model, write_tiny_clip
from voxelkeep import Study
from voxelkeep.errors import VoxelkeepError
from voxelkeep.learning.factory import _SAME_IMAGE_DISTANCE
from voxelkeep.simulation.scenes import Scene
from voxelkeep.vision import embed_images
from voxelkeep.vision.catalog import CLIP_MODELS
from voxelkeep.vision.clip import Clip


def test_real_weights_give_tokens_whose_first_is_the_image_embedding():
    images = [Scene(thing, "black", "meadow", "near").draw() for thing in ("elephant", "bicycle")]
    targets = Clip("ViT-B/32", torch.device("cpu")).targets(images)
    assert [tuple(targets[kind].shape) for kind in ("class", "tokens", "pooled", "layered")] == [
        (2, 1, 512),
        (2, 50, 512),
        (2, 1, 12_032),
        (2, 50, 788),
    ]
    reference, prepare = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    with torch.no_grad():
        expected = reference.eval().encode_image(torch.stack([prepare(image) for image in images]))
        texts = reference.encode_text(open_clip.tokenize(["an elephant", "a bicycle"]), normalize=True)
    assert torch.allclose(targets["tokens"][:, 0], expected, atol=1e-4)
    assert (targets["class"][:, 0] @ texts.T).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("name", CLIP_MODELS.values())
def test_every_model_on_offer_has_openais_weights_and_activation(name):
    assert open_clip.get_pretrained_cfg(name, "openai")["hf_hub"]
    assert open_clip.get_model_config(name)["quick_gelu"]


def test_weights_that_cannot_be_had_are_an_error(lab, tmp_path):
    folder = shutil.copytree(lab.clip, tmp_path / "clip")
    (folder / "open_clip_model.safetensors").unlink()
    with refused("missing_weights", r"lacks open_clip_model\.safetensors"):
        Study.create(tmp_path / "study", lab.images, clip=folder)
    with refused("unreadable_weights", kind=VoxelkeepError):
        Clip(folder, torch.device("cpu"))


def blotches(width, height, seed=0):
    cells = np.random.default_rng(seed).integers(0, 256, (9, 16, 3), "u1")
    return Image.fromarray(cells).resize((width, height), Image.Resampling.NEAREST)


@pytest.mark.parametrize("size", [(320, 180), (90, 320)], ids=["wide", "tall"])
def test_every_kind_of_target_sees_the_edges_of_an_image_that_is_not_square(tiny_clip, size):
    whole, changed = blotches(*size), blotches(*size)
    changed.paste("black", (0, 0, 60, 180) if size[0] > size[1] else (0, 0, 90, 60))
    targets = Clip(tiny_clip, torch.device("cpu")).targets([whole, changed, blotches(*size, seed=1)])
    for kind, (first, second, other) in targets.items():
        assert (first - second).norm() > 0.1 * (first - other).norm(), kind


@pytest.mark.parametrize("vision", [{}, {"pool_type": "avg", "final_ln_after_pool": True, "no_ln_pre": True}], ids=str)
def test_the_class_target_is_the_models_own_embedding_however_it_pools(lab, tmp_path, vision):
    folder = write_tiny_clip(tmp_path / "clip", **vision)
    Study.create(tmp_path / "study", lab.images, clip=folder)
    reference, prepare = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
    image = blotches(64, 64)
    with torch.no_grad():
        expected = reference.eval().encode_image(prepare(image)[None])
    assert torch.allclose(Clip(folder, torch.device("cpu")).targets([image])["class"][0], expected, atol=1e-5)


def changed_clip(clip, folder, tower, changes):
    shutil.copytree(clip, folder)
    config = json.loads((folder / "open_clip_config.json").read_text())
    config["model_cfg"][tower] |= changes
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("tower", "changes", "code", "facts"),
    [
        ("vision_cfg", {"attentional_pool": True}, "unsupported_clip", "pools by attention"),
        ("vision_cfg", {"layers": [1, 1, 1, 1]}, "unsupported_clip", "ResNet"),
        ("vision_cfg", {"image_size": [32, 64]}, "unsupported_clip", "square"),
        ("vision_cfg", {"output_tokens": True}, "unsupported_clip", "output_tokens"),
        ("vision_cfg", {"layers": 3}, "weights_mismatch", ""),
        ("vision_cfg", {"layers": 1}, "weights_mismatch", ""),
        ("vision_cfg", {"patch_size": 16}, "weights_mismatch", ""),
        ("vision_cfg", {"mlp_ratio": 2}, "weights_mismatch", ""),
        ("vision_cfg", {"ls_init_value": 0.1}, "weights_mismatch", ""),
        ("vision_cfg", {"no_ln_pre": True}, "weights_mismatch", ""),
        ("text_cfg", {"width": 16}, "weights_mismatch", ""),
        ("text_cfg", {"hf_tokenizer_name": "bert-base-uncased"}, "unsupported_clip", "tokenizer"),
    ],
)
def test_a_folder_that_could_not_be_used_is_refused_at_the_start(study, lab, tmp_path, tower, changes, code, facts):
    folder = changed_clip(lab.clip, tmp_path / "clip", tower, changes)
    with refused(code, facts):
        Study.create(tmp_path / "new", lab.images, clip=folder)
    with refused(code, facts):
        study.configure(clip=folder)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("name", "code"), [("model.safetensors", "incomplete_file"), ("config.json", "invalid_clip_config")]
)
def test_a_folder_that_was_half_copied_is_refused_at_the_start(lab, tmp_path, name, code):
    path = shutil.copytree(lab.clip, tmp_path / "clip") / f"open_clip_{name}"
    path.write_bytes(path.read_bytes()[:-20])
    with refused(code):
        Study.create(tmp_path / "study", lab.images, clip=path.parent)


def test_prompts_go_through_the_models_own_tokenizer(tiny_clip, tmp_path):
    cased = changed_clip(tiny_clip, tmp_path / "clip", "text_cfg", {"tokenizer_kwargs": {"clean": "whitespace"}})
    for folder, is_cased in ((tiny_clip, False), (cased, True)):
        lower, upper = Clip(folder, torch.device("cpu")).texts(["a cat", "A CAT"])
        assert torch.allclose(lower, upper, atol=1e-5) != is_cased


def test_embed_images_gives_a_row_for_each_path_or_image(lab):
    first, second = (lab.images / name for name in lab.names[:2])
    features = embed_images([first, str(second), first, Image.open(second)], clip=lab.clip)
    assert features.shape == (4, 50 * 84) and np.array_equal(features[0], features[2])
    assert np.allclose(features[1], features[3], atol=1e-5) and not np.allclose(features[0], features[1])


@pytest.mark.parametrize(
    ("paths", "code", "facts"),
    [
        ("a.png", "invalid_argument", "list of images"),
        ([], "no_images", ""),
        (["absent.png"], "missing_file", "absent.png"),
        ([3], "invalid_argument", "type int"),
    ],
)
def test_embed_images_refuses_what_is_no_list_of_images(paths, code, facts):
    with refused(code, facts):
        embed_images(paths)


def test_another_study_takes_its_targets_from_the_cache(study, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "cache"))
    first = lab.study(tmp_path / "first")
    lab.add(first, 1)
    first.update(model="linear")
    monkeypatch.delattr(Clip, "targets")
    lab.add(study, 1)
    study.update(model="linear")
    assert model(study, "linear").active.brain_to_image == model(first, "linear").active.brain_to_image


def test_a_studys_weights_may_move_but_not_change(learned, lab, tmp_path):
    learned.configure(clip=shutil.copytree(lab.clip, tmp_path / "moved"))
    with refused("clip_changed"):
        learned.configure(clip=write_tiny_clip(tmp_path / "other", seed=1))
    assert learned.settings.clip == str(tmp_path / "moved")


def test_clip_leaves_the_memory_with_its_job(study, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "cache"))
    loaded = []
    load = Clip.__init__

    def note(clip, *arguments):
        load(clip, *arguments)
        loaded.append(weakref.ref(clip))

    monkeypatch.setattr(Clip, "__init__", note)
    lab.add(study, 1)
    gc.disable()
    try:
        study.check("s1", 1)
        assert [clip() for clip in loaded] == [None]
    finally:
        gc.enable()


def test_bfloat16_gives_features_by_which_a_learned_image_is_still_recognised():
    images = [Scene(thing, "black", "meadow", "near").draw() for thing in ("elephant", "bicycle")]
    exact, rounded = (Clip("ViT-B/32", torch.device("cpu"), bfloat16).targets(images) for bfloat16 in (False, True))
    for kind, expected in exact.items():
        assert torch.cosine_similarity(rounded[kind].flatten(1), expected.flatten(1)).min() > 0.999
    errors = (rounded["layered"] - exact["layered"]).norm(dim=(1, 2)) / exact["layered"].norm(dim=(1, 2))
    assert 0 < errors.max() < _SAME_IMAGE_DISTANCE / 2
