import gc
import shutil
import weakref

import open_clip
import pytest
import torch

from tests.lab import model, write_tiny_clip
from voxelkeep import Study
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.settings import CLIP_MODELS
from voxelkeep.simulation.scenes import Scene
from voxelkeep.vision.clip import Clip


def test_real_weights_give_tokens_whose_first_is_the_image_embedding():
    images = [Scene(thing, "black", "meadow", "near").draw() for thing in ("elephant", "bicycle")]
    targets = Clip("ViT-B/32", torch.device("cpu")).targets(images)
    assert [tuple(targets[kind].shape) for kind in ("class", "tokens", "pooled", "layered")] == [
        (2, 1, 512),
        (2, 50, 512),
        (2, 1, 12_032),
        (2, 1, 35_792),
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
    with pytest.raises(InputError, match=r"lacks open_clip_model\.safetensors"):
        Study.create(tmp_path / "study", lab.images, clip=folder)
    with pytest.raises(VoxelkeepError, match="could not be loaded"):
        Clip(folder, torch.device("cpu"))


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
    with pytest.raises(InputError, match="other CLIP weights"):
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
