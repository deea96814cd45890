"""The base class of the encoders. `registry` lists them by name."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

FIRST_BLOCK_GAIN = 0.02  # the initial gain of the blocks on a linear path


class EncoderNetwork(nn.Module, ABC):
    """Maps betas (trials x voxels) to an embedding (trials x tokens·size), and to three features (trials x any).

    Its input layer is affine, and cuts the voxels into one or more patches. `head` is its last linear layer.

    An encoder that learns from the encoding model has a *linear path*: it has no normalisation between the voxels
    and the head, and its blocks start near zero. It can then start as any linear map, and learn to depart from it.
    """

    head: nn.Linear
    linear_outputs: int  # how many of its outputs a linear path can carry

    @property
    @abstractmethod
    def input_weights(self) -> Tensor:
        """The input layer's weights, as a view of patches x voxels in a patch x width."""

    @abstractmethod
    def input_layer(self, betas: Tensor) -> Tensor:
        """Maps betas (trials x voxels) to trials x patches x width."""

    @abstractmethod
    def later_layers(self, hidden: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Maps the input layer's output to the embedding and the three features."""

    def forward(self, betas: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.later_layers(self.input_layer(betas))
