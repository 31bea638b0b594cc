from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy.optimize import lsq_linear

import cpal
from cpal.errors import InputError, SolverError
from cpal.numerics import box_qp
from cpal.numerics.box_qp import box_qp_residual
from cpal.numerics.kernels import auto_eta, gaussian_kernel, isolation, squared_distances
from cpal.numerics.qp_interior import solve_by_interior_point
from cpal.numerics.qp_problem import Problems
from cpal.numerics.qpth_backend import qpth_minimum
from cpal.strategies.cpal_lr import regression_terms
from tests import pretend

needs_qpth = pytest.mark.skipif(not find_spec("qpth"), reason="needs ./run qpth")


def regression(seed, n=60, dimensions=5, scale=1.0, lam=0.3, copies=0):
    """Eq. 6 as the least-squares problem ||Aw - t||."""
    rng = torch.Generator().manual_seed(seed)
    points = torch.randn(n, dimensions, generator=rng)
    y = torch.rand(n, generator=rng).double()
    points[:copies] = points[n - copies :]
    distances = squared_distances(points)
    kernel = gaussian_kernel(distances, scale * auto_eta(distances))
    return torch.cat([kernel, (lam**0.5 * isolation(distances, 10)).diag()]), torch.cat([y, torch.zeros_like(y)])


@pytest.mark.parametrize("scale", [0.1, 1, 8, 100])
@pytest.mark.parametrize("lam", [0.3, 3.5])
def test_agrees_with_bounded_least_squares(scale, lam, device):
    a, t = regression(0, scale=scale, lam=lam)
    w = cpal.solve_box_qp((a.T @ a).to(device), (a.T @ t).to(device))
    assert w.device.type == device.type
    np.testing.assert_allclose(w.cpu(), lsq_linear(a, t, (0, 1), method="bvls", tol=1e-14).x, atol=1e-6)


@needs_qpth
@pytest.mark.parametrize("scale", [1, 8])
def test_agrees_with_qpth_itself(scale, device):
    a, t = (each.to(device) for each in regression(1, scale=scale))
    torch.testing.assert_close(cpal.solve_box_qp(a.T @ a, a.T @ t), qpth_minimum(a.T @ a, a.T @ t), atol=1e-6, rtol=0)


@needs_qpth
def test_a_wrong_answer_from_qpth_is_finished():
    w = cpal.solve_box_qp(torch.eye(2), torch.tensor([0.5, 3.0]), solver="qpth")
    torch.testing.assert_close(w, torch.tensor([0.5, 1.0]).double(), atol=1e-8, rtol=0)


@pytest.mark.parametrize("solver", ["newton", pytest.param("qpth", marks=needs_qpth)])
@pytest.mark.parametrize("scale", [1, 10, 1000, 1e6])
def test_singular_problems_reach_the_optimum(solver, scale):
    for seed in range(4):
        a, t = regression(seed, dimensions=2 + seed, scale=scale, lam=0, copies=20)
        w = cpal.solve_box_qp(a.T @ a, a.T @ t, solver=solver)
        best = lsq_linear(a, t, (0, 1), method="bvls", tol=1e-14).cost
        assert (a @ w - t).square().sum() / 2 <= best + 1e-6
        assert box_qp_residual(a.T @ a, a.T @ t, w) <= 1e-6


def test_random_problems_of_any_rank_and_sign():
    rng = torch.Generator().manual_seed(0)
    for _ in range(150):
        n, rank = torch.randint(1, 30, (2,), generator=rng).tolist()
        factor = torch.randn(rank, n, generator=rng).double() * torch.randn(n, generator=rng).exp()
        hessian = factor.T @ factor
        linear = 3 * torch.randn(n, generator=rng).double()
        w = cpal.solve_box_qp(hessian, linear)
        assert 0 <= w.min() <= w.max() <= 1
        assert box_qp_residual(hessian, linear, w) <= 1e-7


def test_a_large_narrow_problem_converges():
    a, t = regression(0, n=700, dimensions=30)
    assert box_qp_residual(a.T @ a, a.T @ t, cpal.solve_box_qp(a.T @ a, a.T @ t)) <= 1e-8


@pytest.mark.parametrize("unit", [1e-14, 1e-60, 1e14, 1e60])
def test_the_objectives_units_do_not_matter(unit):
    a, t = regression(2, scale=4)
    scaled = cpal.solve_box_qp(unit * a.T @ a, unit * a.T @ t)
    torch.testing.assert_close(scaled, cpal.solve_box_qp(a.T @ a, a.T @ t), atol=1e-7, rtol=0)


def test_a_zero_hessian_is_a_linear_programme():
    assert cpal.solve_box_qp(np.zeros((2, 2)), np.array([1.0, -1.0])).tolist() == [1, 0]


@pytest.mark.parametrize("hessians, linears", [((3,), (3,)), ((), (2, 3)), ((2, 1), (3,)), ((2, 3), ()), ((1,), (1,))])
def test_batches_equal_single_problems(hessians, linears):
    rng = torch.Generator().manual_seed(0)
    factor = torch.randn(*hessians, 12, 8, generator=rng).double()
    hessian = factor.mT @ factor
    linear = 4 * torch.randn(*linears, 8, generator=rng).double()
    diagonal = torch.rand(*linears, 8, generator=rng).double()
    w = cpal.solve_box_qp(hessian, linear, diagonal=diagonal)
    batch = torch.broadcast_shapes(hessians, linears)
    assert w.shape == (*batch, 8)
    whole = (hessian + diagonal.diag_embed()).expand(*batch, 8, 8)
    linear = linear.expand(*batch, 8)
    for index in np.ndindex(*batch):
        torch.testing.assert_close(w[index], cpal.solve_box_qp(whole[index], linear[index]), atol=1e-7, rtol=0)


@pytest.mark.parametrize("scale", [0.01, 1, 50])
def test_the_fallback_solves_alone(scale):
    a, t = regression(3, dimensions=2, scale=scale, lam=0, copies=10)
    penalties = torch.tensor([0, 0.1, 3]).double()[None, :, None].expand(1, 3, 60)
    problems = Problems((a.T @ a)[None], (a.T @ t).expand(1, 3, 60), penalties)
    start = torch.full((1, 3, 60), 0.5).double()
    w = solve_by_interior_point(problems, start, torch.tensor([[True, False, True]]))
    assert problems.unsolved(w).tolist() == [[False, True, False]] and torch.equal(w[0, 1], start[0, 1])


def grid(side, n, dimensions, widest, device="cpu"):
    rng = torch.Generator().manual_seed(0)
    distances = squared_distances(torch.randn(n, dimensions, generator=rng).to(device))
    etas = auto_eta(distances) * np.geomspace(0.5, widest, side)
    hessian, linear = regression_terms(distances, torch.rand(n, generator=rng).to(distances), etas.tolist())
    return hessian, linear, torch.linspace(0, 3, side).to(distances)[:, None] * isolation(distances, 10).square()


GRIDS = {"factorised": (100, 10, 8), "iterative": (400, 30, 3), "cycling": (100, 2, 300)}


@pytest.mark.parametrize("case", GRIDS)
def test_a_grid_equals_its_cells(case, device):
    hessian, linear, penalty = grid(3, *GRIDS[case], device)
    w = cpal.solve_box_qp(hessian, linear, diagonal=penalty)
    for i, j in np.ndindex(3, 3):
        whole = hessian[i, 0] + penalty[j].diag()
        assert box_qp_residual(whole, linear[i, 0], w[i, j]) <= 1e-9 * linear[i].max()
        if j:  # without a penalty, a wide kernel has many optima
            torch.testing.assert_close(w[i, j], cpal.solve_box_qp(whole, linear[i, 0]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("case", GRIDS)
def test_the_waits_for_a_gpu_do_not_grow_with_the_grid(case):
    """Each cell of the small grid is there sixteen times in the large one, so that neither is harder."""
    waits = []
    for copies in (1, 4):
        with pretend.machine("cuda:1") as device:
            hessian, linear, penalty = (each.repeat_interleave(copies, 0) for each in grid(2, *GRIDS[case], device))
            pretend.state.waits = 0
            cpal.solve_box_qp(hessian, linear, diagonal=penalty)
            waits.append(pretend.state.waits)
    assert waits[1] <= waits[0] + 2  # rounding may add a step


def test_an_unconverged_solve_is_an_error(monkeypatch):
    monkeypatch.setattr(box_qp, "newton", lambda problem, w: w)
    monkeypatch.setattr(box_qp, "solve_by_interior_point", lambda problems, w, wanted: w)
    a, t = regression(0, scale=100)
    with pytest.raises(SolverError, match="did not converge"):
        cpal.solve_box_qp(a.T @ a, a.T @ t)


@pytest.mark.parametrize(
    "hessian, linear, message",
    [
        (torch.eye(3), torch.ones(2), "shapes"),
        (torch.eye(2).expand(3, 2, 2), torch.ones(2, 2), "broadcast"),
        (torch.eye(2) * torch.nan, torch.ones(2), "NaN"),
        (torch.eye(2), torch.ones(2) * torch.inf, "NaN"),
        (torch.tensor([[2.0, 1.0], [0.0, 2.0]]), torch.ones(2), "symmetric"),
        (-torch.eye(2), torch.ones(2), "semi-definite"),
    ],
)
def test_bad_input_is_named(hessian, linear, message):
    with pytest.raises(InputError, match=message):
        cpal.solve_box_qp(hessian, linear)
