"""Retrieves from a gallery: first by class token, then among those candidates by the model's own score."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.galleries.files import Catalogue
from voxelkeep.learning.decoders import Decoder
from voxelkeep.progress import Progress
from voxelkeep.recipes import TargetKind
from voxelkeep.scoring.nearest import nearest
from voxelkeep.tasks.embedding import Embedder

_IMAGES_AT_ONCE = 512


class Candidates(NamedTuple):
    """The images that each trial retrieved, best first. Both tensors are trials x candidates."""

    scores: Tensor
    rows: Tensor  # in the gallery


@dataclass(frozen=True)
class Gallery:
    """Images to search among: an indexed gallery, or the study's test images."""

    vectors: Tensor  # images x size: class tokens of unit length
    catalogue: Catalogue
    images: Path | None  # where the pictures are, if it has any
    embedder: Embedder
    stored_targets: dict[TargetKind, Tensor] = field(default_factory=dict)  # those that the study has itself

    def search(
        self, queries: Tensor, brain: Tensor, decoder: Decoder, kind: TargetKind, count: int, progress: Progress
    ) -> Candidates:
        """Takes the `count` images nearest to each of `queries` (trials x size), and ranks them by the decoder's score.

        `brain` (trials x dimensions) is the same trials, as the decoder embeds them. A gallery without pictures is
        ranked by cosine alone.
        """
        progress("Searching the gallery", 0)
        scores, rows = nearest(normalize(queries).to(brain.device), self.vectors, count)
        if self.images is None:
            return Candidates(scores, rows)

        chunks = rows.unique().split(_IMAGES_AT_ONCE)
        for index, chunk in enumerate(chunks):
            chunk_progress = progress.part(index / len(chunks), (index + 1) / len(chunks))
            chunk_progress("Ranking the candidates", 0)
            chunk_scores = (brain @ decoder.embed_images(self._targets(kind, chunk, chunk_progress)).T).cpu()
            # The chunk is sorted, so a binary search finds each candidate's column, if it has one.
            columns = torch.searchsorted(chunk, rows).clamp(max=len(chunk) - 1)
            is_in_chunk = chunk[columns] == rows
            scores = torch.where(is_in_chunk, chunk_scores.gather(1, columns), scores)

        scores, order = scores.sort(descending=True, stable=True)
        return Candidates(scores, rows.gather(1, order))

    def _targets(self, kind: TargetKind, rows: Tensor, progress: Progress) -> Tensor:
        """Gives the targets (rows x tokens x size) of some images, from CLIP unless the study has them."""
        if kind in self.stored_targets:
            return self.stored_targets[kind][rows]
        assert self.images and self.catalogue.identities
        pictures = [(self.catalogue.identities[row], self.catalogue.names[row]) for row in rows.tolist()]
        return torch.from_numpy(self.embedder.embed(kind, self.images, pictures, progress))
