"""Measures how similar two images are, in their pixels and in the features of other networks (Lite-Mind's Table 1b)."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm.data
import torch
import torchvision
from numpy.typing import NDArray
from PIL import Image
from skimage.color import rgb2gray
from skimage.metrics import structural_similarity
from timm.models import load_state_dict
from torch import Tensor, nn

from voxelkeep.errors import InputError

_SIZE = (425, 425)
# How many of AlexNet's modules lead to the output of its second and of its fifth convolution.
_ALEXNET = {"alexnet2": 5, "alexnet5": 12}
_IN_TIMM = {"inception": "inception_v3.tv_in1k", "efficientnet": "efficientnet_b1.ft_in1k", "swav": "resnet50.tv_in1k"}


def _pixels(image: Image.Image) -> NDArray[np.floating]:
    """Resizes an image, and returns it as height x width x 3, from 0 to 1."""
    resized = image.resize(_SIZE, Image.Resampling.BILINEAR)
    return np.asarray(resized, np.float32) / 255


def pixel_similarity(first: Image.Image, second: Image.Image) -> tuple[float, float]:
    """Computes the pixel correlation and the SSIM of two images, at the size and with the settings that MindEye uses.

    The correlation is 0 if either image is blank.
    """
    first_pixels = _pixels(first)
    second_pixels = _pixels(second)
    ssim = structural_similarity(
        rgb2gray(first_pixels),
        rgb2gray(second_pixels),
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
        data_range=1.0,
    )
    if np.ptp(first_pixels) == 0 or np.ptp(second_pixels) == 0:
        return 0.0, float(ssim)
    correlation = np.corrcoef(first_pixels.ravel(), second_pixels.ravel())[0, 1]
    return float(correlation), float(ssim)


class _Network(NamedTuple):
    module: nn.Module
    prepare: Callable[[Image.Image], Tensor]  # an image -> 3 x height x width, as the module was trained on


def _load_weights(network: nn.Module, path: str) -> None:
    """Loads weights from a file. It may have a head that the network lacks, but must fill the network."""
    weights = load_state_dict(path, weights_only=True)
    if missing := network.load_state_dict(weights, strict=False).missing_keys:
        raise InputError(
            "weights_mismatch", f"{Path(path).name} holds the weights of a different network: {missing[0]} is missing."
        )


def _alexnet(modules: int, path: str) -> _Network:
    """Builds AlexNet's first `modules` modules, with the weights at `path` or else with downloaded ones."""
    published = torchvision.models.AlexNet_Weights.IMAGENET1K_V1
    network = torchvision.models.alexnet(weights=None if path else published)
    if path:
        del network.classifier
        _load_weights(network, path)
    return _Network(network.features[:modules], published.transforms())


def _from_timm(name: str, path: str) -> _Network:
    """Builds one of timm's networks without its head, with the weights at `path` or else with downloaded ones."""
    if name == "swav" and not path:
        raise InputError(
            "weights_needed", "SwAV's weights cannot be downloaded automatically. Give their file as swav=FILE."
        )
    name = _IN_TIMM.get(name, name)
    if not timm.is_model(name):
        raise InputError(
            "unknown_network",
            f"There is no network '{name}'. Choose {', '.join([*_ALEXNET, *_IN_TIMM])} or a model from timm.",
        )
    network = timm.create_model(name, pretrained=not path, num_classes=0)
    if path:
        _load_weights(network, path)
    prepare: Any = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return _Network(network, prepare)


class FeatureNetwork:
    """A frozen image network. `text` is NAME, whose weights are downloaded, or NAME=FILE."""

    def __init__(self, text: str, device: torch.device) -> None:
        self.name, _, path = text.partition("=")
        try:
            network = _alexnet(_ALEXNET[self.name], path) if self.name in _ALEXNET else _from_timm(self.name, path)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            advice = "" if path else f" Download them yourself, and give {self.name}=FILE."
            raise InputError(
                "unreadable_weights", f"The weights of {self.name} could not be loaded.{advice} ({error})"
            ) from error
        self._prepare = network.prepare
        self._network = network.module.eval().to(device)
        self._device = device

    @torch.inference_mode()
    def features(self, images: Sequence[Image.Image]) -> Tensor:
        """Computes the network's output, as images x features, on the CPU."""
        batch = torch.stack([self._prepare(image) for image in images]).to(self._device)
        features: Tensor = self._network(batch)
        return features.flatten(1).cpu()
