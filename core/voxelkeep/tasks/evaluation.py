"""Scores a decoder on validation, cross-validation and test trials, and collects the rankings that a version stores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelkeep.learning.algebra import add_to_rows
from voxelkeep.learning.data import TrainingData, Trials
from voxelkeep.learning.decoders import Decoder, evidence_by_place
from voxelkeep.metrics.ranking import TopK, brain_to_image, image_to_brain, top_k
from voxelkeep.metrics.retrieval import Ranks
from voxelkeep.store.arrays import EXPLAINED_TOP, KEPT_TOP, MAX_TOP, HeldOutRanks, ImageRankings, TestRankings
from voxelkeep.tasks.loading import Loader, TestTrials

_TRIALS_AT_ONCE = 256


def score_pairs(decoder: Decoder, betas: Tensor, targets: Tensor) -> Tensor:
    """Scores `betas` (trials x voxels) against `targets` (images x tokens x size), as trials x images on the CPU."""
    if not len(betas) or not len(targets):
        return torch.zeros(len(betas), len(targets))
    return (decoder.embed_trials(betas) @ decoder.embed_images(targets).T).cpu()


def _top_labels(scores: Tensor, labels: Tensor, count: int) -> TopK:
    """Finds each row's best columns. A score of minus infinity excludes a column, whose label then becomes -1."""
    best = top_k(scores, labels, count)
    return TopK(best.scores, best.labels.masked_fill(best.scores.isneginf(), -1).int())


def _evidence(decoder: Decoder, trials: Tensor, targets: Tensor, columns: Tensor) -> Tensor:
    """Splits by place the scores of the vectors `trials` for the rows `columns` (trials x any) of `targets`."""
    assert decoder.encoding_model
    images, columns = columns.unique(return_inverse=True)
    responses = decoder.encoding_model.responses_by_place(targets[images]).cpu()
    embeddings = trials[:, decoder.embedding_axes].cpu()
    blocks = zip(embeddings.split(_TRIALS_AT_ONCE), columns.split(_TRIALS_AT_ONCE), strict=True)
    return torch.cat([evidence_by_place(block, responses[candidates]) for block, candidates in blocks]).half()


def _probabilities(logits: Tensor, shown: Tensor, count: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Computes the probability of each row's column `shown`, and those of its `count` best columns."""
    probabilities = logits.softmax(1)
    best = probabilities.topk(min(count, logits.shape[1])).values
    return probabilities.gather(1, shown[:, None])[:, 0].numpy(), best.numpy()


def _explanations(
    decoder: Decoder, trials: Tensor, scores: Tensor, shown: Tensor, count: int, targets: Tensor | None
) -> dict[str, Any]:
    """Computes the fields of `ImageRankings` for probabilities and evidence, as far as the decoder supports them.

    `trials` are the vectors behind `scores` (trials x images), and `shown` has each trial's column. `targets` are the
    features of those images, or None if they have no places.
    """
    found: dict[str, Any] = {}
    if decoder.calibration and len(trials):
        found["probability"], found["top_probabilities"] = _probabilities(decoder.logits(scores, trials), shown, count)
    if decoder.encoding_model and len(trials) and targets is not None:
        best = scores.topk(min(EXPLAINED_TOP, scores.shape[1])).indices
        evidence = _evidence(decoder, trials, targets, torch.column_stack([shown, best])).numpy()
        found["evidence"], found["top_evidence"] = evidence[:, 0], evidence[:, 1:]
    return found


def _trial_probabilities(
    scores: Tensor, shown: Tensor, top_scores: Tensor, inverse_temperature: float
) -> tuple[Tensor, Tensor]:
    """Computes, from image to brain, the probability of each trial and those of the best trials of `_top_trials`."""
    rows = torch.arange(len(shown))
    logits = inverse_temperature * scores
    own = logits[rows, shown]
    rivals = logits.index_put((rows, shown), torch.tensor(-torch.inf)).logsumexp(0)
    totals = torch.logaddexp(own, rivals[shown])
    return (own - totals).exp(), (inverse_temperature * top_scores - totals[:, None]).exp()


def _top_trials(scores: Tensor, shown: Tensor) -> TopK:
    """Ranks, for each trial's image, that trial and the trials that showed other images. The labels are their rows."""
    rows = torch.arange(len(shown))
    rivals = _top_labels(scores.index_put((rows, shown), torch.tensor(-torch.inf)).T, rows, KEPT_TOP)  # for each image
    contenders = torch.column_stack([rivals.labels[shown], rows.int()])
    return top_k(torch.column_stack([rivals.scores[shown], scores[rows, shown]]), contenders, KEPT_TOP)


def validation_ranks(decoder: Decoder, trials: Trials, targets: Tensor) -> Ranks:
    """Ranks each validation trial's image among the validation images alone. `targets` is images x tokens x size."""
    images, shown = trials.images.unique(return_inverse=True)
    scores = score_pairs(decoder.for_validation(), trials.betas, targets[images])
    return brain_to_image(scores, shown)


def _trial_ids(loader: Loader) -> Tensor:
    """Lists the session id and the number (trials x 2) of each training and validation trial.

    They are in the order of `TrainingData.shown`, provided that the new sessions are the task's last.
    """
    ids = []
    for split in ("train", "validation"):
        for session in loader.data.sessions:
            numbers = loader.trial_mask(session, split).nonzero()[:, 0] + 1
            ids.append(torch.column_stack([torch.full_like(numbers, session.id), numbers]))
    return torch.cat(ids)


def rank_held_out(folds: Sequence[Decoder], loader: Loader, data: TrainingData) -> HeldOutRanks:
    """Ranks each trial among the images of its fold, with the decoder that left that fold out.

    A trial whose fold has a single image is not ranked, and nor is one of a confounded session.
    """
    shown = data.shown
    fold_of_image = data.folds
    brain_by_fold: list[list[Tensor]] = [[] for _ in folds]
    for trials in data.read_trials():
        for fold, decoder in enumerate(folds):
            brain_by_fold[fold].append(decoder.embed_trials(trials.betas[fold_of_image[trials.images] == fold]))

    rank = torch.zeros_like(shown)
    candidates = torch.zeros_like(shown)
    for fold, decoder in enumerate(folds):
        is_in_fold = fold_of_image[shown] == fold
        images, columns = shown[is_in_fold].unique(return_inverse=True)
        scores = torch.cat(brain_by_fold[fold]) @ decoder.embed_images(data.targets[images]).T
        rank[is_in_fold] = torch.from_numpy(brain_to_image(scores, columns.to(scores.device)).rank)
        candidates[is_in_fold] = len(images)

    trial_ids = _trial_ids(loader)
    scored = torch.tensor([session.id for session in loader.data.sessions if session.is_scored], dtype=torch.int64)
    is_ranked = (candidates > 1) & torch.isin(trial_ids[:, 0], scored)
    sessions, numbers = trial_ids[is_ranked].T
    return HeldOutRanks(
        held_out_session=sessions.numpy(),
        held_out_trial=numbers.numpy(),
        held_out_image=loader.image_ids[shown[is_ranked]].numpy(),
        held_out_rank=rank[is_ranked].numpy(),
        held_out_candidates=candidates[is_ranked].numpy(),
    )


def _average_repeats(betas: Tensor, image_of_trial: Tensor, counts: Tensor) -> Tensor:
    """Averages trials x voxels into images x voxels. `counts` has each image's number of trials."""
    sums = torch.zeros(len(counts), betas.shape[1], device=betas.device)
    for images, batch in zip(image_of_trial.split(_TRIALS_AT_ONCE), betas.split(_TRIALS_AT_ONCE), strict=True):
        add_to_rows(sums, images, batch)
    return sums / counts[:, None].to(sums.device)


class _TestScores:
    """The scores of the test trials against the pool, for single trials and with each image's repeats averaged."""

    def __init__(self, decoder: Decoder, loader: Loader, test: TestTrials, pool: list[int]) -> None:
        self.pool = torch.tensor(sorted(pool), dtype=torch.int64)
        image_ids = loader.image_ids[test.trials.images]
        self.shown = torch.searchsorted(self.pool, image_ids)  # each trial's column in the pool
        self.candidates = loader.targets[loader.rows(self.pool.tolist())]
        image_vectors = decoder.embed_images(self.candidates)
        self.vectors = decoder.embed_trials(test.trials.betas)
        self.single = (self.vectors @ image_vectors.T).cpu()  # trials x pool

        self.distinct, image_of_trial, self.repeats = self.shown.unique(return_inverse=True, return_counts=True)
        self.averaged_vectors = decoder.embed_trials(_average_repeats(test.trials.betas, image_of_trial, self.repeats))
        self.averaged = (self.averaged_vectors @ image_vectors.T).cpu()  # distinct images shown x pool

        forward = brain_to_image(self.single, self.shown)
        backward = image_to_brain(self.single, self.shown)
        self.ranks: dict[str, Any] = {
            "session": test.sessions.numpy(),
            "trial": test.numbers.numpy(),
            "image": image_ids.numpy(),
            "rank": forward.rank,
            "candidates": forward.candidates,
            "trial_rank": backward.rank,
            "trial_candidates": backward.candidates,
            "pool": self.pool.numpy(),
            "averaged_rank": brain_to_image(self.averaged, self.distinct).rank,
        }


def rank_test_trials(decoder: Decoder, loader: Loader, test: TestTrials, pool: list[int]) -> TestRankings:
    """Ranks the test trials in both directions, and keeps the best matches of each, as a version stores them."""
    scores = _TestScores(decoder, loader, test, pool)
    top_scores, top_images = _top_labels(scores.single, scores.pool, KEPT_TOP)
    top_trial_scores, top_trials = _top_trials(scores.single, scores.shown)
    averaged_top_scores, averaged_top_images = _top_labels(scores.averaged, scores.pool, KEPT_TOP)
    targets = scores.candidates if loader.has_places else None
    explained = _explanations(decoder, scores.vectors, scores.single, scores.shown, KEPT_TOP, targets)
    if decoder.calibration and len(scores.shown):
        logits = decoder.logits(scores.averaged, scores.averaged_vectors, scores.repeats)
        averaged = _probabilities(logits, scores.distinct, KEPT_TOP)
        explained["averaged_probability"], explained["averaged_top_probabilities"] = averaged
        inverse_temperature = decoder.calibration.typical_inverse_temperature
        own, best = _trial_probabilities(scores.single, scores.shown, top_trial_scores, inverse_temperature)
        explained["trial_probability"], explained["top_trial_probabilities"] = own.numpy(), best.numpy()
    return TestRankings(
        **scores.ranks,
        **explained,
        top_images=top_images.numpy(),
        top_scores=top_scores.numpy(),
        top_trials=top_trials.numpy(),
        top_trial_scores=top_trial_scores.numpy(),
        averaged_top_images=averaged_top_images.numpy(),
        averaged_top_scores=averaged_top_scores.numpy(),
    )


def rank_step(decoder: Decoder, loader: Loader, test: TestTrials, pool: list[int]) -> dict[str, Any]:
    """Ranks the test trials for a comparison, and returns the fields of `StepRanks` that hold ranks."""
    scores = _TestScores(decoder, loader, test, pool)
    return scores.ranks | {"averaged_trial_rank": image_to_brain(scores.averaged, scores.distinct).rank}


def rank_session(decoder: Decoder, loader: Loader, pool: list[int]) -> ImageRankings:
    """Ranks the pool's images, and the trial's own, for every used trial of the loader's one session."""
    (session,) = loader.data.sessions
    used = loader.trial_mask(session, "train", "validation", "test")
    shown = loader.rows(session.images)[used]
    trials = decoder.embed_trials(loader.z_scored(session)[used])
    scores = (trials @ decoder.embed_images(loader.targets).T).cpu()  # used trials x images

    is_candidate = torch.zeros_like(scores, dtype=torch.bool)
    is_candidate[:, loader.rows(pool)] = True
    is_candidate[torch.arange(len(shown)), shown] = True
    scores = scores.masked_fill(~is_candidate, -torch.inf)

    top_count = min(MAX_TOP, len(pool) + 1)
    top_scores, top_images = _top_labels(scores, loader.image_ids, top_count)
    return ImageRankings(
        session=np.full(len(shown), session.id),
        trial=used.nonzero()[:, 0].numpy() + 1,
        image=loader.image_ids[shown].numpy(),
        rank=brain_to_image(scores, shown).rank,
        candidates=is_candidate.sum(1).numpy(),
        top_images=top_images.numpy(),
        top_scores=top_scores.numpy(),
        **_explanations(decoder, trials, scores, shown, top_count, loader.targets if loader.has_places else None),
    )
