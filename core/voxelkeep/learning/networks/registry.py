"""The code behind the encoders and the protections that a recipe can name.

To add one, write its function and list it here. Then describe it, under the same name, in `ENCODERS` or `PROTECTIONS`
of `learning/recipes.py`. That file cannot refer to the code itself, because it must load without torch.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from voxelkeep.learning.networks.afm import afm
from voxelkeep.learning.networks.baselines import l2, lwf, plop
from voxelkeep.learning.networks.dft import build_dft
from voxelkeep.learning.networks.encoder import EncoderNetwork
from voxelkeep.learning.networks.mlp import build_mlp
from voxelkeep.learning.recipes import NetworkRecipe

# Each takes the arguments of `build_encoder`, and opens a linear path if the recipe has `guide=teacher`.
ENCODER_BUILDERS: dict[str, Callable[[NetworkRecipe, int, int, int], EncoderNetwork]] = {
    "mlp": build_mlp,
    "dft": build_dft,
}
# A protection is a loss `(old, new)` between the previous version and the network, on their layers or their logits.
LAYER_PROTECTIONS: dict[str, Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]] = {
    "afm": afm,
    "l2": l2,
    "plop": plop,
}
LOGIT_PROTECTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"lwf": lwf}


def build_encoder(recipe: NetworkRecipe, voxels: int, tokens: int, size: int) -> EncoderNetwork:
    """Builds the recipe's encoder for this many voxels, and for targets of `tokens` x `size`."""
    return ENCODER_BUILDERS[recipe.encoder](recipe, voxels, tokens, size)
