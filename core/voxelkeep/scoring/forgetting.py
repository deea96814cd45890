"""What later updates did to the sessions that were learned earlier."""

from collections.abc import Sequence

import numpy as np

from voxelkeep.scoring.accuracy import Ranks, estimate
from voxelkeep.scoring.scores import Forgetting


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
