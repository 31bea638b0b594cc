"""The quick way to solve box QPs: gradient steps find which bounds are active, and Newton's steps finish.

All problems take each step together, so a batch waits for a GPU no more often than its hardest problem would.
"""

import torch
from torch import Tensor

from cpal.numerics.devices import should_check_convergence
from cpal.numerics.qp_problem import TOLERANCE, Problems, cholesky_solver, projected_residual

PATIENCE = 3
"""Newton's method counts as cycling after this many steps in a row that do not lessen the active set's change."""
CG_MIN_VARIABLES = 300
"""With no more free variables than this, a Cholesky factorisation is quicker than conjugate gradients (CG)."""
CG_REDUCTION = 1e-8
"""Conjugate gradients stop once the squared residual has fallen by this factor."""
TINY = 1e-300
"""Keeps a float64 divisor above 0."""


def projected_gradient(problems: Problems, steps: int = 60) -> Tensor:
    """A rough solution by Nesterov's accelerated steps. It only has to show the active bounds, so float32 will do."""
    rough = _in_single_precision(problems)
    row_sums = torch.linalg.vector_norm(rough.hessian, 1, dim=-1)
    # The diagonal matrix of absolute row sums dominates the Hessian, so these steps never overshoot.
    step_size = 1 / (row_sums[:, None] + rough.diagonal).clamp_(min=torch.finfo(row_sums.dtype).tiny)
    w = (rough.linear * step_size).clamp_(0, 1)
    lookahead = w
    for step in range(steps):
        moved = torch.addcmul(lookahead, step_size, rough.gradient(lookahead), value=-1).clamp_(0, 1)
        momentum = step / (step + 3)
        lookahead = torch.lerp(w, moved, 1 + momentum)
        w = moved
    return w.double()


def _in_single_precision(problems: Problems) -> Problems:
    """The problems in float32, or as they are if their values are too large or too small for it."""
    if problems.hessian.dtype == torch.float32:
        return problems
    magnitude = problems.hessian.diagonal(dim1=1, dim2=2).amax() + problems.diagonal.amax()
    if not 1e-12 < float(magnitude) < 1e12:
        return problems
    return Problems(problems.hessian.float(), problems.linear.float(), problems.diagonal.float())


def newton(problems: Problems, w: Tensor, max_steps: int = 30) -> Tensor:
    """Semismooth Newton from w: guess which bounds are active, minimise over the free variables, and guess again.

    It takes a handful of steps but can cycle, so its answers must be checked.
    """
    n = w.shape[-1]
    curvature = (problems.hessian.diagonal(dim1=1, dim2=2)[:, None] + problems.diagonal).clamp_(min=TINY)
    was_free = torch.zeros_like(w, dtype=torch.bool)
    running = torch.ones_like(was_free[..., 0])
    cg_works = running.clone()
    fewest_changes = torch.full_like(running, n, dtype=torch.long)
    patience = torch.full_like(fewest_changes, PATIENCE)
    for step in range(max_steps):
        gradient = problems.gradient(w)
        trial = w - gradient / curvature
        is_free = (trial > 0) & (trial < 1)
        if step > 0:
            changes = (is_free != was_free).sum(-1)
            patience = torch.where(changes < fewest_changes, PATIENCE, patience - 1)
            fewest_changes = torch.minimum(changes, fewest_changes)
        was_free = is_free

        is_stationary = projected_residual(w, gradient / problems.scale) <= TOLERANCE / 2
        is_feasible = ((w >= 0) & (w <= 1)).all(-1)
        running &= ~(is_stationary & is_feasible) & (patience > 0)
        if not running.any():
            break

        w = torch.where(running[..., None] & ~is_free, trial.clamp(0, 1), w)
        is_free = is_free & running[..., None]
        descent = -problems.gradient(w)
        # Large systems try conjugate gradients, until those fail once. All others are factorised.
        tries_cg = cg_works & (is_free.sum(-1) > max(n // 2, CG_MIN_VARIABLES))
        preconditioner = (is_free & tries_cg[..., None]) / curvature
        cg_move, converged = _solve_by_cg(problems, descent, preconditioner)
        cg_works &= converged
        takes_cg = (tries_cg & converged)[..., None]
        cholesky_move = _solve_by_cholesky(problems, descent, is_free & ~takes_cg, curvature)
        w = w + torch.where(takes_cg, cg_move, cholesky_move)
    return w.nan_to_num().clamp(0, 1)


def _solve_by_cg(problems: Problems, target: Tensor, preconditioner: Tensor) -> tuple[Tensor, Tensor]:
    """Solve `Hessian @ move = target` by conjugate gradients, on the variables whose preconditioner is above 0.

    Returns:
        The moves, and (groups, group size) whether each converged in about the time that a factorisation takes.
    """
    move = torch.zeros_like(target)
    residual = target * (preconditioner > 0)
    direction = preconditioner * residual
    squared_norm = _dot(residual, direction)
    smallest_weight = preconditioner.masked_fill(preconditioner == 0, torch.inf).amin(-1, keepdim=True)
    within_tolerance = (TOLERANCE / 4 * problems.scale).square() * smallest_weight
    goal = torch.maximum(CG_REDUCTION * squared_norm, within_tolerance)
    product = torch.zeros_like(target)
    max_steps = max(50, target.shape[-1] // 20)
    for step in range(max_steps):
        running = squared_norm > goal
        if should_check_convergence(step, target.device, every=16):
            group_is_running = running.any(1)[:, 0].tolist()
            running_groups = [group for group, is_running in enumerate(group_is_running) if is_running]
            if not running_groups:
                break
            groups = slice(running_groups[0], running_groups[-1] + 1)
        product[groups] = problems[groups].hessian_product(direction[groups])
        step_size = torch.where(running, squared_norm / _dot(direction, product).clamp_(min=TINY), 0)
        move.addcmul_(direction, step_size)
        residual.addcmul_(product, step_size, value=-1)
        preconditioned = preconditioner * residual
        previous = squared_norm
        squared_norm = _dot(residual, preconditioned)
        direction = preconditioned.addcmul_(direction, torch.where(running, squared_norm / previous, 0))
    return move, (squared_norm <= goal)[..., 0]


def _solve_by_cholesky(problems: Problems, target: Tensor, is_free: Tensor, curvature: Tensor) -> Tensor:
    """Solve `Hessian @ move = target` on each problem's free variables.

    Problems with about as many free variables share a batch, which is padded to the largest of them.
    """
    shape = target.shape
    target = target.flatten(0, 1)
    is_free = is_free.flatten(0, 1)
    curvature = curvature.flatten(0, 1)
    moves = torch.zeros_like(target)
    counts, order = is_free.sum(1).sort(descending=True, stable=True)
    sizes = [count for count in counts.tolist() if count > 0]
    start = 0
    while start < len(sizes):
        largest = sizes[start]
        stop = min(len(sizes), start + problems.submatrix_batch_size(largest))
        indices = order[start:stop]
        free_first = is_free[indices].byte().argsort(dim=1, descending=True, stable=True)
        variables = free_first[:, :largest]
        is_padding = ~is_free[indices].gather(1, variables)
        matrices = problems.submatrices(indices, variables)
        if sizes[stop - 1] < largest:
            matrices.masked_fill_(is_padding[:, None] | is_padding[..., None], 0)
        jitter = 1e-13 * curvature[indices].amax(1, keepdim=True)  # keeps a singular Hessian solvable
        shift = jitter + is_padding  # a padded variable gets a 1 on the diagonal, and so the move 0
        vectors = target[indices].gather(1, variables).masked_fill_(is_padding, 0)
        moves[indices[:, None], variables] = cholesky_solver(matrices, shift)(vectors)
        start = stop
    return moves.view(shape)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)
