"""Learning without Forgetting (Li and Hoiem 2017), with a batch's images in the place of classes."""

from torch import Tensor
from torch.nn.functional import kl_div

_TEMPERATURE = 2.0


def lwf(old_logits: Tensor, new_logits: Tensor) -> Tensor:
    """The factor T² keeps the gradient as large as it is without softening."""
    old, new = ((logits / _TEMPERATURE).log_softmax(1) for logits in (old_logits, new_logits))
    return _TEMPERATURE**2 * kl_div(new, old, reduction="batchmean", log_target=True)
