"""Ranks, nearest neighbours and classification accuracy from matrices of scores. A tie counts as a miss.

`scores` is trials x images unless stated, and `shown` holds for each trial the column of the image that it showed. This
is the only module of `metrics` that needs torch.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxelkeep.metrics.retrieval import Ranks, accuracy
from voxelkeep.metrics.scores import Estimate

_TRIALS_AT_ONCE = 256
_GALLERY_ROWS_AT_ONCE = 65_536
_SCORES_AT_ONCE = 4_000_000
_BLOCK_COLUMNS = 64


def _image_ranks(scores: Tensor, shown: Tensor) -> Tensor:
    """Computes the rank of each trial's image, on the device of the scores."""
    shown_scores = scores.gather(1, shown[:, None])
    # Counting what is strictly lower puts a NaN last, not first.
    beaten = (scores < shown_scores).sum(1)
    return scores.shape[1] - beaten


def brain_to_image(scores: Tensor, shown: Tensor) -> Ranks:
    """Ranks, for each trial, the image that it showed among all the images."""
    rank = _image_ranks(scores, shown).cpu()
    candidates = torch.full_like(rank, scores.shape[1])
    return Ranks(rank.numpy(), candidates.numpy(), shown.cpu().numpy())


def image_to_brain(scores: Tensor, shown: Tensor) -> Ranks:
    """Ranks each trial, by its score for its own image, among the trials that showed other images."""
    scores = scores.cpu()
    shown = shown.cpu()
    trials = torch.arange(len(shown))
    right_scores = scores[trials, shown]
    rival_scores = scores.T.clone(memory_format=torch.contiguous_format)  # images x trials
    rival_scores[shown, trials] = torch.inf

    beaten = torch.zeros_like(shown)
    for rows in trials.split(_TRIALS_AT_ONCE):
        # Counting what is strictly lower makes a NaN on either side count against the trial.
        beaten[rows] = (rival_scores[shown[rows]] < right_scores[rows, None]).sum(1)
    candidates = len(shown) - shown.bincount()[shown] + 1
    return Ranks((candidates - beaten).numpy(), candidates.numpy(), shown.numpy())


def two_way(scores: Tensor, shown: Tensor) -> float:
    """Computes pairwise accuracy: the chance that a trial's image beats one other image, drawn at random."""
    return float(brain_to_image(scores, shown).hits(pool=2).mean())


def mean_log_rank(scores: Tensor, shown: Tensor) -> float:
    """Computes the mean log of the shown images' ranks, which is lower for a better model.

    Hyperparameters are chosen by it, because it is nearly as stable as pairwise accuracy but favours the top ranks.
    """
    return float(_image_ranks(scores, shown).float().log().mean())


class TopK(NamedTuple):
    """Each query's best matches, best first. Both tensors are queries x k."""

    scores: Tensor
    labels: Tensor


def top_k(scores: Tensor, labels: Tensor, k: int) -> TopK:
    """Finds each row's `k` best scores, or all if there are fewer. `labels` has one for each column, or each score."""
    best = scores.topk(min(k, scores.shape[1]))
    return TopK(best.values, labels.expand_as(scores).gather(1, best.indices))


def _top_columns(scores: Tensor, k: int) -> TopK:
    """Finds each row's `k` best columns. They lie in its `k` best blocks, and finding those is cheaper than sorting."""
    columns = torch.arange(scores.shape[1], device=scores.device)
    blocks = len(columns) // _BLOCK_COLUMNS
    if blocks <= k:
        return top_k(scores, columns, k)
    in_blocks, rest = columns.tensor_split([blocks * _BLOCK_COLUMNS])
    maxima = scores[:, : len(in_blocks)].unflatten(1, (blocks, -1)).amax(2)
    in_best_blocks = in_blocks.view(blocks, -1)[maxima.topk(k).indices].flatten(1)
    candidates = torch.cat([in_best_blocks, rest.expand(len(scores), -1)], 1)
    return top_k(scores.gather(1, candidates), candidates, k)


def top_k_in_chunks(chunks: Iterable[Tensor], queries: Tensor, k: int) -> TopK:
    """Finds each query's `k` best columns in a matrix of scores that arrives in `chunks` of columns.

    There must be at least `k` columns. The chunks are on the device of `queries`, and the result is on the CPU.
    """
    best_scores = queries.new_full((len(queries), k), -torch.inf)
    best_columns = torch.zeros_like(best_scores, dtype=torch.int64)
    end = 0
    for scores in chunks:
        start, end = end, end + scores.shape[1]
        new = _top_columns(scores, k)
        merged_scores = torch.cat([best_scores, new.scores], 1)
        merged_columns = torch.cat([best_columns, start + new.labels], 1)
        best_scores, best_columns = top_k(merged_scores, merged_columns, k)
    return TopK(best_scores.cpu(), best_columns.cpu())


def nearest(queries: Tensor, gallery: Tensor, k: int) -> TopK:
    """Finds the `k` rows of `gallery` (rows x size) with the largest inner product with each of `queries`.

    The search is exact, and runs on the device of the queries. The gallery is read once, in chunks, so it may be a
    mapped file that is larger than memory.
    """
    parts = gallery.split(min(_GALLERY_ROWS_AT_ONCE, 1 + _SCORES_AT_ONCE // max(1, len(queries))))
    if queries.is_cpu:  # NumPy's BLAS uses every core for a single query too, and torch's does not.
        chunks = (torch.from_numpy(queries.numpy() @ rows.numpy().T) for rows in parts)
    else:
        chunks = (queries @ rows.to(queries.device).T for rows in parts)
    return top_k_in_chunks(chunks, queries, min(k, len(gallery)))


class ClassScore(NamedTuple):
    """An accuracy, with the best that a guess without brain data can expect."""

    estimate: Estimate
    chance: float


def class_scores(scores: Tensor, truth: Tensor, images: Tensor) -> dict[str, ClassScore]:
    """Computes the top-1, balanced top-1 and top-5 accuracy of a classification, by name.

    `scores` is trials x classes. `truth` holds each trial's right column, and `images` the image that it showed. Chance
    is the accuracy of always naming the commonest classes, so with unbalanced classes it is low only for the balanced
    score.
    """
    ranks = brain_to_image(scores, truth)
    trial_images = images.numpy()
    _, class_of_trial, class_sizes = np.unique(ranks.image, return_inverse=True, return_counts=True)
    classes = len(class_sizes)
    class_shares = np.sort(class_sizes)[::-1] / len(truth)  # the commonest first

    top1_hits = (ranks.rank == 1).astype(float)
    # Every class counts equally. A bootstrap sample of these weighted hits can have a mean above 1.
    balanced_hits = top1_hits * len(truth) / (classes * class_sizes[class_of_trial])
    balanced = accuracy(balanced_hits, trial_images)
    balanced = balanced.model_copy(update={"high": min(balanced.high, 1.0)})

    by_name = {
        "balanced top-1": ClassScore(balanced, chance=1 / classes),
        "top-1": ClassScore(accuracy(top1_hits, trial_images), chance=float(class_shares[0])),
    }
    if scores.shape[1] > 5:
        top5_hits = (ranks.rank <= 5).astype(float)
        by_name["top-5"] = ClassScore(accuracy(top5_hits, trial_images), chance=float(class_shares[:5].sum()))
    return by_name
