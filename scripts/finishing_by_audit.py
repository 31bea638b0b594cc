"""Finish pools with cpal 0.1.0, which must be on the path: do as it advises, audit once, and label the rest by hand.

`benchmark_finishing.py` runs this. It prints the answers and the wrong model labels of each seed as JSON.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from finishing_pools import load_pool

from cpal.labelling import modelling
from cpal.labelling.classes import add_classes
from cpal.labelling.drawing import audit_batch, next_batch
from cpal.labelling.guarantee import judge
from cpal.labelling.project import open_project
from cpal.labelling.state import State
from cpal.labelling.status import advice
from cpal.learners.graph import GraphLearner


def finish(path: Path, seed: int, folder: Path) -> tuple[int, int]:
    features, truth = load_pool(path, seed)
    # One learner for all rounds keeps its graph, which changes no result.
    modelling.ActiveLearner = partial(modelling.ActiveLearner, learner=GraphLearner())
    with open_project(folder, create=True) as project:
        with project.transaction():
            add_classes(project, [f"class {number}" for number in range(truth.max())])
            project.set(seed=seed)
            for item, vector in enumerate(features, 1):
                project.rows("INSERT INTO items VALUES (?, ?, 0)", item, str(item))
                project.rows("INSERT INTO features VALUES (?, ?)", item, vector.tobytes())
                project.rows("INSERT INTO files VALUES (?, '', '', ?)", str(item), item)
        while (step := advice(project).split()[2]) != "export":
            batch, _ = audit_batch(project, 199) if step == "audit" else next_batch(project, 20)
            rows = [(item, int(truth[item - 1])) for item in batch.suggestions]
            with project.transaction():
                project.db.executemany("INSERT INTO answers VALUES (NULL, ?, ?, '', 0, '', '')", rows)
        state = State.read(project)
        labels = judge(project, state, 0.05, False, False).labels if state.left else {}
    return len(truth) - len(labels), int(sum(label != truth[item - 1] for item, label in labels.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(json.dumps([finish(Path(sys.argv[1]), seed, Path(name, str(seed))) for seed in range(int(sys.argv[2]))]))
