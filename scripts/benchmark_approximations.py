"""What does each approximate path lose against the exact one?

    python scripts/benchmark_approximations.py FASHION_MNIST_FOLDER

The pool is 20,000 images as pixels. Working sets and the batch shrink by 50, so that they are the same
share of the pool as with 1000 picks from a million. Each seed draws 200 labels from 1000 other images,
and a logistic head is tested after the batch. The exact paths need some 14 GB.
"""

import argparse
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from pathlib import Path

import torch
from feature_sets import fashion
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from cpal import loop
from cpal.experiment.statistics import estimate
from cpal.learners.base import Fit
from cpal.learners.graph import GraphLearner
from cpal.memory_cache import MemoryCache
from cpal.numerics.kernels import auto_eta, gaussian_kernel, isolation
from cpal.numerics.tensors import generator, unit_length
from cpal.strategies import STRATEGIES, Pool, make_strategy
from cpal.strategies.model_kernel import GraphKernel
from cpal.strategies.pool import Strategy

POOL = 20_000
OTHERS = 1000
LABELS = 200
BATCH = 20
COARSER = 50
SEEDS = 10


def flat_fashion(folder: Path, part: str, count: int) -> tuple[Tensor, Tensor]:
    """(count, 784) pixels and (count,) labels, both as integers."""
    images, labels = fashion(folder, part, count)
    return torch.tensor(images).flatten(1).long(), torch.tensor(labels).long()


class Trials:
    def __init__(self, folder: Path) -> None:
        pixels, self.labels = flat_fashion(folder, "train", POOL + OTHERS)
        test, self.test_labels = flat_fashion(folder, "t10k", 10_000)
        mean = pixels[:POOL].float().mean(0)
        self.points = unit_length(pixels - mean)
        self.test = unit_length(test - mean)
        self.known = [
            POOL + torch.randperm(OTHERS, generator=generator(seed, "labels"))[:LABELS] for seed in range(SEEDS)
        ]
        self.outputs = [torch.tensor(self.head(rows).predict_proba(self.points[:POOL])) for rows in self.known]

    def head(self, rows: Tensor) -> LogisticRegression:
        return LogisticRegression(alpha=0.01, max_iter=1000).fit(self.points[rows], self.labels[rows])

    def accuracy(self, seed: int, picks: Tensor) -> float:
        return self.head(torch.cat([self.known[seed], picks])).score(self.test, self.test_labels)

    def pool(self, seed: int) -> Pool:
        return Pool(torch.arange(POOL), self.outputs[seed], self.points[:POOL], self.points[self.known[seed]])

    def gap(self, exact: Tensor, picks: Tensor) -> float:
        """The mean distance from an exact pick to the nearest of the other picks."""
        return float(torch.cdist(self.points[exact], self.points[picks]).amin(1).mean())


def exact_cpal_lr(trials: Trials) -> list[Tensor]:
    """Eq. 6 on the whole Q by accelerated projected gradient, for all seeds at once; QQ would take too long."""
    distances = trials.pool(0).distances
    penalty = 0.3 * isolation(distances, 10).float().square()
    kernel = gaussian_kernel(distances.float(), auto_eta(distances))
    targets = torch.stack([trials.pool(seed).uncertainty.float() for seed in range(SEEDS)])
    step = 1 / (kernel @ kernel.sum(1) + penalty)
    weights = torch.zeros_like(targets)
    ahead = weights
    for age in range(60):
        gradient = (ahead @ kernel - targets) @ kernel + penalty * ahead
        moved = (ahead - step * gradient).clamp(0, 1)
        ahead = moved + age / (age + 3) * (moved - weights)
        weights = moved
    return list(weights.topk(BATCH, dim=1).indices)


def batch_of(pool: Pool, strategy: Strategy, seed: int) -> Tensor:
    [[batch]] = loop.choose(pool, [strategy], [BATCH], seed)
    return batch.ids


def exact_picks(name: str, trials: Trials) -> list[Tensor]:
    """The pool is the same for all seeds, so its large matrices are built once."""
    if name == "cpal_lr":
        return exact_cpal_lr(trials)
    shared = {}
    picks = []
    whole = GraphKernel.of(trials.points) if name == "variance" else None
    for seed in range(SEEDS):
        pool = trials.pool(seed)
        vars(pool).update(shared)
        if whole:
            pool.model_kernel = whole
            pool.labelled_ids = trials.known[seed]
        picks.append(batch_of(pool, make_strategy(name, working_set=POOL), seed))
        large_matrix = "kernel" if name == "gbmal" else "distances"
        shared = {key: value for key, value in vars(pool).items() if key == large_matrix}
    return picks


def compare(name: str, trials: Trials, chosen: Callable[..., list[Tensor]]) -> str:
    size = make_strategy(name).working_set // COARSER
    settings = {"working_set": size}
    if name == "cpal_lr":
        settings["exact_up_to"] = 0
    coarse = chosen(name, **settings)
    exact = exact_picks(name, trials)
    loss = estimate([trials.accuracy(s, coarse[s]) - trials.accuracy(s, exact[s]) for s in range(SEEDS)])
    cells = [name, str(size), loss.percent("+")]
    for others in (coarse, chosen("margin")):
        common = sum(int(torch.isin(a, b).sum()) for a, b in zip(exact, others, strict=True)) / BATCH / SEEDS
        gap = sum(map(trials.gap, exact, others, strict=False)) / SEEDS
        cells.append(f"{gap:.2f}, {common:.0%}")
    return " | ".join(cells)


def compare_graphs(trials: Trials) -> None:
    def accuracies(size: int) -> Tensor:
        cache = MemoryCache()  # all fits share one graph
        fits = [Fit(rows, trials.labels[rows], 0, torch.arange(POOL), cache) for rows in trials.known]
        models = GraphLearner(size).fit(trials.points, 10, fits)
        guesses = [model.predict(trials.test).outputs.argmax(1) for model in models]
        return torch.stack([(each == trials.test_labels).double().mean() for each in guesses])

    exact = accuracies(POOL)
    usual = GraphLearner().working_set
    for size in (usual // COARSER, usual):
        loss = estimate((accuracies(size) - exact).tolist()).percent("+")
        print(f"graph learner | {size} | {loss} | of {exact.mean():.1%} |", flush=True)


def has_working_set(strategy: type) -> bool:
    return any(field.name == "working_set" for field in fields(strategy))


def main() -> None:
    bounded = [name for name, strategy in STRATEGIES.items() if has_working_set(strategy)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fashion", type=Path)
    parser.add_argument("--only", nargs="+", default=[*bounded, "graph"])
    arguments = parser.parse_args()
    trials = Trials(arguments.fashion)

    @cache
    def chosen(name: str, **settings: int) -> list[Tensor]:
        return [batch_of(trials.pool(seed), make_strategy(name, **settings), seed) for seed in range(SEEDS)]

    print("Path | Working set | Accuracy minus the exact path's | Distance to its picks, shared | The same for margin")
    for name in arguments.only:
        if name == "graph":
            compare_graphs(trials)
        else:
            print(compare(name, trials, chosen), flush=True)


if __name__ == "__main__":
    main()
