"""What later updates did to the sessions that were learned earlier."""

from collections.abc import Sequence

import numpy as np

from voxelkeep.scores import Estimate, Forgetting
from voxelkeep.scoring.accuracy import Ranks, estimate

# One session's test trials, under each version since the one that learned it.
History = Sequence[Ranks]


def _comparable(histories: Sequence[History]) -> list[History]:
    """Keeps the versions that had something to rank, and the sessions that have two such versions."""
    comparable: list[History] = []
    for history in histories:
        scored = [ranks for ranks in history if len(ranks) and ranks.candidates.min() > 1]
        if len(scored) > 1:
            comparable.append(scored)
    return comparable


def backward_transfer(by_seed: Sequence[Sequence[History]]) -> Estimate | None:
    """Estimates each trial's last two-way score minus its first, from each seed's histories of the same sessions."""
    comparable = [_comparable(histories) for histories in by_seed]
    if not comparable[0]:
        return None
    changes = []  # seeds x trials
    for histories in comparable:
        by_session = [history[-1].hits(pool=2) - history[0].hits(pool=2) for history in histories]
        changes.append(np.concatenate(by_session))
    images = np.concatenate([history[-1].image for history in comparable[0]])
    return estimate(np.array(changes), images)


def forgetting(histories: Sequence[History]) -> Forgetting | None:
    """Measures one model's forgetting. None until a session has been scored by two versions."""
    transfer = backward_transfer([histories])
    if transfer is None:
        return None
    trials = 0
    drops = []
    for history in _comparable(histories):
        two_ways = [ranks.hits(pool=2).mean() for ranks in history]
        drops.append(max(two_ways) - two_ways[-1])
        trials += len(history[-1])
    return Forgetting(trials, backward_transfer=transfer, best_minus_last=float(np.mean(drops)))
