"""What later updates did to the sessions that were learned earlier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxelkeep.scoring.accuracy import Ranks, estimate
from voxelkeep.scoring.scores import Estimate


@dataclass(frozen=True)
class Forgetting:
    """In two-way score, over the test trials of every session but the last step's."""

    trials: int
    backward_transfer: Estimate  # last minus first: below zero is forgetting
    best_minus_last: float  # the usual figure, which noise alone pushes above zero


def forgetting(histories: Sequence[Sequence[Ranks]]) -> Forgetting | None:
    """A history is one session's test trials under each version since the one that learned it."""
    scored = [[ranks for ranks in line if len(ranks) and ranks.candidates.min() > 1] for line in histories]
    scored = [line for line in scored if len(line) > 1]
    if not scored:
        return None
    two_ways = [[ranks.hits(2) for ranks in line] for line in scored]
    changes = np.concatenate([line[-1] - line[0] for line in two_ways])
    images = np.concatenate([line[-1].image for line in scored])
    drops = [max(hits.mean() for hits in line[:-1]) - line[-1].mean() for line in two_ways]
    return Forgetting(len(changes), estimate(changes, images), float(np.mean(drops)))
