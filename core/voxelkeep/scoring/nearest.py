"""Exact search by inner product. The gallery is read once, in chunks, so it may be a file larger than memory."""

import torch
from torch import Tensor

# Scores of one chunk. For a few queries they then stay in the processor's cache until their best are picked.
_SCORES_A_CHUNK = 2**21
_FEWEST_ROWS, _MOST_ROWS = 4096, 2**17


def nearest(queries: Tensor, gallery: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each query's best scores and their rows, best first. The work is done where the queries are."""
    size = min(max(_SCORES_A_CHUNK // max(1, len(queries)), _FEWEST_ROWS), _MOST_ROWS)
    best = queries.new_empty(len(queries), 0)
    rows = best.long()
    for start in range(0, len(gallery), size):
        scores = queries @ gallery[start : start + size].to(queries.device).T
        scores, places = scores.topk(min(count, scores.shape[1]), sorted=False)
        best, kept = torch.cat([best, scores], 1).topk(min(count, best.shape[1] + scores.shape[1]))
        rows = torch.cat([rows, places + start], 1).gather(1, kept)
    return best.cpu(), rows.cpu()
