"""The paper's figures, for the studies that repeat its experiments."""

from functools import cache
from pathlib import Path

import pandas as pd

from cpal.experiment.report.collect import Study

PROTOCOLS = {  # initial items, pool, budgets
    "yaleb": (304, 912, (300, 400, 500)),
    "ar": (500, 1200, (300, 400, 500)),
    "caltech": (300, 900, (200, 300, 400)),
    "gaussians_1.5": (20, 800, (8, 12, 16)),
    "gaussians_2": (20, 800, (8, 12, 16)),
}
TABLE_5 = [(data, learner) for data in ("yaleb", "ar", "caltech") for learner in ("rlsdla", "svm", "cnn")]

Experiment = tuple[str, str]


def experiment_of(study: Study) -> Experiment | None:
    """The paper's data and learner, if the study has its protocol and split sizes."""
    manifest, sizes = study.manifest, study.manifest["sizes"]
    data, learner = manifest["data"], manifest["learner"].removesuffix(f"_{manifest['data']}")
    same_split = PROTOCOLS.get(data, ())[:2] == (sizes["initial"], sizes["pool"])
    papers_own = manifest["learner"] in ("svm", "rlsdla", f"cnn_{data}")
    return (data, learner) if same_split and papers_own and manifest["settings"]["protocol"] == "once" else None


def published_accuracy(experiment: Experiment | None) -> dict[tuple[str, int], float]:
    """Percent, by strategy and budget."""
    if experiment is None:
        return {}
    rows = _rows("published_accuracy.csv", experiment).set_index("strategy")
    budgets = PROTOCOLS[experiment[0]][2]
    return {(str(name), n): value for name, row in rows.iterrows() for n, value in zip(budgets, row, strict=True)}


def published_sets(experiment: Experiment | None) -> dict[tuple[float, str], float]:
    """Percent, by epsilon and a name such as "hinge avg_c"."""
    if experiment is None:
        return {}
    rows = _rows("published_sets.csv", experiment)
    return {(row["epsilon"], str(name)): value for _, row in rows.iterrows() for name, value in row.items()}


@cache
def _rows(name: str, experiment: Experiment) -> pd.DataFrame:
    table = pd.read_csv(Path(__file__).with_name(name), comment="#")
    return table[(table.pop("data") == experiment[0]) & (table.pop("learner") == experiment[1])]
