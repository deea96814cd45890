"""Exact search by inner product. The gallery is read once, in chunks, so it may be a file larger than memory."""

from typing import NamedTuple

import torch
from torch import Tensor

# A chunk's scores stay in the processor's cache until their best are picked. A GPU wants more at once.
_ROWS_ON_A_CPU = 4096
_ROWS_ON_A_GPU = 65_536


class Neighbours(NamedTuple):
    """Each query's best matches, best first. Both tensors are queries x count, on the CPU."""

    scores: Tensor
    rows: Tensor  # in the gallery


def nearest(queries: Tensor, gallery: Tensor, count: int) -> Neighbours:
    """Finds the `count` rows of `gallery` (rows x size) that score best with each of `queries` (queries x size).

    The work is done where the queries are.
    """
    count = min(count, len(gallery))
    chunk_size = _ROWS_ON_A_CPU if queries.is_cpu else _ROWS_ON_A_GPU
    best_scores = queries.new_full((len(queries), count), -torch.inf)
    query_columns = queries.T.contiguous()
    best_rows = torch.zeros_like(best_scores, dtype=torch.int64)

    for start in range(0, len(gallery), chunk_size):
        scores = gallery[start : start + chunk_size].to(queries.device) @ query_columns  # rows x queries
        # Most chunks hold nothing better for most queries, and finding that out is ten times cheaper than sorting.
        has_better = scores.amax(0) > best_scores[:, -1]
        improved = has_better.nonzero()[:, 0]
        if not len(improved):
            continue

        scores, rows_in_chunk = scores.T[improved].topk(min(count, len(scores)), sorted=False)
        merged = torch.cat([best_scores[improved], scores], 1).topk(count)
        best_scores[improved] = merged.values
        candidate_rows = torch.cat([best_rows[improved], rows_in_chunk + start], 1)
        best_rows[improved] = candidate_rows.gather(1, merged.indices)
    return Neighbours(best_scores.cpu(), best_rows.cpu())
