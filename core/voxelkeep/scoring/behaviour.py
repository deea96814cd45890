"""The participant's responses, and the DCL weight that follows from them."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Protocol

from voxelkeep.records import Behaviour


class Response(Protocol):
    @property
    def correct(self) -> bool | None: ...
    @property
    def pressed(self) -> bool | None: ...
    @property
    def old(self) -> bool | None: ...
    @property
    def changed_mind(self) -> bool | None: ...


def _share(values: Iterable[object]) -> float | None:
    truths = [bool(value) for value in values]
    return fmean(truths) if truths else None


def summarise(responses: Sequence[Response]) -> Behaviour:
    """No press counts as wrong. Trials whose responses were not logged are left out."""
    logged = [response for response in responses if response.correct is not None]
    return Behaviour(
        accuracy=_share(r.correct for r in logged),
        # Rightly holding back a press is an answer too.
        response_rate=_share(r.pressed is not False or r.correct for r in logged),
        hit_rate=_share(r.correct for r in logged if r.old),
        false_alarm_rate=_share(not r.correct and r.pressed is not False for r in logged if r.old is False),
        repeat_share=_share(r.old for r in responses if r.old is not None),
        consistency=_share(not r.changed_mind for r in logged if r.changed_mind is not None),
    )


def dcl_weight(rate: float) -> float:
    """BRAIN's equation 4."""
    return math.exp(1 - rate)
