"""Orthogonal matching pursuit for many signals at once."""

import torch
from torch import Tensor

SIGNALS_AT_ONCE = 256
NEGLIGIBLE = 1e-8


def sparse_codes(atoms: Tensor, signals: Tensor, sparsity: int) -> Tensor:
    """(m, K) codes with at most `sparsity` non-zeros, so that `codes @ atoms` is near `signals`.

    Args:
        atoms: (K, d) rows of unit length, in float64.
        signals: (m, d)

    Example:
        >>> sparse_codes(torch.eye(3), torch.tensor([[1.0, -3.0, 2.0]]), 2).tolist()
        [[0.0, -3.0, 2.0]]
    """
    gram, steps = atoms @ atoms.T, min(sparsity, *atoms.shape)
    return torch.cat([_pursue(gram, block @ atoms.T, steps) for block in signals.split(SIGNALS_AT_ONCE)])


def _pursue(gram: Tensor, correlations: Tensor, steps: int) -> Tensor:
    """Each chosen atom is orthogonalised against the earlier ones, which refits every coefficient for free."""
    m, atoms = correlations.shape
    signal = torch.arange(m, device=gram.device)
    basis = gram.new_zeros(m, steps, atoms)  # the orthonormal directions' products with every atom
    along = gram.new_zeros(m, steps)
    support = signal.new_zeros(m, steps)
    floor = NEGLIGIBLE * correlations.abs().amax(1)
    for step in range(steps):
        # A used atom is orthogonal to the residual, so it wins only once the signal is fully explained.
        size, atom = correlations.abs().max(1)
        earlier = basis[:, :step]
        direction = gram[atom] - (earlier[signal, :, atom][:, None] @ earlier)[:, 0]
        length = direction[signal, atom]
        scale = torch.where((size > floor) & (length > NEGLIGIBLE), length.rsqrt(), 0)
        basis[:, step] = direction * scale[:, None]
        along[:, step], support[:, step] = correlations[signal, atom] * scale, atom
        correlations = correlations.addcmul(along[:, step, None], basis[:, step], value=-1)
    triangle = basis.gather(2, support[:, None].expand(m, steps, steps))
    pivots = triangle.diagonal(dim1=1, dim2=2)
    pivots.masked_fill_(pivots == 0, 1)  # a step that added nothing gets the coefficient 0
    coefficients = torch.linalg.solve_triangular(triangle, along[..., None], upper=True)[..., 0]
    return torch.zeros_like(correlations).index_put_((signal[:, None], support), coefficients, accumulate=True)
