"""The ways to finish a delivery, and what each is expected to cost. They decide the work, never the guarantee."""

import math
from dataclasses import dataclass

import numpy as np

from cpal.conformal.betting import NO_EVIDENCE, Evidence, Floats
from cpal.conformal.check_plan import LOSSES, Allowance, Plan, plan_check
from cpal.conformal.error_rates import ErrorRates
from cpal.labelling.ballots import ballots_of, error_rates
from cpal.labelling.certificates import Target
from cpal.labelling.checks import Check, Delivery, Ints, Mask
from cpal.labelling.project import Project

SMALLEST_BATCH = 20
LARGEST_BATCH = 500
LEAST_GROWTH = 0.06
MOST_GROWTH = 0.2
"""A learning batch adds a share between these to the labels."""
PROBES_SQUARED_PER_ITEM = 0.2
FAR_OFF = 5
"""A check is, while the person will get so many more batches in any case."""
SWITCHING_GAIN = 0.85
"""A running check is left only for a new one that is expected to take at most this share of its answers."""
LEARNING_EXPONENT = 0.6
"""Errors fall about as this power of the number of labels."""
HOPED_SHARE = 0.5
HOPED_EXPONENT = 1.5
"""The forecast is for an easy folder, with that share of the estimated errors. A hard one looks the same at first."""


@dataclass(frozen=True)
class Route:
    """A check, new or under way, of some of a delivery's unanswered items. The others need a person."""

    items: Ints
    files: Ints
    chances: Floats
    """That each of those items' labels is wrong."""
    plan: Plan
    others: int
    so_far: Evidence = NO_EVIDENCE

    @property
    def answers(self) -> float:
        return self.plan.answers + self.others


def allowance(delivery: Delivery, target: Target) -> Allowance:
    if target.overall:
        return Allowance(0, target.max_error * (delivery.labelled_files + delivery.open_files.sum()))
    return Allowance(target.max_error)


def faultless_draws(delivery: Delivery, target: Target) -> float:
    """About how many a new check takes if the model is faultless."""
    allowed = allowance(delivery, target)
    share = allowed.share + allowed.fixed / delivery.open_files.sum()
    return -math.log(delivery.next_risk) / (LOSSES[0] * share)


def never_shown(project: Project, items: Ints) -> Mask:
    """Which can give a blind answer: not one that was shown with the model's label, or whose answer was undone."""
    return ~np.isin(items, [*project.store.shown_items(), *ballots_of(project)])


def drawable(project: Project, delivery: Delivery, check: Check) -> Mask:
    """Which of a running check's items its next draw can take."""
    has_files = delivery.unanswered_files(check) > 0
    return check.left_after(len(check.draws)) & has_files & never_shown(project, check.items)


def new_route(delivery: Delivery, target: Target, items: Ints, chances: Floats) -> Route:
    """Freeze the present model's labels for these items."""
    files = delivery.open_files[items]
    plan = plan_check(chances, files, allowance(delivery, target), delivery.next_risk)
    return Route(items, files, chances, plan, others=len(delivery.open_items) - len(items))


def continued_route(
    project: Project, delivery: Delivery, target: Target, check: Check, among: Mask, sureness: Floats
) -> Route:
    """Go on with a running check, `among` its drawable items."""
    items = check.items[among]
    rates = error_rates(project)
    chances = rates.at(sureness)
    so_far = expected_evidence(project, delivery, check, rates)
    plan = plan_check(chances, check.files[among], allowance(delivery, target), check.risk, so_far)
    return Route(items, check.files[among], chances, plan, len(delivery.open_items) - len(items), so_far)


def is_clearly_better(fresh: Route, continued: Route) -> bool:
    """Where neither has a bound in sight, the one that needs less luck is."""
    return fresh.answers < SWITCHING_GAIN * continued.answers or SWITCHING_GAIN * fresh.plan.hope > continued.plan.hope


def expected_evidence(project: Project, delivery: Delivery, check: Check, rates: ErrorRates) -> Evidence:
    """As it is likely to be once the open draws that still have a file are settled."""
    items = check.bets.items
    sureness = check.sureness[check.drawn]
    is_open = ~check.is_settled & (delivery.files[items] > 0)
    has_differed = np.isin(items, list(ballots_of(project)))
    chances = is_open * np.where(has_differed, rates.after_differing(sureness), rates.at(sureness))
    found_files = check.files[check.drawn] * (check.found + chances)
    return Evidence.of(check.bets, np.where(is_open, chances, check.wrong), found_files)


def learning_size(route: Route, labels: int) -> int:
    """It grows with the labels, and shrinks again as the items that a person must see in any case run out."""
    size = np.clip(route.plan.handed_over / 2, LEAST_GROWTH * labels, MOST_GROWTH * labels)
    return int(np.clip(size, SMALLEST_BATCH, LARGEST_BATCH))


def probe_count(route: Route, size: int) -> int:
    """How many items of a learning batch are drawn uniformly and asked blindly, to measure the model where it is sure.

    Each takes an image from the model, so there are few, and fewest while a check is far off.
    """
    count = int(math.sqrt(size * PROBES_SQUARED_PER_ITEM))
    return min(count, 1) if route.plan.handed_over > FAR_OFF * size else count


def learning_pays(route: Route, target: Target, labels: int) -> bool:
    """Whether one more label of a doubtful item saves a new check more than one answer."""
    frontier = np.sort(route.chances)[-learning_size(route, labels) :].mean()
    if frontier <= 2 * target.max_error:
        return False
    # The label removes its own error, though also a file from the denominator, and the model's like errors elsewhere.
    own = frontier - (0 if target.overall else target.max_error)
    elsewhere = LEARNING_EXPONENT * route.chances.sum() / labels
    return bool(route.plan.price * route.files.mean() * (own + elsewhere) > 1)


def fewest_answers(delivery: Delivery, target: Target, route: Route, labels: int) -> float:
    """A hopeful forecast: the least over some amounts of further learning, with errors falling as the labels grow."""
    surest_first = route.chances.argsort()
    fewest = math.inf
    for growth in (0, 0.5, 1, 2, 4, 8):
        more = int(growth * labels)
        if more < min(fewest, len(route.items)):
            left = surest_first[: len(route.items) - more]
            chances = HOPED_SHARE * route.chances[left] / (1 + growth) ** HOPED_EXPONENT
            later = new_route(delivery, target, route.items[left], chances)
            fewest = min(fewest, later.answers)  # the further labels are among its others
    return fewest
