"""What one subject's model lends to another's: its prediction of that brain's response to any image."""

from torch import Tensor, nn

from voxelkeep.learning.left_out import OwnShares
from voxelkeep.learning.state import under_prefix


class Loan(nn.Module):
    """Maps targets to a donor's predicted response, on its leading axes.

    It is fitted on the donor's data alone. So what they borrowed is not passed on, and never comes back to its owner.
    """

    target_weights: Tensor  # tokens·size x axes

    def __init__(self, target_weights: Tensor, own_shares: OwnShares) -> None:
        super().__init__()
        self.register_buffer("target_weights", target_weights)
        self.own_shares = own_shares

    @staticmethod
    def from_weights(weights: dict[str, Tensor]) -> "Loan":
        """Builds a loan from its `state_dict`."""
        return Loan(weights["target_weights"], OwnShares(**under_prefix(weights, "own_shares.")))
