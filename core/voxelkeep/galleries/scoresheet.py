"""Scores a search: whether it found the image seen, named its class, or found one that looks like it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from voxelkeep import wording
from voxelkeep.galleries.classes import Classification
from voxelkeep.galleries.likeness import Side, likeness
from voxelkeep.galleries.preparing import PreparedSearch
from voxelkeep.galleries.results import Figure
from voxelkeep.galleries.retrieving import Retrieved, first_stage_count
from voxelkeep.progress import Progress
from voxelkeep.scoring.accuracy import accuracy
from voxelkeep.vision.networks import FeatureNetwork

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
            self.notes.append(f"The gallery lacks the image of {wording.counted(lacking, 'other test trial')}.")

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
            self.notes.append(
                f"Not scored, for lack of a class among those named: {wording.counted(unscored, 'trial')}."
            )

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
