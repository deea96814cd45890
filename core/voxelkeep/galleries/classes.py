"""Zero-shot classes, by way of the image retrieved, as in Lite-Mind."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from voxelkeep.galleries.results import Figure
from voxelkeep.scoring.classes import class_scores
from voxelkeep.vision.clip import Clip

_PROMPT = "An image of {}"
_CLIP_TEMPERATURE = 0.01
_LISTED = 5


class Classified:
    def __init__(self, clip: Clip, tokens: Tensor, classes: Sequence[str]) -> None:
        """`tokens` are those of each trial's first image."""
        self._classes = classes
        self._scores = tokens @ clip.texts([_PROMPT.format(name) for name in classes]).T / _CLIP_TEMPERATURE

    def guesses(self) -> list[list[tuple[str, float]]]:
        chances, best = self._scores.softmax(1).topk(min(_LISTED, len(self._classes)))
        return [
            [(self._classes[index], chance) for index, chance in zip(*line, strict=True)]
            for line in zip(best.tolist(), chances.tolist(), strict=True)
        ]

    def figures(self, truth: Mapping[int, str | None], groups: Tensor) -> list[Figure]:
        """Over the trials in `truth` whose class could have been chosen."""
        column = {name.casefold(): place for place, name in enumerate(self._classes)}
        known = {trial: column[key] for trial, name in truth.items() if (key := (name or "").casefold()) in column}
        if not known:
            return []
        found = class_scores(self._scores[list(known)], torch.tensor(list(known.values())), groups[list(known)])
        return [
            Figure(name=f"Class, {name}", estimate=value, chance=chance, trials=len(known))
            for name, (value, chance) in found.items()
        ]
