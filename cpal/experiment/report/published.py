"""The paper's figures, for the studies that repeat its experiments."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cpal.experiment.manifest import split_settings
from cpal.experiment.report.study import Study


class PaperProtocol(NamedTuple):
    """How the paper splits a data set, and how many items it acquires."""

    initial: int
    pool: int
    budgets: tuple[int, int, int]


class Experiment(NamedTuple):
    """One of the paper's experiments."""

    data: str
    learner: str


PROTOCOLS = {
    "yaleb": PaperProtocol(initial=304, pool=912, budgets=(300, 400, 500)),
    "ar": PaperProtocol(initial=500, pool=1200, budgets=(300, 400, 500)),
    "caltech": PaperProtocol(initial=300, pool=900, budgets=(200, 300, 400)),
    "gaussians_1.5": PaperProtocol(initial=20, pool=800, budgets=(8, 12, 16)),
    "gaussians_2": PaperProtocol(initial=20, pool=800, budgets=(8, 12, 16)),
}
TABLE_5 = [Experiment(data, learner) for data in ("yaleb", "ar", "caltech") for learner in ("rlsdla", "svm", "cnn")]


def experiment_of(study: Study) -> Experiment | None:
    """The paper's experiment that a study repeats, with the same data, learner, protocol and split."""
    manifest = study.manifest
    data = manifest["data"]
    if data not in PROTOCOLS or manifest["settings"]["protocol"] != "once":
        return None
    if split_settings(manifest).departures:
        return None
    sizes = manifest["sizes"]
    if sizes["initial"] != PROTOCOLS[data].initial or sizes["pool"] != PROTOCOLS[data].pool:
        return None
    paper_learners = {"svm": "svm", "rlsdla": "rlsdla", f"cnn_{data}": "cnn"}
    if manifest["learner"] not in paper_learners:
        return None
    return Experiment(data, paper_learners[manifest["learner"]])


def published_accuracy(experiment: Experiment | None) -> dict[tuple[str, int], float]:
    """The paper's accuracies in percent, by strategy and budget."""
    if experiment is None:
        return {}
    figures = {}
    for strategy, row in _published_rows("published_accuracy.csv", experiment).set_index("strategy").iterrows():
        for budget, value in zip(PROTOCOLS[experiment.data].budgets, row, strict=True):
            figures[str(strategy), budget] = value
    return figures


def published_sets(experiment: Experiment | None) -> dict[tuple[float, str], float]:
    """The paper's set metrics in percent, by epsilon and a name such as "hinge avg_c"."""
    if experiment is None:
        return {}
    figures = {}
    for _, row in _published_rows("published_sets.csv", experiment).iterrows():
        for name, value in row.items():
            figures[row["epsilon"], str(name)] = value
    return figures


@cache
def _published_rows(file_name: str, experiment: Experiment) -> pd.DataFrame:
    table = pd.read_csv(Path(__file__).with_name(file_name), comment="#")
    matches = (table["data"] == experiment.data) & (table["learner"] == experiment.learner)
    return table[matches].drop(columns=["data", "learner"])
