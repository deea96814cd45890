"""Ways to work through large matrices."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

BLOCK_ROWS = 256
_LARGE_PRODUCT = 50_000_000  # multiplications


def evenly_spaced(values: Tensor, most: int) -> Tensor:
    """Picks up to `most` of `values`, at even steps from the first to the last."""
    places = torch.linspace(0, len(values) - 1, min(len(values), most), dtype=torch.float64)
    return values[places.round().long()]


def in_blocks(rows: Tensor, device: torch.device, picked: Tensor | None = None) -> Iterator[Tensor]:
    """Yields some of `rows` at a time, as float32 on `device`. Each block may be changed, and lasts until the next.

    With `picked`, only the rows that it names are yielded. The blocks share one buffer,
    since fresh memory can cost more than the arithmetic that is done on it.
    """
    buffer = torch.empty(min(len(rows), BLOCK_ROWS), rows.shape[1], device=device)
    blocks = rows.split(BLOCK_ROWS) if picked is None else (rows[some] for some in picked.split(BLOCK_ROWS))
    for block in blocks:
        yield buffer[: len(block)].copy_(block.to(device))  # Else the host would widen it, and send twice the bytes.


def add_to_rows(sums: Tensor, rows: Tensor, values: Tensor) -> None:
    """Adds each of `values` to its row of `sums`, in a fixed order, so that a second run gives the same."""
    rows = rows.to(sums.device)
    values = values.to(sums.device).to(sums.dtype)
    if sums.is_cpu:
        sums.index_add_(0, rows, values)
    else:  # Each of the two has a fixed order only on its own kind of device.
        sums.index_put_((rows,), values, accumulate=True)


def inner_products(rows: Tensor, others: Tensor) -> Tensor:
    """Gives `rows @ others.T`. A large product on a CPU goes through oneDNN, which is twice as fast on AMD's."""
    is_large = rows.numel() * len(others) >= _LARGE_PRODUCT
    if not (is_large and rows.is_cpu and torch.backends.mkldnn.is_available()):
        return rows @ others.T
    return torch.nn.functional.linear(rows.to_mkldnn(), others.to_mkldnn()).to_dense()


def row_products(rows: Tensor) -> Tensor:
    """Gives `rows @ rows.T` for half the work, by mirroring its lower triangle."""
    products = rows.new_zeros(len(rows), len(rows))
    for start in range(0, len(rows), BLOCK_ROWS):
        end = start + BLOCK_ROWS
        products[start:end, :end] = rows[start:end] @ rows[:end].T
    return products.tril() + products.tril(-1).T


def solve_ridge(gram: Tensor, cross: Tensor, penalty: Tensor | float) -> Tensor:
    """Computes the ridge coefficients (X'X + λI)⁻¹X'Y from `gram` = X'X and `cross` = X'Y, or from batches of them.

    The system is solved in float64, and the result is float32.
    """
    regularised = gram.to(torch.float64, copy=True)
    regularised.diagonal(dim1=-2, dim2=-1).add_(penalty)
    coefficients: Tensor = torch.linalg.solve(regularised, cross.double())
    return coefficients.float()


def procrustes_rotation(source: Tensor, target: Tensor) -> Tensor:
    """Finds the orthogonal R that minimises |source R - target|. It is UV' for the SVD source' target = USV'."""
    left, _, right = torch.linalg.svd((source.T @ target).cpu().double())
    rotation: Tensor = left @ right
    return rotation.float().to(source.device)


def column_squares(rows: Tensor) -> Tensor:
    """Sums the squares of each column."""
    sums = torch.zeros(rows.shape[1], device=rows.device)
    for block in in_blocks(rows, rows.device):
        sums += block.square_().sum(0)
    return sums


# -- Principal components of the learned images' targets.


# More images barely change the leading components, and the cost is cubic.
_MOST_IMAGES = 1536


@dataclass(frozen=True)
class Components:
    """The directions in which flattened targets vary most."""

    mean: Tensor  # target size, which is tokens·size
    basis: Tensor  # target size x components

    def reduce(self, targets: Tensor) -> Tensor:
        """Projects `targets` (images x tokens x size) onto the components, which gives images x components."""
        basis = self.basis.T.contiguous()
        blocks = in_blocks(targets.flatten(1), self.mean.device)
        return torch.cat([inner_products(block.sub_(self.mean), basis) for block in blocks])


def fit_components(targets: Tensor, images: Tensor, count: int, device: torch.device) -> Components:
    """Finds up to `count` components of the rows of `targets` (images x tokens x size) that `images` names.

    They depend only on which `images` there are, not on the order in which they were shown.
    """
    rows = evenly_spaced(images.unique(), _MOST_IMAGES)
    sample = targets[rows].flatten(1).to(device).float()
    mean = sample.mean(0)
    sample -= mean

    # The matrix is images x images, so its size does not grow with the targets'. The largest eigenvalues come last.
    eigenvalues, eigenvectors = torch.linalg.eigh(row_products(sample))
    rank = int((eigenvalues > 1e-5 * eigenvalues[-1]).sum())
    components = max(1, min(count, rank))
    singular_values = eigenvalues[-components:].clamp(min=1e-12).sqrt()
    basis = sample.T @ (eigenvectors[:, -components:] / singular_values)
    return Components(mean, basis)
