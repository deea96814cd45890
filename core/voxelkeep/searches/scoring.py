"""Scores a search: whether it found the image that was seen, named its class, or found a similar image.

Zero-shot classification and the measures of similarity follow Lite-Mind, whose Table 1b has the latter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from voxelkeep import vision  # Its networks for similarity are slow to import, and seldom needed.
from voxelkeep.io.stimuli import Stimuli
from voxelkeep.metrics.ranking import brain_to_image, class_scores
from voxelkeep.metrics.retrieval import accuracy, estimate, score
from voxelkeep.progress import Progress
from voxelkeep.searches.results import SearchScore
from voxelkeep.searches.retrieving import PreparedSearch, Retrieved, class_tokens, first_stage_count
from voxelkeep.text import counted
from voxelkeep.vision.clip import Clip, centre_and_normalise

_PROMPT = "An image of {}"
_CLIP_TEMPERATURE = 0.01
_MAX_GUESSES = 5
_IMAGES_AT_ONCE = 32
_PIXEL_MEASURES = ("Pixel correlation", "SSIM")  # in the order of `pixel_similarity`
_CLASS_NOTE = (
    "For classes, chance is the score of always choosing the most common class. Balanced accuracy weights all "
    "classes equally."
)

Guess = tuple[str, float]  # a class and its probability, as a search's result stores them


class Classification:
    """Zero-shot classification, by CLIP, of the first image that each trial retrieved."""

    def __init__(self, clip: Clip, tokens: Tensor, classes: Sequence[str]) -> None:
        """Scores `tokens` (trials x size), the class tokens of those images, against a prompt for each class."""
        prompts = [_PROMPT.format(name) for name in classes]
        self._classes = classes
        self._scores = tokens @ clip.texts(prompts).T / _CLIP_TEMPERATURE  # trials x classes

    def guesses(self) -> list[list[Guess]]:
        """Lists each trial's likeliest classes, best first."""
        count = min(_MAX_GUESSES, len(self._classes))
        best = self._scores.softmax(1).topk(count)
        guesses = []
        for columns, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            names = [self._classes[column] for column in columns]
            guesses.append(list(zip(names, probabilities, strict=True)))
        return guesses

    def figures(self, true_classes: Mapping[int, str | None], groups: Tensor) -> list[SearchScore]:
        """Scores the trials in `true_classes` (by row) whose class is among the choices.

        `groups` (trials) says which trials are repeats of one image.
        """
        column_of = {name.casefold(): column for column, name in enumerate(self._classes)}
        rows = []
        true_columns = []
        for row, true_class in true_classes.items():
            key = (true_class or "").casefold()
            if key in column_of:
                rows.append(row)
                true_columns.append(column_of[key])
        if not rows:
            return []

        scores = class_scores(self._scores[rows], torch.tensor(true_columns), groups[rows])
        return [
            SearchScore(name=f"Class, {name}", estimate=estimate, chance=chance, trials=len(rows))
            for name, (estimate, chance) in scores.items()
        ]


@dataclass(frozen=True)
class _ImageSet:
    """The distinct images that were seen, or those that were retrieved."""

    row_of_trial: Tensor  # each trial's row among the images
    tokens: Tensor  # images x size: their class tokens
    names: list[str]
    stimuli: Stimuli

    def open(self, row: int) -> Image.Image:
        return self.stimuli.open(self.names[row])

    def features(self, network: vision.FeatureNetwork, progress: Progress) -> Tensor:
        """Runs a network on the images, and returns images x features."""
        batches = []
        for rows, part in progress.batches(range(len(self.tokens)), _IMAGES_AT_ONCE):
            part(f"Running {network.name}")
            batches.append(network.features([self.open(row) for row in rows]))
        return torch.cat(batches)


def _feature_figures(
    name: str, seen: _ImageSet, retrieved: _ImageSet, seen_features: Tensor, retrieved_features: Tensor
) -> list[SearchScore]:
    """Scores pairwise identification and correlation distance in one network's features (images x features)."""
    by_image = centre_and_normalise(retrieved_features) @ centre_and_normalise(seen_features).T
    correlations = by_image[retrieved.row_of_trial]  # trials x seen images
    identification = score(brain_to_image(correlations, seen.row_of_trial))
    if identification is None:
        return []
    two_way = SearchScore(
        name=f"Pairwise accuracy in {name}", estimate=identification.two_way, chance=0.5, trials=identification.trials
    )

    with_seen = correlations.gather(1, seen.row_of_trial[:, None])[:, 0]
    mean_with_others = float((correlations.sum(1) - with_seen).mean()) / (len(seen_features) - 1)
    distance = SearchScore(
        name=f"Correlation distance in {name}",
        estimate=estimate(1 - with_seen.double().numpy(), seen.row_of_trial.numpy()),
        chance=1 - mean_with_others,
        trials=identification.trials,
        is_percent=False,
    )
    return [two_way, distance]


def _pixel_figures(seen: _ImageSet, retrieved: _ImageSet, progress: Progress) -> list[SearchScore]:
    """Scores pixel correlation and SSIM. Chance is the score of the same retrieved images against other seen ones."""

    @cache
    def compare(seen_row: int, retrieved_row: int) -> tuple[float, float]:
        return vision.pixel_similarity(seen.open(seen_row), retrieved.open(retrieved_row))

    seen_count = len(seen.tokens)
    pairs = list(zip(seen.row_of_trial.tolist(), retrieved.row_of_trial.tolist(), strict=True))
    with_seen = []
    with_other = []
    for seen_row, retrieved_row in progress.track(pairs, "Comparing pixels"):
        other_row = (seen_row + seen_count // 2) % seen_count
        with_seen.append(compare(seen_row, retrieved_row))
        with_other.append(compare(other_row, retrieved_row))

    figures = []
    for column, name in enumerate(_PIXEL_MEASURES):
        values = np.array(with_seen)[:, column]
        chance = np.array(with_other)[:, column].mean()
        mean = estimate(values, seen.row_of_trial.numpy())
        figures.append(SearchScore(name=name, estimate=mean, chance=chance, trials=len(pairs), is_percent=False))
    return figures


def _similarity_figures(
    seen: _ImageSet, retrieved: _ImageSet, networks: Sequence[vision.FeatureNetwork], progress: Progress
) -> list[SearchScore]:
    """Scores the similarity of the seen and the retrieved images in pixels, in CLIP, and in each of `networks`."""
    by_pixels, by_networks = progress.split(1, len(networks))
    figures = _pixel_figures(seen, retrieved, by_pixels)
    figures += _feature_figures("CLIP", seen, retrieved, seen.tokens, retrieved.tokens)
    for network, part in by_networks.each(networks):
        on_seen, on_retrieved = part.split(1, 1)
        seen_features = seen.features(network, on_seen)
        retrieved_features = retrieved.features(network, on_retrieved)
        figures += _feature_figures(network.name, seen, retrieved, seen_features, retrieved_features)
    return figures


class Scoresheet:
    """Collects a search's scores and the notes on them. Trials that the model was trained on are never scored."""

    def __init__(self, search: PreparedSearch, retrieved: Retrieved) -> None:
        self.figures: list[SearchScore] = []
        self.notes: list[str] = []
        self._search = search
        self._retrieved = retrieved

    def add_hits(self) -> None:
        """Scores how often the image seen came first, over the test trials whose image is in the gallery."""
        trials = self._search.trials
        gallery = self._search.gallery
        if gallery.images is None:
            self.notes.append(
                "The gallery has embeddings only, so it is ranked by class token alone. Scores are cosine similarities."
            )
        elif taken := first_stage_count(self._search):
            self.notes.append(
                f"The model ranked only the {taken:,} nearest images by class token, so its best match may have been "
                "missed."
            )
        if trials.rows("confounded"):
            self.notes.append("The images of this session are confounded with time, so its trials are not scored.")
        test_rows = trials.rows("test")
        rows = [row for row in test_rows if self._retrieved.gallery_has_shown[row]]
        if not rows:
            return

        hits = self._retrieved.is_shown[rows, 0].double().numpy()
        top1 = accuracy(hits, trials.groups[rows].numpy())
        chance = 1 / len(gallery)
        self.figures.append(SearchScore(name="Image seen, top-1", estimate=top1, chance=chance, trials=len(rows)))
        if lacking := len(test_rows) - len(rows):
            self.notes.append(f"The gallery lacks the image of {counted(lacking, 'other test trial')}.")

    def add_classes(self, classification: Classification, true_classes: Sequence[str | None]) -> None:
        """Scores the classes of test trials and of trials without an image. `true_classes` has one for each trial."""
        trials = self._search.trials
        scorable = {row: true_classes[row] for row in trials.rows("test", "no image")}
        figures = classification.figures(scorable, trials.groups)
        unscored = len(scorable)
        if figures:
            self.figures += figures
            self.notes.append(_CLASS_NOTE)
            unscored -= figures[0].trials
        if self._search.request.true_classes and unscored:
            self.notes.append(
                "Not scored, because the true class is missing or not among the chosen classes: "
                f"{counted(unscored, 'trial')}."
            )

    def add_similarity(self, networks: Sequence[vision.FeatureNetwork], progress: Progress) -> None:
        """Scores the similarity of each test trial's image and the best other image that the trial retrieved."""
        trials = self._search.trials
        is_shown = self._retrieved.is_shown
        rows = [row for row in trials.rows("test") if not is_shown[row].all()]
        seen_ids = trials.groups[rows]
        if self._search.gallery.images is None or len(seen_ids.unique()) < 2:
            self.notes.append(
                "Similarity scores need a gallery with image files, and test trials of at least two images."
            )
            return

        first_other = np.argmin(is_shown[rows].numpy(), 1)  # the first False of each trial
        seen = _seen_images(self._search, seen_ids, progress.paused())
        retrieved = _retrieved_images(self._search, self._retrieved.rows[rows, first_other])
        self.figures += _similarity_figures(seen, retrieved, networks, progress)
        self.notes.append(
            "Similarity is measured between the image seen and the best other image retrieved for each test trial."
        )


def _seen_images(search: PreparedSearch, image_ids: Tensor, progress: Progress) -> _ImageSet:
    distinct, row_of_trial = image_ids.unique(return_inverse=True)
    tokens = class_tokens(search.context, distinct.tolist(), progress)
    names = [search.records.images[image].name for image in distinct.tolist()]
    return _ImageSet(row_of_trial, tokens, names, search.context.embedder.stimuli(search.context.images))


def _retrieved_images(search: PreparedSearch, gallery_rows: Tensor) -> _ImageSet:
    gallery = search.gallery
    assert gallery.images
    distinct, row_of_trial = gallery_rows.unique(return_inverse=True)
    names = [gallery.catalogue.names[row] for row in distinct.tolist()]
    return _ImageSet(row_of_trial, gallery.vectors[distinct], names, search.context.embedder.stimuli(gallery.images))
