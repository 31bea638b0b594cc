"""Orthogonal matching pursuit for many signals at once."""

import torch
from torch import Tensor

SIGNALS_PER_BLOCK = 256
NEGLIGIBLE = 1e-8


def sparse_codes(atoms: Tensor, signals: Tensor, sparsity: int) -> Tensor:
    """(m, K) sparse codes for which `codes @ atoms` is near `signals`.

    Args:
        atoms: (K, d) the dictionary: rows of unit length, in float64.
        signals: (m, d)
        sparsity: the most non-zero entries in a code.

    Example:
        >>> sparse_codes(torch.eye(3), torch.tensor([[1.0, -3.0, 2.0]]), 2).tolist()
        [[0.0, -3.0, 2.0]]
    """
    gram = atoms @ atoms.T
    steps = min(sparsity, *atoms.shape)
    return torch.cat([_pursue(gram, block @ atoms.T, steps) for block in signals.split(SIGNALS_PER_BLOCK)])


def _pursue(gram: Tensor, correlations: Tensor, steps: int) -> Tensor:
    """(m, K) codes from the atoms' (K, K) Gram matrix and their (m, K) products with the signals.

    Each chosen atom is orthogonalised against the earlier ones, so no step has to refit the earlier coefficients.
    """
    m, atom_count = correlations.shape
    signals = torch.arange(m, device=gram.device)
    basis = gram.new_zeros(m, steps, atom_count)  # the orthonormal directions' products with every atom
    projections = gram.new_zeros(m, steps)  # of the signals on those directions
    support = signals.new_zeros(m, steps)
    min_correlation = NEGLIGIBLE * correlations.abs().amax(1)
    for step in range(steps):
        # A used atom is orthogonal to the residual, so it wins only once the signal is fully explained.
        correlation, atom = correlations.abs().max(1)
        earlier = basis[:, :step]
        overlaps = earlier[signals, :, atom]
        direction = gram[atom] - (overlaps[:, None] @ earlier)[:, 0]
        squared_length = direction[signals, atom]
        is_useful = (correlation > min_correlation) & (squared_length > NEGLIGIBLE)
        scale = torch.where(is_useful, squared_length.rsqrt(), 0)
        basis[:, step] = direction * scale[:, None]
        projections[:, step] = correlations[signals, atom] * scale
        support[:, step] = atom
        correlations = correlations.addcmul(projections[:, step, None], basis[:, step], value=-1)
    triangle = basis.gather(2, support[:, None].expand(m, steps, steps))
    pivots = triangle.diagonal(dim1=1, dim2=2)
    pivots.masked_fill_(pivots == 0, 1)  # a step that added nothing gets the coefficient 0
    coefficients = torch.linalg.solve_triangular(triangle, projections[..., None], upper=True)[..., 0]
    return torch.zeros_like(correlations).index_put_((signals[:, None], support), coefficients, accumulate=True)
