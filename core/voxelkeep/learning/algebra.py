"""Linear algebra that the models share: products of large matrices, ridge regression, Procrustes alignment and PCA."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

BLOCK_ROWS = 256
_LARGE_PRODUCT = 50_000_000  # multiplications
# On AMD's chips torch's default library leaves AVX-512 unused, and oneDNN is twice as fast. Otherwise it is slower.
_PREFERS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_TRIANGLE_BLOCK = 64
_ROWS_FOR_FORMS = 2048
_MAX_PCA_IMAGES = 1536  # More images barely change the leading components, and the cost is cubic.


def evenly_spaced(values: Tensor, count: int) -> Tensor:
    """Picks up to `count` of `values`, at even steps from the first to the last."""
    places = torch.linspace(0, len(values) - 1, min(len(values), count), dtype=torch.float64)
    return values[places.round().long()]


def in_blocks(rows: Tensor, device: torch.device, picked: Tensor | None = None) -> Iterator[Tensor]:
    """Yields `rows`, or those that `picked` names, in float32 blocks on `device`.

    A block may be changed in place, and is valid until the next one. The blocks share one buffer, because allocating
    memory can cost more than the arithmetic.
    """
    buffer = torch.empty(min(len(rows), BLOCK_ROWS), rows.shape[1], device=device)
    blocks = rows.split(BLOCK_ROWS) if picked is None else (rows[some] for some in picked.split(BLOCK_ROWS))
    for block in blocks:
        yield buffer[: len(block)].copy_(block.to(device))  # Converting on the host would double the transfer.


def add_to_rows(sums: Tensor, rows: Tensor, values: Tensor) -> None:
    """Adds each of `values` to its row of `sums`, in a fixed order, so that the result is reproducible."""
    rows = rows.to(sums.device)
    values = values.to(sums.device).to(sums.dtype)
    if sums.is_cpu:
        sums.index_add_(0, rows, values)
    else:  # `index_add_` is deterministic only on a CPU, and `index_put_` only on a GPU.
        sums.index_put_((rows,), values, accumulate=True)


def inner_products(rows: Tensor, others: Tensor) -> Tensor:
    """Computes `rows @ others.T`. A large product goes through oneDNN on a CPU where that is faster."""
    is_large = rows.numel() * len(others) >= _LARGE_PRODUCT
    if not (is_large and rows.is_cpu and _PREFERS_ONEDNN):
        return rows @ others.T
    return torch.nn.functional.linear(rows.to_mkldnn(), others.to_mkldnn()).to_dense()


def row_products(rows: Tensor) -> Tensor:
    """Computes the Gram matrix `rows @ rows.T` for half the work, by mirroring its lower triangle."""
    products = rows.new_zeros(len(rows), len(rows))
    for start in range(0, len(rows), BLOCK_ROWS):
        end = start + BLOCK_ROWS
        products[start:end, :end] = rows[start:end] @ rows[:end].T
    return products.tril() + products.tril(-1).T


def quadratic_forms(rows: Tensor, symmetric: Tensor) -> Tensor:
    """Computes x'Mx for each of `rows` and each of a batch of `symmetric` matrices, as matrices x rows.

    Only the blocks on and below a matrix's diagonal are multiplied, which on a CPU saves over a third of the work.
    """
    size = rows.shape[1]
    width = _TRIANGLE_BLOCK if rows.is_cpu else max(size, 1)
    forms = rows.new_zeros(len(symmetric), len(rows))
    for start in range(0, size, width):
        end = min(start + width, size)
        strips = symmetric[:, start:end, :end].clone()
        strips[:, :, :start] *= 2  # They also stand for their mirror images.
        for some, sums in zip(rows.split(_ROWS_FOR_FORMS), forms.split(_ROWS_FOR_FORMS, 1), strict=True):
            products = inner_products(some[:, :end].contiguous(), strips.flatten(0, 1))
            by_matrix = products.unflatten(1, strips.shape[:2])
            sums += (by_matrix @ some[:, start:end, None])[:, :, 0].T
    return forms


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
    """Sums the squares of each column, without a full-size copy."""
    sums = torch.zeros(rows.shape[1], device=rows.device)
    for block in in_blocks(rows, rows.device):
        sums += block.square_().sum(0)
    return sums


@dataclass(frozen=True)
class Components:
    """The principal components of flattened targets."""

    mean: Tensor  # target size, which is tokens·size
    basis: Tensor  # target size x components

    def reduce(self, targets: Tensor) -> Tensor:
        """Projects `targets` (images x tokens x size) onto the components, which gives images x components."""
        basis = self.basis.T.contiguous()
        blocks = in_blocks(targets.flatten(1), self.mean.device)
        return torch.cat([inner_products(block.sub_(self.mean), basis) for block in blocks])


def fit_components(targets: Tensor, images: Tensor, count: int, device: torch.device) -> Components:
    """Finds up to `count` principal components of the rows `images` of `targets` (images x tokens x size).

    The components depend only on the set of images, and not on their order or their repeats.
    """
    rows = evenly_spaced(images.unique(), _MAX_PCA_IMAGES)
    sample = targets[rows].flatten(1).to(device).float()
    mean = sample.mean(0)
    sample -= mean

    # The Gram matrix is images x images, however large a target is. The largest eigenvalues come last.
    eigenvalues, eigenvectors = torch.linalg.eigh(row_products(sample))
    rank = int((eigenvalues > 1e-5 * eigenvalues[-1]).sum())
    components = max(1, min(count, rank))
    singular_values = eigenvalues[-components:].clamp(min=1e-12).sqrt()
    basis = sample.T @ (eigenvectors[:, -components:] / singular_values)
    return Components(mean, basis)
