"""Scores a search: whether it found the image seen, named its class, or found one that looks like it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from voxelkeep.metrics.ranking import brain_to_image, class_scores
from voxelkeep.metrics.retrieval import accuracy, estimate, score
from voxelkeep.progress import Progress
from voxelkeep.searches.results import Figure
from voxelkeep.searches.retrieving import PreparedSearch, Retrieved, first_stage_count
from voxelkeep.text import counted
from voxelkeep.vision.clip import Clip, centre_and_normalise
from voxelkeep.vision.similarity import FeatureNetwork, pixel_likeness

# -- Zero-shot classes, by way of the image retrieved, as in Lite-Mind.


_PROMPT = "An image of {}"
_CLIP_TEMPERATURE = 0.01
_MOST_GUESSES = 5

Guess = tuple[str, float]  # a class and its probability, as a search's result stores them


class Classification:
    """How well CLIP finds that each class describes the first image that each trial retrieved."""

    def __init__(self, clip: Clip, tokens: Tensor, classes: Sequence[str]) -> None:
        """Scores `tokens` (trials x size), the class tokens of those images, against a prompt for each class."""
        prompts = [_PROMPT.format(name) for name in classes]
        self._classes = classes
        self._scores = tokens @ clip.texts(prompts).T / _CLIP_TEMPERATURE  # trials x classes

    def guesses(self) -> list[list[Guess]]:
        """Lists each trial's likeliest classes, best first."""
        count = min(_MOST_GUESSES, len(self._classes))
        best = self._scores.softmax(1).topk(count)
        guesses = []
        for columns, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            names = [self._classes[column] for column in columns]
            guesses.append(list(zip(names, probabilities, strict=True)))
        return guesses

    def figures(self, true_classes: Mapping[int, str | None], groups: Tensor) -> list[Figure]:
        """Scores the trials in `true_classes`, which are by place, if their class could have been chosen.

        `groups` (trials) says which trials are repeats of one image.
        """
        column_of = {name.casefold(): column for column, name in enumerate(self._classes)}
        places = []
        true_columns = []
        for place, true_class in true_classes.items():
            key = (true_class or "").casefold()
            if key in column_of:
                places.append(place)
                true_columns.append(column_of[key])
        if not places:
            return []

        scores = class_scores(self._scores[places], torch.tensor(true_columns), groups[places])
        return [
            Figure(name=f"Class, {name}", estimate=estimate, chance=chance, trials=len(places))
            for name, (estimate, chance) in scores.items()
        ]


# -- How much retrieved images look like the ones seen (Lite-Mind's Table 1b).


_PICTURES_AT_ONCE = 32
_PIXEL_MEASURES = ("Pixel correlation", "SSIM")  # in the order of `pixel_likeness`


@dataclass(frozen=True)
class Side:
    """The distinct pictures that were seen, or those that were retrieved."""

    row_of_trial: Tensor  # trials: which of the pictures is each trial's
    tokens: Tensor  # pictures x size: their class tokens
    open: Callable[[int], Image.Image]  # opens the picture in a row

    def features(self, network: FeatureNetwork, progress: Progress) -> Tensor:
        """Runs a network on the pictures, and gives pictures x features."""
        batches = []
        for rows, part in progress.batches(range(len(self.tokens)), _PICTURES_AT_ONCE):
            part(f"Running {network.name}")
            batches.append(network.features([self.open(row) for row in rows]))
        return torch.cat(batches)


def _feature_figures(
    name: str, seen: Side, retrieved: Side, seen_features: Tensor, retrieved_features: Tensor
) -> list[Figure]:
    """Scores likeness by the correlation of one network's features, which are pictures x features for each side."""
    by_image = centre_and_normalise(retrieved_features) @ centre_and_normalise(seen_features).T
    correlations = by_image[retrieved.row_of_trial]  # trials x seen images
    identification = score(brain_to_image(correlations, seen.row_of_trial))
    if identification is None:
        return []
    two_way = Figure(
        name=f"Two-way in {name}", estimate=identification.two_way, chance=0.5, trials=identification.trials
    )

    with_seen = correlations.gather(1, seen.row_of_trial[:, None])[:, 0]
    mean_with_others = float((correlations.sum(1) - with_seen).mean()) / (len(seen_features) - 1)
    distance = Figure(
        name=f"Correlation distance in {name}",
        estimate=estimate(1 - with_seen.double().numpy(), seen.row_of_trial.numpy()),
        chance=1 - mean_with_others,
        trials=identification.trials,
        is_percent=False,
    )
    return [two_way, distance]


def _pixel_figures(seen: Side, retrieved: Side, progress: Progress) -> list[Figure]:
    """Scores likeness pixel by pixel. Chance is the score of the same retrieved images against other seen ones."""

    @cache
    def compare(seen_row: int, retrieved_row: int) -> tuple[float, float]:
        return pixel_likeness(seen.open(seen_row), retrieved.open(retrieved_row))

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
        figures.append(Figure(name=name, estimate=mean, chance=chance, trials=len(pairs), is_percent=False))
    return figures


def likeness(seen: Side, retrieved: Side, networks: Sequence[FeatureNetwork], progress: Progress) -> list[Figure]:
    """Scores how alike the two sides are: in pixels, in CLIP's class tokens, and in the features of each network."""
    by_pixels, by_networks = progress.split(1, len(networks))
    figures = _pixel_figures(seen, retrieved, by_pixels)
    figures += _feature_figures("CLIP", seen, retrieved, seen.tokens, retrieved.tokens)
    for network, part in by_networks.each(networks):
        on_seen, on_retrieved = part.split(1, 1)
        seen_features = seen.features(network, on_seen)
        retrieved_features = retrieved.features(network, on_retrieved)
        figures += _feature_figures(network.name, seen, retrieved, seen_features, retrieved_features)
    return figures


# -- Scores a search: whether it found the image seen, named its class, or found one that looks like it.


_CLASS_NOTE = "For classes, chance is what always naming the commonest would score. Balanced counts each class alike."


class Scoresheet:
    """A search's figures and the notes on them, in the order in which they were added.

    No trial that the model learned from is scored.
    """

    def __init__(self, search: PreparedSearch, retrieved: Retrieved) -> None:
        self.figures: list[Figure] = []
        self.notes: list[str] = []
        self._search = search
        self._retrieved = retrieved

    def add_hits(self) -> None:
        """Scores how often the image seen came first, over the test trials whose image is in the gallery."""
        trials = self._search.trials
        gallery = self._search.gallery
        if gallery.images is None:
            self.notes.append("The gallery has no pictures, so it is ranked by class token alone. Scores are cosines.")
        elif taken := first_stage_count(self._search):
            self.notes.append(f"The model ranked only the {taken:,} nearest by class token, which may miss its best.")
        test_places = trials.places("test")
        places = [place for place in test_places if self._retrieved.gallery_has_shown[place]]
        if not places:
            return

        hits = self._retrieved.is_shown[places, 0].double().numpy()
        top1 = accuracy(hits, trials.groups[places].numpy())
        chance = 1 / len(gallery.vectors)
        self.figures.append(Figure(name="Image seen, top-1", estimate=top1, chance=chance, trials=len(places)))
        if lacking := len(test_places) - len(places):
            self.notes.append(f"The gallery lacks the image of {counted(lacking, 'other test trial')}.")

    def add_classes(self, classification: Classification, true_classes: Sequence[str | None]) -> None:
        """Scores the classes of test trials and of trials without an image. `true_classes` has one for each trial."""
        trials = self._search.trials
        scorable = {place: true_classes[place] for place in trials.places("test", "no image")}
        figures = classification.figures(scorable, trials.groups)
        unscored = len(scorable)
        if figures:
            self.figures += figures
            self.notes.append(_CLASS_NOTE)
            unscored -= figures[0].trials
        if self._search.request.true_classes and unscored:
            self.notes.append(f"Not scored, for lack of a class among those named: {counted(unscored, 'trial')}.")

    def add_likeness(self, networks: Sequence[FeatureNetwork], progress: Progress) -> None:
        """Scores how much each test trial's image looks like the best other image that the trial retrieved."""
        trials = self._search.trials
        is_shown = self._retrieved.is_shown
        places = [place for place in trials.places("test") if not is_shown[place].all()]
        seen_ids = trials.groups[places]
        if self._search.gallery.images is None or len(seen_ids.unique()) < 2:
            self.notes.append("Likeness needs a gallery with pictures, and test trials of at least two images.")
            return

        first_other = np.argmin(is_shown[places].numpy(), 1)  # the first False of each trial
        seen = _seen_side(self._search, seen_ids)
        retrieved = _retrieved_side(self._search, self._retrieved.rows[places, first_other])
        self.figures += likeness(seen, retrieved, networks, progress)
        self.notes.append("Likeness is that of each test trial's best retrieved image other than the one seen.")


def _seen_side(search: PreparedSearch, image_ids: Tensor) -> Side:
    """Gathers pictures from the study. `image_ids` has one for each trial."""
    distinct_ids, row_of_trial = image_ids.unique(return_inverse=True)
    stimuli = search.context.embedder.stimuli(search.context.images)

    def open_picture(row: int) -> Image.Image:
        image = search.records.images[int(distinct_ids[row])]
        return stimuli.open(image.name)

    tokens = search.tokens[search.loader.rows(distinct_ids.tolist())]
    return Side(row_of_trial, tokens, open_picture)


def _retrieved_side(search: PreparedSearch, gallery_rows: Tensor) -> Side:
    """Gathers pictures from the gallery. `gallery_rows` has one for each trial."""
    gallery = search.gallery
    assert gallery.images
    distinct_rows, row_of_trial = gallery_rows.unique(return_inverse=True)
    stimuli = search.context.embedder.stimuli(gallery.images)

    def open_picture(row: int) -> Image.Image:
        return stimuli.open(gallery.catalogue.names[int(distinct_rows[row])])

    return Side(row_of_trial, gallery.vectors[distinct_rows], open_picture)
