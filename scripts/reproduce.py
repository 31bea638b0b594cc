"""Regenerate the paper's tables and figures.

    python scripts/reproduce.py --yaleb PATH --caltech PATH [--ar PATH]

Every finished fit is stored: stop at any time, and the same command goes on. Experiments whose data is
not given are marked as not run. OUT/paper holds the paper's experiments, and OUT/seeds the longer
checks of the selector and of the sets' error rate; each gets a report.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from cpal.experiment.report.page import write_report
from cpal.strategies.registry import PAPER_STRATEGIES

EVERY_BASELINE = f"baselines=[{','.join(name for name in PAPER_STRATEGIES if name != 'cpal_lr')},random_all]"
GRID = ["grid.eta_scale=[0.25,0.5,1,2,4]", "grid.lam=[0,0.3,1,3.5]"]
PLANE_GRID = ["grid.eta_scale=[0.25,1,4,32]", "grid.lam=[0,0.3,3.5]"]
FIGURE_6_BUDGET = {"yaleb": 600, "ar": 100}  # Caltech's is among those of Table 5


def jobs(roots: dict[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Each job's folder and overrides."""
    for sigma in (1.5, 2):
        yield (
            f"paper/synthetic_{sigma}",
            ["+experiment=synthetic_svm", f"data.sigma={sigma}", EVERY_BASELINE, *PLANE_GRID],
        )
    for sigma in (1.4, 1.5, 2, 2.3):
        figure_2 = [f"data.sigma={sigma}", "split.initial=10", "budgets=[12]", *PLANE_GRID]
        yield f"paper/synthetic_{sigma}_figure2", ["+experiment=synthetic_svm", *figure_2]
    for data, root in roots.items():
        svm, rlsdla, cnn = ([f"+experiment={data}_{name}", f"data.root={root}"] for name in ("svm", "rlsdla", "cnn"))
        yield f"paper/{data}_svm", [*svm, EVERY_BASELINE, *GRID]
        if data in FIGURE_6_BUDGET:
            yield f"paper/{data}_svm_figure6", [*svm, *GRID, f"budgets=[{FIGURE_6_BUDGET[data]}]"]
        yield f"paper/{data}_rlsdla", [*rlsdla, EVERY_BASELINE]
        if data == "caltech" and not torch.cuda.is_available():  # by far the longest training
            yield f"paper/{data}_cnn_cpu", [*cnn, "baselines=[random,mclu]"]
        else:
            yield f"paper/{data}_cnn", [*cnn, EVERY_BASELINE]
        many = [*svm, "trials=100", "baselines=[]", "conformal.gammas=[]"]
        yield f"seeds/validity/{data}", many
        yield f"seeds/validity/{data}_holdout", [*many, "conformal.holdout=true"]
        if data == "yaleb":
            yield "seeds/selector/yaleb", [*svm, "trials=20", "budgets=[300]"]
    yield "seeds/selector/digits", ["trials=20"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("yaleb", "caltech", "ar"):
        parser.add_argument(f"--{name}", help="its folder or archive")
    parser.add_argument("--out", type=Path, default=Path("outputs/reproduction"))
    parser.add_argument("--only", nargs="+", default=[""], help="run the jobs whose folder contains one of these")
    arguments = parser.parse_args()
    given = {"yaleb": arguments.yaleb, "caltech": arguments.caltech, "ar": arguments.ar}
    roots = {name: root for name, root in given.items() if root}
    failed = []
    for folder, overrides in jobs(roots):
        if any(part in folder for part in arguments.only):
            print(f"\n== {folder}", flush=True)
            overrides = [*overrides, "wandb.mode=disabled", f"hydra.run.dir={arguments.out / folder}"]
            if subprocess.run([sys.executable, "-m", "cpal.train", *overrides], check=False).returncode:
                failed.append(folder)
    for part in ("paper", "seeds/selector", "seeds/validity"):
        if any((arguments.out / part).rglob("results.csv")):
            print(write_report(arguments.out / part, arguments.out / part / "report"))
    if failed:
        sys.exit(f"These jobs failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
