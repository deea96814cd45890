"""Retrieves from a gallery by the model's own score: among all its images, or among the nearest by class token."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.galleries.files import Catalogue
from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.left_out import image_key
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

    def search_whole(
        self, brain: Tensor, decoder: Decoder, kind: TargetKind, count: int, progress: Progress
    ) -> Candidates:
        """Scores every picture against `brain` (trials x dimensions), and keeps each trial's `count` best."""
        best = Candidates(torch.zeros(len(brain), 0), torch.zeros(len(brain), 0, dtype=torch.int64))
        for chunk, chunk_scores in self._scores(torch.arange(len(self.vectors)), brain, decoder, kind, progress):
            scores = torch.cat([best.scores, chunk_scores], 1)
            rows = torch.cat([best.rows, chunk.expand(len(brain), -1)], 1)
            scores, columns = scores.topk(min(count, scores.shape[1]))
            best = Candidates(scores, rows.gather(1, columns))
        return best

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

        for chunk, chunk_scores in self._scores(rows.unique(), brain, decoder, kind, progress):
            # The chunk is sorted, so a binary search finds each candidate's column, if it has one.
            columns = torch.searchsorted(chunk, rows).clamp(max=len(chunk) - 1)
            is_in_chunk = chunk[columns] == rows
            scores = torch.where(is_in_chunk, chunk_scores.gather(1, columns), scores)

        scores, order = scores.sort(descending=True, stable=True)
        return Candidates(scores, rows.gather(1, order))

    def _scores(
        self, rows: Tensor, brain: Tensor, decoder: Decoder, kind: TargetKind, progress: Progress
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields some of `rows` at a time, with their scores (trials x those rows).

        A picture that the model has learned is scored as if it had been left out. Otherwise it would win too often.
        """
        identities = self.catalogue.identities
        assert identities
        chunks = rows.split(_IMAGES_AT_ONCE)
        for index, chunk in enumerate(chunks):
            chunk_progress = progress.part(index / len(chunks), (index + 1) / len(chunks))
            chunk_progress("Ranking the candidates", 0)
            keys = torch.tensor([image_key(identities[row]) for row in chunk.tolist()])
            vectors = decoder.embed_as_unseen(self._targets(kind, chunk, chunk_progress), keys)
            yield chunk, (brain @ vectors.T).cpu()

    def _targets(self, kind: TargetKind, rows: Tensor, progress: Progress) -> Tensor:
        """Gives the targets (rows x tokens x size) of some images, from CLIP unless the study has them."""
        if kind in self.stored_targets:
            return self.stored_targets[kind][rows]
        assert self.images and self.catalogue.identities
        pictures = [(self.catalogue.identities[row], self.catalogue.names[row]) for row in rows.tolist()]
        return torch.from_numpy(self.embedder.embed(kind, self.images, pictures, progress))
