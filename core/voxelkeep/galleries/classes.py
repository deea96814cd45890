"""Zero-shot classes, by way of the image retrieved, as in Lite-Mind."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from voxelkeep.galleries.results import Figure
from voxelkeep.scoring.classes import class_scores
from voxelkeep.vision.clip import Clip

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
