"""Ridge regression from voxels to reduced targets, solved over voxels or over trials, whichever are fewer."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from voxelkeep.learning.trials import TrainingSession
from voxelkeep.progress import Progress

# X'X for this many voxels takes 1.3 GB. NSD's largest visual mask has 17,907.
MOST_UNKNOWNS = 18_000
# Betas that a solution over trials may hold in memory (2 GB).
MOST_BETAS = 500_000_000
_BLOCK = 1024


@dataclass
class VoxelProducts:
    """The lower triangle of X'X over some sessions. Dear to compute, so it is carried between updates."""

    sessions: list[str] = field(default_factory=list)
    voxels: str = ""
    matrix: Tensor = field(default_factory=lambda: torch.empty(0, 0))


def _add_lower_products(matrix: Tensor, rows: Tensor) -> None:
    """matrix += rows @ rows', for the lower triangle only, which halves the work."""
    for start in range(0, len(rows), _BLOCK):
        end = start + _BLOCK
        matrix[start:end, :end].addmm_(rows[start:end], rows[:end].T)


class Ridge:
    def __init__(
        self,
        sessions: Sequence[TrainingSession],
        reduced: Tensor,
        voxels: int,
        products: VoxelProducts,
        progress: Progress,
    ) -> None:
        """`reduced` holds one centred target per image. `products` is brought up to date in place."""
        self._sessions, self._device = sessions, reduced.device
        self.cross = reduced.new_zeros(voxels, reduced.shape[1])  # X'Y
        for index, session in enumerate(sessions):
            progress("reading sessions", 0.4 * index / len(sessions))
            self.cross.addmm_(session.read_betas().to(reduced).T, reduced[session.images])

        trials = sum(map(len, sessions))
        fits = voxels <= MOST_UNKNOWNS or (trials <= MOST_UNKNOWNS and trials * voxels <= MOST_BETAS)
        self._kept = None if fits else self._most_informative_voxels()
        self.voxels_used = voxels if fits else MOST_UNKNOWNS
        self._betas: Tensor | None = None
        if trials < self.voxels_used:
            progress("comparing trials", 0.4)
            self._betas = reduced.new_empty(trials, self.voxels_used)
            for session, rows in zip(sessions, self._betas.split([len(s) for s in sessions]), strict=True):
                rows.copy_(self._read(session))
            self._matrix = reduced.new_zeros(trials, trials)
            _add_lower_products(self._matrix, self._betas)
            self._right = torch.cat([reduced[session.images] for session in sessions])
        else:
            self._matrix = self._update(products, progress.part(0.4, 1))
            self._right = self.cross if self._kept is None else self.cross[self._kept.to(self._device)]

    @property
    def unknowns(self) -> int:
        return len(self._matrix)

    def solve(self, penalty: float) -> Tensor | None:
        """Voxels x components; None if the penalty is too small for float32 to factorise."""
        # Seen transposed, the lower triangle is an upper one in LAPACK's order, and is factorised in place.
        factor = self._matrix.clone().mT
        factor.diagonal().add_(penalty)
        failed = torch.zeros((), dtype=torch.int32, device=self._device)
        torch.linalg.cholesky_ex(factor, upper=True, out=(factor, failed))
        if failed:
            return None
        half = torch.linalg.solve_triangular(factor.mT, self._right, upper=False)
        solution: Tensor = torch.linalg.solve_triangular(factor, half, upper=True)
        if self._betas is not None:
            solution = self._betas.T @ solution
        if self._kept is None:
            return solution
        return torch.zeros_like(self.cross).index_copy_(0, self._kept.to(self._device), solution)

    def _most_informative_voxels(self) -> Tensor:
        return self.cross.square().sum(1).topk(MOST_UNKNOWNS).indices.sort().values.cpu()

    def _read(self, session: TrainingSession) -> Tensor:
        betas = session.read_betas()
        return (betas if self._kept is None else betas[:, self._kept]).to(self._device).float()

    def _update(self, products: VoxelProducts, progress: Progress) -> Tensor:
        voxels = "all" if self._kept is None else hashlib.sha256(self._kept.numpy().tobytes()).hexdigest()
        keys = [session.key for session in self._sessions]
        # Only a prefix is reused, so the sum has the same order, and the same rounding, as a rebuilt one.
        if products.voxels != voxels or products.sessions != keys[: len(products.sessions)]:
            products.sessions, products.voxels = [], voxels
            products.matrix = torch.zeros(self.voxels_used, self.voxels_used, device=self._device)
        products.matrix = products.matrix.to(self._device)
        missing = self._sessions[len(products.sessions) :]
        for index, session in enumerate(missing):
            progress("summing voxel products", index / len(missing))
            _add_lower_products(products.matrix, self._read(session).T)
            products.sessions.append(session.key)
        return products.matrix
