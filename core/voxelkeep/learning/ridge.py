"""Ridge regression from voxels to reduced targets, solved over voxels or over trials, whichever are fewer.

X stands for the betas (trials x voxels), and Y for the targets that the trials showed (trials x components).
"""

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

    sessions: list[str] = field(default_factory=list)  # their keys, in the order in which they were summed
    voxels: str = ""  # "all", or a hash of the voxels that were used
    matrix: Tensor = field(default_factory=lambda: torch.empty(0, 0))  # voxels used x voxels used


def _add_lower_products(matrix: Tensor, rows: Tensor) -> None:
    """Adds `rows @ rows.T` to `matrix` (n x n, for `rows` of n x any).

    Only the lower triangle is done, which halves the work.
    """
    for start in range(0, len(rows), _BLOCK):
        end = start + _BLOCK
        matrix[start:end, :end].addmm_(rows[start:end], rows[:end].T)


def _can_use_all_voxels(trials: int, voxels: int) -> bool:
    fits_over_voxels = voxels <= MOST_UNKNOWNS
    fits_over_trials = trials <= MOST_UNKNOWNS and trials * voxels <= MOST_BETAS
    return fits_over_voxels or fits_over_trials


class Ridge:
    """The equations of a ridge regression, set up once and then solved for any penalty.

    Over voxels they are (X'X + penalty) W = X'Y. Over trials they are (XX' + penalty) A = Y, and W = X'A. Where
    voxels and trials are both too many, only the most informative voxels are used.
    """

    def __init__(
        self,
        sessions: Sequence[TrainingSession],
        reduced: Tensor,
        voxels: int,
        products: VoxelProducts,
        progress: Progress,
    ) -> None:
        """Reads the sessions and sets up the equations.

        `reduced` holds the centred targets (images x components). `products` is brought up to date in place.
        """
        self._sessions = sessions
        self._device = reduced.device
        self.cross = reduced.new_zeros(voxels, reduced.shape[1])  # X'Y, voxels x components
        for index, session in enumerate(sessions):
            progress("reading sessions", 0.4 * index / len(sessions))
            self.cross.addmm_(session.read_betas().to(reduced).T, reduced[session.images])

        trials = sum(len(session) for session in sessions)
        self._selected_voxels: Tensor | None = None  # None where all are used
        self.voxels_used = voxels
        if not _can_use_all_voxels(trials, voxels):
            self._selected_voxels = self._most_informative_voxels()
            self.voxels_used = MOST_UNKNOWNS

        self._betas: Tensor | None = None  # X, which only a solution over trials needs
        if trials < self.voxels_used:
            progress("comparing trials", 0.4)
            self._set_up_over_trials(reduced)
        else:
            self._set_up_over_voxels(products, progress.part(0.4, 1))

    def _set_up_over_trials(self, reduced: Tensor) -> None:
        lengths = [len(session) for session in self._sessions]
        trials = sum(lengths)
        self._betas = reduced.new_empty(trials, self.voxels_used)
        for session, destination in zip(self._sessions, self._betas.split(lengths), strict=True):
            destination.copy_(self._read(session))

        self._matrix = reduced.new_zeros(trials, trials)
        _add_lower_products(self._matrix, self._betas)
        self._right_side = torch.cat([reduced[session.images] for session in self._sessions])

    def _set_up_over_voxels(self, products: VoxelProducts, progress: Progress) -> None:
        self._update_products(products, progress)
        self._matrix = products.matrix
        if self._selected_voxels is None:
            self._right_side = self.cross
        else:
            self._right_side = self.cross[self._selected_voxels.to(self._device)]

    @property
    def unknowns(self) -> int:
        """The number of equations: the trials or the voxels used, whichever are fewer."""
        return len(self._matrix)

    def solve(self, penalty: float) -> Tensor | None:
        """Gives the weights W (voxels x components), which are zero for any voxel that is not used.

        None if the penalty is too small for float32 to factorise.
        """
        # Seen transposed, the lower triangle is an upper one in LAPACK's order, and is factorised in place.
        factor = self._matrix.clone().mT
        factor.diagonal().add_(penalty)
        failed = torch.zeros((), dtype=torch.int32, device=self._device)
        torch.linalg.cholesky_ex(factor, upper=True, out=(factor, failed))
        if failed:
            return None

        half_solved = torch.linalg.solve_triangular(factor.mT, self._right_side, upper=False)
        solution: Tensor = torch.linalg.solve_triangular(factor, half_solved, upper=True)
        if self._betas is not None:
            solution = self._betas.T @ solution
        if self._selected_voxels is None:
            return solution
        weights = torch.zeros_like(self.cross)
        return weights.index_copy_(0, self._selected_voxels.to(self._device), solution)

    def _most_informative_voxels(self) -> Tensor:
        """Lists, in rising order, the voxels that covary most with the targets."""
        strengths = self.cross.square().sum(1)
        strongest = strengths.topk(MOST_UNKNOWNS).indices
        return strongest.sort().values.cpu()

    def _read(self, session: TrainingSession) -> Tensor:
        """Reads a session's betas (trials x voxels used) onto the device, as float32."""
        betas = session.read_betas()
        if self._selected_voxels is not None:
            betas = betas[:, self._selected_voxels]
        return betas.to(self._device).float()

    def _voxels_key(self) -> str:
        if self._selected_voxels is None:
            return "all"
        return hashlib.sha256(self._selected_voxels.numpy().tobytes()).hexdigest()

    def _update_products(self, products: VoxelProducts, progress: Progress) -> None:
        """Adds the sessions that `products` lacks, or sums them all again if it cannot be reused."""
        voxels_key = self._voxels_key()
        session_keys = [session.key for session in self._sessions]
        # Only a prefix is reused, so the sum has the same order, and the same rounding, as a rebuilt one.
        is_prefix = products.sessions == session_keys[: len(products.sessions)]
        if products.voxels != voxels_key or not is_prefix:
            products.sessions = []
            products.voxels = voxels_key
            products.matrix = torch.zeros(self.voxels_used, self.voxels_used, device=self._device)
        products.matrix = products.matrix.to(self._device)

        missing = self._sessions[len(products.sessions) :]
        for index, session in enumerate(missing):
            progress("summing voxel products", index / len(missing))
            _add_lower_products(products.matrix, self._read(session).T)
            products.sessions.append(session.key)
