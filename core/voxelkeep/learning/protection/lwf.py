"""Learning without Forgetting (Li and Hoiem 2017), with a batch's images in the place of classes."""

from torch import Tensor
from torch.nn.functional import kl_div

_TEMPERATURE = 2.0


def lwf(old_logits: Tensor, new_logits: Tensor) -> Tensor:
    """Gives the KL divergence between the old and the new logits (trials x images), softened by a temperature T.

    The factor T² keeps the gradient as large as it is without softening.
    """
    old_log_chances = (old_logits / _TEMPERATURE).log_softmax(1)
    new_log_chances = (new_logits / _TEMPERATURE).log_softmax(1)
    return _TEMPERATURE**2 * kl_div(new_log_chances, old_log_chances, reduction="batchmean", log_target=True)
