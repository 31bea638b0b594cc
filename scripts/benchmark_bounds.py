"""Do a labelling project's bounds hold? Simulated users finish folders whose model's predictions are fixed.

    python scripts/benchmark_bounds.py [--users 1000]

A user meets a broken bound if a delivery's export has more wrong files than it states, or a larger share than 5%.
The promise is that at most 10% do for each delivery.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from simulated_projects import Export, FrozenModel, Person, new_project, set_files

from cpal.labelling.certificates import Target
from cpal.labelling.checks import deliveries_of
from cpal.labelling.project import Project

ITEMS = 1000
CLASSES = 5


@dataclass
class Folder:
    model: FrozenModel
    truth: np.ndarray
    copies: np.ndarray = field(default_factory=lambda: np.ones(ITEMS, int))
    first_delivery: int = ITEMS
    overall: bool = False
    ahead: int = 0


def folder_with(rng: np.random.Generator, errors: int, pull: float = 0) -> Folder:
    """So many errors, at random. A positive `pull` draws them to the surest items, a negative one to the least sure."""
    labels = rng.integers(1, CLASSES, ITEMS)  # the last class is never predicted
    margins = rng.uniform(1, 2, ITEMS) if pull >= 0 else rng.uniform(0, 2, ITEMS)
    weights = np.exp(pull * margins)
    wrong = rng.choice(ITEMS, errors, replace=False, p=weights / weights.sum())
    truth = labels.copy()
    truth[wrong] = labels[wrong] % (CLASSES - 1) + 1
    return Folder(FrozenModel(labels, margins), truth)


def unseen_class(rng: np.random.Generator) -> Folder:
    folder = folder_with(rng, 0)
    folder.truth[rng.choice(ITEMS, 55, replace=False)] = CLASSES
    return folder


def with_copies(rng: np.random.Generator) -> Folder:
    """Under 1% of the pictures are wrong, but they have many copies, and so make 5.8% of the files."""
    folder = folder_with(rng, 6)
    folder.copies[folder.truth != folder.model.labels] = 11
    folder.copies[rng.choice(np.flatnonzero(folder.copies == 1), 8, replace=False)] = 11
    return folder


def two_deliveries(rng: np.random.Generator) -> Folder:
    """The model is nearly faultless on the first half, and just above the bound on the second."""
    folder = folder_with(rng, 56)
    folder.truth[20 : ITEMS // 2] = folder.model.labels[20 : ITEMS // 2]
    folder.first_delivery = ITEMS // 2
    return folder


def overall(rng: np.random.Generator) -> Folder:
    folder = folder_with(rng, 60)
    folder.overall = True
    return folder


CASES: dict[str, Callable[[np.random.Generator], Folder]] = {
    "5.1% wrong, at random": partial(folder_with, errors=51),
    "2% wrong, at random": partial(folder_with, errors=20),
    "12% wrong, mostly among the least sure": partial(folder_with, errors=120, pull=-2.5),
    "5.5% wrong, mostly among the surest": partial(folder_with, errors=55, pull=5),
    "a class of 5.5% that the model has not seen": unseen_class,
    "few wrong pictures with many copies": with_copies,
    "a good delivery, then one just above the bound": two_deliveries,
    "6% wrong, with --overall": overall,
    "5.1% wrong, on the page, which draws ahead": lambda rng: replace(folder_with(rng, 51), ahead=10),
}


def is_broken(export: Export, folder: Folder) -> bool:
    for bound in export.guarantee.bounds:
        in_first = [int(path.split("/")[0]) <= folder.first_delivery for path in export.wrong]
        wrong = in_first.count(bound.number == 1)
        if wrong > bound.errors or wrong > 0.05 * bound.denominator:
            return True
    return False


def can_be_broken(project: Project, folder: Folder) -> bool:
    """By a user who has looked after every answer so far, and exports at the level and the moment that break it."""
    for delivery in deliveries_of(project):
        for check in delivery.checks:
            wrong_files = delivery.unanswered_files(check) * (check.labels != folder.truth[check.items - 1])
            draws = check.draws_in_use
            if check.evidence(draws).rules_out(wrong_files @ check.left_after(draws), check.risk):
                return True
    return False


def one_user(case: str, seed: int) -> tuple[bool, bool, float]:
    folder = CASES[case](np.random.default_rng(seed))
    person = Person(folder.truth, ahead=folder.ahead)
    target = Target(overall=folder.overall)
    was_breakable = False
    with new_project(CLASSES, seed) as project:
        for items in sorted({folder.first_delivery, ITEMS}):
            set_files(project, folder.copies[:items])
            while batch := person.next_batch(project, folder.model, target):
                person.answer(project, batch)
                was_breakable |= can_be_broken(project, folder)
        export = person.export(project, target)
    return is_broken(export, folder), was_breakable, len(export.labels) / folder.copies.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    print("| Case | Broken in the export | Broken at the best moment and level | Files that the model keeps |")
    with ProcessPoolExecutor(arguments.processes) as pool:
        for case in CASES:
            users = np.array(list(pool.map(partial(one_user, case), range(arguments.users), chunksize=10)))
            broken, ever, kept = users.sum(0)
            print(f"| {case} | {broken:.0f} | {ever:.0f} | {kept / arguments.users:.0%} |", flush=True)


if __name__ == "__main__":
    main()
