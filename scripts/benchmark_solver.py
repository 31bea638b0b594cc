"""Time Eq. 6 beside qpth and PIQP, on Extended YaleB randomfaces.

    python scripts/benchmark_solver.py --yaleb PATH [--device cuda]

Every solver gets the same float64 Hessian and linear term. An answer counts only at a
projected-gradient residual of 1e-6 or better; a peer that misses it is reported, and its time is kept.
"""

import argparse
import time
from collections.abc import Callable
from statistics import geometric_mean, median

import numpy as np
import piqp
import torch
from sklearn.svm import LinearSVC
from torch import Tensor

import cpal
from cpal.conformal.calibration import calibrate
from cpal.conformal.pvalues import uncertainty
from cpal.data import yaleb
from cpal.data.features import RandomFaces
from cpal.learners import Fit
from cpal.learners.scikit import Scikit
from cpal.numerics.box_qp import box_qp_residual
from cpal.numerics.kernels import auto_eta, isolation, squared_distances
from cpal.numerics.qpth_backend import qpth_minimum
from cpal.strategies.cpal_lr import regression_terms

RESIDUAL = 1e-6
LAM = 0.3


def real_pool(root: str, seed: int) -> tuple[Tensor, Tensor]:
    """Shuffled features of all images, and an SVM's conformal uncertainty about each."""
    data = yaleb(root, size=(192, 168))
    order = torch.randperm(len(data.labels), generator=torch.Generator().manual_seed(seed))
    features = RandomFaces().fit(data.inputs)[0][order]
    labels = data.labels[order]
    train = torch.arange(len(order))[-304:]
    held = slice(-503, -304)
    [model] = Scikit(LinearSVC(C=30, dual=False)).fit(features, len(data.classes), [Fit(train, labels[train], seed)])
    outputs = model.predict(features).outputs
    return features, uncertainty(calibrate(outputs[held], labels[held]).p_values(outputs))


def piqp_minimum(hessian: Tensor, linear: Tensor) -> Tensor:
    solver = piqp.DenseSolver()
    # Its defaults stop short of the residual that is asked for.
    solver.settings.eps_abs = 1e-9
    solver.settings.eps_rel = 1e-11
    solver.settings.eps_duality_gap_abs = 1e-10
    solver.settings.eps_duality_gap_rel = 1e-12
    # The transpose of a symmetric matrix is the column-major copy that PIQP wants, at no cost.
    solver.setup(hessian.numpy().T, -linear.numpy(), x_l=np.zeros(len(linear)), x_u=np.ones(len(linear)))
    solver.solve()
    return torch.tensor(solver.result.x)


def timed(solve: Callable[..., Tensor], *arguments: Tensor, **options: Tensor) -> tuple[float, Tensor]:
    """The median of up to five runs, stopping after two seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 2:
        started = time.perf_counter()
        w = solve(*arguments, **options)
        w.sum().item()  # waits for a GPU
        times.append(time.perf_counter() - started)
    return median(times), w


def single_problems(features: Tensor, y: Tensor, sizes: list[int], scales: list[float]) -> None:
    solvers = {"cpal": cpal.solve_box_qp, "qpth": qpth_minimum}
    if not y.is_cuda:
        solvers["PIQP"] = piqp_minimum
    for solve in solvers.values():
        solve(torch.eye(50).to(y) + 1, torch.ones(50).to(y))  # imports and first-call costs
    print("| Items | eta_scale | " + " | ".join(f"{name} ms | residual" for name in solvers) + " |")
    print("|---" * (2 + 2 * len(solvers)) + "|")
    seconds: dict[str, list[float]] = {name: [] for name in solvers}
    for n in sizes:
        distances = squared_distances(features[:n])
        for scale in scales:
            hessians, linears = regression_terms(distances, y[:n], [scale * auto_eta(distances)])
            hessian = hessians[0, 0]
            linear = linears[0, 0]
            hessian.diagonal().add_(LAM * isolation(distances, 10).square())
            cells = []
            for name, solve in solvers.items():
                elapsed, w = timed(solve, hessian, linear)
                residual = box_qp_residual(hessian, linear, w).item()
                assert name != "cpal" or residual <= RESIDUAL, residual
                seconds[name].append(elapsed)
                remark = " (missed)" if residual > RESIDUAL else ""
                cells.append(f"{1000 * elapsed:.1f} | {residual:.0e}{remark}")
            print(f"| {n} | {scale:g} | {' | '.join(cells)} |", flush=True)
    for name in list(solvers)[1:]:
        print(f"{geometric_mean(seconds[name]) / geometric_mean(seconds['cpal']):.1f}x {name} (geometric mean)")


def grid(features: Tensor, y: Tensor) -> float:
    """Eight widths by eight penalties as one batch; qpth is timed on four cells and scaled."""
    distances = squared_distances(features)
    etas = auto_eta(distances) * np.geomspace(0.5, 16, 8)
    hessian, linear = regression_terms(distances, y, etas.tolist())
    penalty = torch.linspace(0, 3.5, 8).to(y)[:, None] * isolation(distances, 10).square()
    ours, w = timed(cpal.solve_box_qp, hessian, linear, diagonal=penalty)
    residual = max(box_qp_residual(hessian[i] + penalty.diag_embed(), linear[i], w[i]).max().item() for i in range(8))
    assert residual <= RESIDUAL, residual
    sampled = [(0, 5), (2, 1), (5, 7), (7, 3)]
    theirs = 16 * sum(timed(qpth_minimum, hessian[i, 0] + penalty[j].diag(), linear[i, 0])[0] for i, j in sampled)
    print(f"64 cells of {len(y)} items: {ours:.2f} s (residual {residual:.0e}), qpth {theirs:.0f} s", flush=True)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--yaleb", required=True, help="the CroppedYale folder or archive")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sizes", type=int, nargs="+", default=[912, 1200, 2400])
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 4, 16], help="multiples of eta=auto")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    features, y = (each.to(arguments.device) for each in real_pool(arguments.yaleb, arguments.seed))
    single_problems(features, y, arguments.sizes, arguments.scales)
    grid_sizes = arguments.sizes if y.is_cuda else arguments.sizes[:1]  # qpth needs minutes for more on a CPU
    speedups = [grid(features[:n], y[:n]) for n in grid_sizes]
    print(f"{geometric_mean(speedups):.1f}x qpth on a grid (geometric mean)")


if __name__ == "__main__":
    main()
