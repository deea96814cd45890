"""The participant's responses, and the DCL weight that follows from them."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Protocol

from voxelkeep.qc.results import Behaviour


class Response(Protocol):
    """What the table says of one trial's response. Each is None where it does not say."""

    @property
    def correct(self) -> bool | None: ...
    @property
    def pressed(self) -> bool | None: ...
    @property
    def old(self) -> bool | None: ...
    @property
    def changed_mind(self) -> bool | None: ...


def _share(values: Iterable[object]) -> float | None:
    """Gives the share of `values` that are true, or None if there are none at all."""
    truths = [bool(value) for value in values]
    return fmean(truths) if truths else None


def summarise(responses: Sequence[Response]) -> Behaviour:
    """Gives the rates of responses. A missed response counts as an error, and one that was not logged is left out."""
    logged = [response for response in responses if response.correct is not None]
    to_old_images = [response for response in logged if response.old]
    to_new_images = [response for response in logged if response.old is False]
    return Behaviour(
        accuracy=_share(response.correct for response in logged),
        # Correctly withholding a key press counts as a response.
        response_rate=_share(response.pressed is not False or response.correct for response in logged),
        hit_rate=_share(response.correct for response in to_old_images),
        false_alarm_rate=_share(not response.correct and response.pressed is not False for response in to_new_images),
        repeat_share=_share(response.old for response in responses if response.old is not None),
        consistency=_share(not response.changed_mind for response in logged if response.changed_mind is not None),
    )


def dcl_weight(rate: float) -> float:
    """Gives a session's weight in the loss, from its response accuracy or voxel activation (BRAIN's equation 4)."""
    return math.exp(1 - rate)
