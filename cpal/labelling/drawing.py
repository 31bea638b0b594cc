"""Freeze a model's labels for a check, and draw a running check's next questions."""

from functools import cache
from math import floor

import numpy as np

from cpal.conformal.betting import Draws, Evidence, Floats, draw
from cpal.labelling.certificates import ROUNDING, Target
from cpal.labelling.checks import Check, Delivery, Ints, deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.routes import LARGEST_BATCH, Route, allowance
from cpal.labelling.state import Batch, State
from cpal.labelling.store import FROZEN, CheckRow, DrawRow

FIRST_DRAWS = 80
"""Enough for a model that is nearly faultless."""
PLAN_SHARE = 0.4
GROWTH = 0.7
"""A batch takes at most those shares of the plan's answers and of the draws so far, since the plan will improve."""
FEWEST_DRAWS = 8
FEWEST_SHARE = 0.04
"""Of the answers so far. A few answers too many cost a person less than another batch."""
LIKELY = 0.75
"""A batch is cut as if an answer were a slip, unless it is so likely an error. The batch will tell."""
DRAWS_PER_REPEAT = 2
"""So that a repeated question does not stand out."""


def freeze(
    project: Project, delivery: Delivery, kind: str, batch: Batch, items: Ints, labels: Ints, sureness: Floats
) -> Check:
    """Store a check of those of the items that are still unanswered, and its delivery if it is the first."""
    if not delivery.checks:
        project.store.add_delivery(delivery.files)
    frozen = np.rec.fromarrays([items, delivery.open_files[items], labels, sureness], dtype=FROZEN)
    newest_class = State.of(project).classes.newest
    project.store.add_check(CheckRow(delivery.number, kind, batch.number, newest_class, frozen[frozen["files"] > 0]))
    return deliveries_of(project)[delivery.number - 1].checks[-1]


def least_draws(delivery: Delivery, repeats: int) -> int:
    """Those of a batch with so many repeated questions."""
    worth_a_batch = int(np.clip(FEWEST_SHARE * delivery.labelled_files, FEWEST_DRAWS, FIRST_DRAWS))
    return max(worth_a_batch, DRAWS_PER_REPEAT * repeats)


def next_draws(
    delivery: Delivery,
    target: Target,
    check: Check | None,
    route: Route,
    repeats: int,
    most: int | None,
    rng: np.random.Generator,
) -> Draws:
    """Those of the next batch, which ends where the bound would hold if no further error came.

    Args:
        delivery: as it stands now. The route may be a little older.
        target: the error that the person accepts.
        check: None for a check's first batch.
        route: its plan.
        repeats: how many repeated questions the batch will hold.
        most: how many draws the person wants at most.
        rng: the source of their order.
    """
    is_open = delivery.open_files[route.items] > 0
    files = (route.files if check else delivery.open_files[route.items])[is_open]
    order = draw(route.items[is_open], files, route.plan.weights[is_open], route.plan.stake, rng)
    so_far = route.so_far
    fewest = least_draws(delivery, repeats)
    planned = min(route.plan.answers, max(FIRST_DRAWS, PLAN_SHARE * route.plan.answers))
    trusted = max(FIRST_DRAWS, GROWTH * len(so_far.draws), len(files) / 100)
    order = order[: most or int(min(max(fewest, min(planned, trusted)), LARGEST_BATCH - repeats))]

    none_wrong = np.zeros(len(order), bool)
    likely_wrong = so_far.wrong * (so_far.wrong > LIKELY)
    hoped = Evidence(so_far.draws + order, np.append(likely_wrong, none_wrong), np.append(so_far.found, none_wrong))
    log_wealth = cache(lambda errors: hoped.log_wealth(errors)[len(so_far.draws) :])
    allowed = allowance(delivery, target)
    risk = check.risk if check else delivery.next_risk
    files_left = files.sum() - delivery.open_files[order.items].cumsum()
    # One by one, since whether a draw is kept must not depend on that draw or on later ones.
    for count in range(fewest, len(order)):
        too_many = floor(allowed.share * files_left[count - 1] + allowed.fixed + ROUNDING) + 1
        if log_wealth(too_many)[count - 1] >= -np.log(risk):
            return order[:count]
    return order


def save_draws(project: Project, delivery: Delivery, check: Check, route: Route, draws: Draws) -> None:
    """Also note the items that could not be drawn. The bound from here on does not cover them, even after an undo."""
    was_drawable = np.isin(check.items, route.items) & (delivery.open_files[check.items] > 0)
    is_lost = check.left_after(len(check.draws)) & ~was_drawable
    project.store.drop(check.number, set(check.items[is_lost].tolist()) - check.dropped.keys(), len(check.draws))
    bets = zip(draws.items.tolist(), draws.losses.tolist(), draws.rates.tolist(), strict=True)
    project.store.add_draws(check.number, [DrawRow(item, loss=loss, rate=rate) for item, loss, rate in bets])
