"""Exact search by inner product. The gallery is read once, in chunks, so it may be a file larger than memory."""

import torch
from torch import Tensor

# A chunk's scores stay in the processor's cache until their best are picked. A GPU wants more at once.
_ROWS_ON_A_CPU, _ROWS_ON_A_GPU = 4096, 65_536


def nearest(queries: Tensor, gallery: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each query's best scores and their rows, best first. The work is done where the queries are."""
    count, size = min(count, len(gallery)), _ROWS_ON_A_CPU if queries.is_cpu else _ROWS_ON_A_GPU
    best, columns = queries.new_full((len(queries), count), -torch.inf), queries.T.contiguous()
    rows = torch.zeros_like(best, dtype=torch.int64)
    for start in range(0, len(gallery), size):
        scores = gallery[start : start + size].to(queries.device) @ columns
        # Most chunks hold nothing better for most queries, and finding that out is ten times cheaper than sorting.
        if len(live := (scores.amax(0) > best[:, -1]).nonzero()[:, 0]):
            scores, places = scores.T[live].topk(min(count, len(scores)), sorted=False)
            best[live], kept = torch.cat([best[live], scores], 1).topk(count)
            rows[live] = torch.cat([rows[live], places + start], 1).gather(1, kept)
    return best.cpu(), rows.cpu()
