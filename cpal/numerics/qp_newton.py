"""The quick way to solve box QPs: gradient steps find which bounds hold, and Newton's steps finish.

Every step is taken by all cells at once, so a larger grid waits for a GPU no more often than its hardest cell.
"""

import torch
from torch import Tensor

from cpal.numerics.devices import time_to_ask
from cpal.numerics.qp_problem import TINY, TOLERANCE, Problems, factorise, projected_residual

PATIENCE = 3
"""Newton's method is cycling once so many steps in a row fail to settle more variables."""


def projected_gradient(problems: Problems, steps: int = 60) -> Tensor:
    """Accelerated steps. They only find which bounds hold, so single precision will do."""
    rough = _in_single_precision(problems)
    row_sums = torch.linalg.vector_norm(rough.hessian, 1, dim=-1)
    # The diagonal matrix of absolute row sums dominates the Hessian, so these steps never overshoot.
    step = 1 / (row_sums[:, None] + rough.diagonal).clamp_(min=torch.finfo(row_sums.dtype).tiny)
    w = ahead = (rough.linear * step).clamp_(0, 1)
    for age in range(steps):
        moved = torch.addcmul(ahead, step, rough.gradient(ahead), value=-1).clamp_(0, 1)
        ahead = torch.lerp(w, moved, 1 + age / (age + 3))
        w = moved
    return w.double()


def _in_single_precision(problems: Problems) -> Problems:
    """Unless their units are beyond its range."""
    if problems.hessian.dtype == torch.float32:
        return problems
    size = problems.hessian.diagonal(dim1=1, dim2=2).amax() + problems.diagonal.amax()
    if not 1e-12 < float(size) < 1e12:
        return problems
    return Problems(problems.hessian.float(), problems.linear.float(), problems.diagonal.float())


def newton(problems: Problems, w: Tensor, max_steps: int = 30) -> Tensor:
    """Guess which bounds hold, minimise over the other variables, and correct the guess.

    This is semismooth Newton. It takes a handful of steps but can cycle, so its answers must be checked.
    """
    n = w.shape[-1]
    curvature = (problems.hessian.diagonal(dim1=1, dim2=2)[:, None] + problems.diagonal).clamp_(min=TINY)
    was_free = torch.zeros_like(w, dtype=torch.bool)
    running = torch.ones_like(was_free[..., 0])
    iterative = running.clone()
    fewest_changes = torch.full_like(running, n, dtype=torch.long)
    patience = torch.full_like(fewest_changes, PATIENCE)
    for step in range(max_steps):
        gradient = problems.gradient(w)
        trial = w - gradient / curvature
        is_free = (trial > 0) & (trial < 1)
        if step:
            changes = (is_free != was_free).sum(-1)
            patience = torch.where(changes < fewest_changes, PATIENCE, patience - 1)
            fewest_changes = torch.minimum(changes, fewest_changes)
        was_free = is_free
        solved = (projected_residual(w, gradient / problems.scale) <= TOLERANCE / 2) & ((w >= 0) & (w <= 1)).all(-1)
        running &= ~solved & (patience > 0)
        if not running.any():
            break
        w = torch.where(running[..., None] & ~is_free, trial.clamp(0, 1), w)
        is_free = is_free & running[..., None]
        descent = -problems.gradient(w)
        is_large = iterative & (is_free.sum(-1) > max(n // 2, 300))
        move, converged = _conjugate_gradients(problems, descent, (is_free & is_large[..., None]) / curvature)
        iterative &= converged
        is_moved = (is_large & converged)[..., None]
        w = w + torch.where(is_moved, move, _by_factorisation(problems, descent, is_free & ~is_moved, curvature))
    return w.nan_to_num().clamp(0, 1)


def _conjugate_gradients(problems: Problems, target: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Solve for the variables of non-zero preconditioning weight.

    Returns the moves, and whether each cell got there in about the time that a factorisation takes.
    """
    move = torch.zeros_like(target)
    left = target * (weights > 0)
    direction = weights * left
    energy = _dot(left, direction)
    lightest = weights.masked_fill(weights == 0, torch.inf).amin(-1, keepdim=True)
    goal = torch.maximum(1e-8 * energy, (TOLERANCE / 4 * problems.scale).square() * lightest)
    product = torch.zeros_like(target)
    for step in range(max(50, target.shape[-1] // 20)):
        running = energy > goal
        if time_to_ask(step, target.device, every=16):
            busy = [group for group, is_busy in enumerate(running.any(1)[:, 0].tolist()) if is_busy]
            if not busy:
                break
            groups = slice(busy[0], busy[-1] + 1)
        product[groups] = problems[groups].times(direction[groups])
        length = torch.where(running, energy / _dot(direction, product).clamp_(min=TINY), 0)
        move.addcmul_(direction, length)
        left.addcmul_(product, length, value=-1)
        scaled = weights * left
        before = energy
        energy = _dot(left, scaled)
        direction = scaled.addcmul_(direction, torch.where(running, energy / before, 0))
    return move, (energy <= goal)[..., 0]


def _by_factorisation(problems: Problems, target: Tensor, is_free: Tensor, curvature: Tensor) -> Tensor:
    """Solve for each cell's free variables. Cells with about as many share a batch, padded to the largest."""
    shape = target.shape
    target, is_free, curvature = (each.flatten(0, 1) for each in (target, is_free, curvature))
    moves = torch.zeros_like(target)
    counts, order = is_free.sum(1).sort(descending=True, stable=True)
    sizes = [count for count in counts.tolist() if count]
    first = 0
    while first < len(sizes):
        last = min(len(sizes), first + problems.cells_at_once(sizes[first]))
        cells = order[first:last]
        variables = is_free[cells].byte().argsort(dim=1, descending=True, stable=True)[:, : sizes[first]]
        is_padding = ~is_free[cells].gather(1, variables)
        blocks = problems.blocks(cells, variables)
        if sizes[last - 1] < sizes[first]:
            blocks.masked_fill_(is_padding[:, None] | is_padding[..., None], 0)
        shift = 1e-13 * curvature[cells].amax(1, keepdim=True)  # keeps a singular Hessian solvable
        solved = factorise(blocks, shift + is_padding)(target[cells].gather(1, variables).masked_fill_(is_padding, 0))
        moves[cells[:, None], variables] = solved
        first = last
    return moves.view(shape)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)
