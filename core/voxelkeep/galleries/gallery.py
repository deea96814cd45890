"""Retrieves from a gallery: first by class token, then among those candidates by the model's own score."""

from dataclasses import dataclass, field
from pathlib import Path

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


@dataclass(frozen=True)
class Gallery:
    vectors: Tensor
    catalogue: Catalogue
    images: Path | None
    embedder: Embedder
    stored: dict[TargetKind, Tensor] = field(default_factory=dict)  # targets that the study has itself

    def targets(self, kind: TargetKind, rows: Tensor, progress: Progress) -> Tensor:
        if kind in self.stored:
            return self.stored[kind][rows]
        assert self.images and self.catalogue.identities
        pairs = [(self.catalogue.identities[row], self.catalogue.names[row]) for row in rows.tolist()]
        return torch.from_numpy(self.embedder.embed(kind, self.images, pairs, progress))

    def search(
        self, queries: Tensor, brain: Tensor, decoder: Decoder, kind: TargetKind, count: int, progress: Progress
    ) -> tuple[Tensor, Tensor]:
        """The scores and rows of each trial's `count` candidates, best first. Without pictures, by cosine alone."""
        progress("Searching the gallery", 0)
        scores, rows = nearest(normalize(queries).to(brain.device), self.vectors, count)
        if self.images is None:
            return scores, rows
        chunks = rows.unique().split(_IMAGES_AT_ONCE)
        for index, chunk in enumerate(chunks):
            part = progress.part(index / len(chunks), (index + 1) / len(chunks))
            part("Ranking the candidates", 0)
            own = (brain @ decoder.embed_images(self.targets(kind, chunk, part)).T).cpu()
            places = torch.searchsorted(chunk, rows).clamp(max=len(chunk) - 1)
            scores = torch.where(chunk[places] == rows, own.gather(1, places), scores)
        scores, order = scores.sort(descending=True, stable=True)
        return scores, rows.gather(1, order)
