"""A project's deliveries and their checks, as arrays.

A "check" freezes a model's labels for the unanswered items of one delivery, and measures them by blind questions. A
running check draws until its bound holds; an audit draws a fixed number. A "delivery" is the files that its first check
found in the folder, less those of earlier deliveries. Its checks share one risk.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cpal.conformal.betting import Draws, Evidence
from cpal.conformal.risk import RISK, attempt_share
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.store import CertificateRow, CheckRow, DrawRow

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
NO_LABEL = 0
"""Stands in for a class in arrays; classes are numbered from 1."""


@dataclass(frozen=True, eq=False)
class Check:
    number: int
    kind: str
    """"running", "audit", or "audit of pictures" for one of format 1, which drew pictures and not files."""
    attempt: int
    """1 for its delivery's first check, and so on."""
    batch: int
    """Its first."""
    items: Ints
    """(m,) for an audit, the surest first."""
    files: Ints
    """(m,) how many each had at the freeze."""
    labels: Ints
    """(m,) as today's classes."""
    frozen_labels: Ints
    """(m,) as they were before any later merge of classes."""
    sureness: NDArray[np.float64]
    new_classes: list[int]
    """Those that the project has gained since the freeze."""
    draws: list[DrawRow]
    dropped: dict[int, int]
    certificates: list[CertificateRow]
    """An audit has one from the moment when it was first finished."""

    @property
    def is_audit(self) -> bool:
        return self.kind != "running"

    @property
    def risk(self) -> float:
        return RISK * attempt_share(self.attempt)

    def positions(self, items: Ints | list[int]) -> Ints:
        """Those of some of its items among all."""
        order = self.items.argsort()
        return order[np.searchsorted(self.items, items, sorter=order)]

    def labels_of(self, items: Ints) -> Ints:
        return self.labels[self.positions(items)]

    @cached_property
    def drawn(self) -> Ints:
        """The position of each draw."""
        return self.positions([draw.item for draw in self.draws])

    @cached_property
    def wrong(self) -> Mask:
        """Whether each draw counts as an error. One without a settled answer does, as does a disputed one."""
        return np.array([draw.wrong is None or draw.wrong or draw.disputed for draw in self.draws], bool)

    @cached_property
    def found(self) -> Mask:
        return np.array([bool(draw.found) for draw in self.draws], bool)

    @cached_property
    def is_settled(self) -> Mask:
        return np.array([draw.wrong is not None for draw in self.draws], bool)

    @property
    def draws_in_use(self) -> int:
        """How many come before those that are all still open."""
        return int(np.flatnonzero(self.is_settled).max(initial=-1)) + 1

    @cached_property
    def bets(self) -> Draws:
        losses = np.array([draw.loss for draw in self.draws])
        rates = np.array([draw.rate for draw in self.draws])
        return Draws(self.items[self.drawn], losses, rates)

    def evidence(self, draws: int) -> Evidence:
        """That of the first so many draws, which speaks of the items that were `left_after` them."""
        found_files = self.files[self.drawn] * self.found
        return Evidence.of(self.bets[:draws], self.wrong[:draws], found_files[:draws])

    def left_after(self, draws: int) -> Mask:
        """(m,) the items that each of the first so many draws could have taken, and none did."""
        is_left = ~np.isin(self.items, [item for item, after in self.dropped.items() if after < draws])
        is_left[self.drawn[:draws]] = False
        return is_left


@dataclass(frozen=True, eq=False)
class Delivery:
    """Its arrays have an entry for each item, at the item's number."""

    number: int
    files: Ints
    """How many of the item's present files belong to it."""
    is_unanswered: Mask
    labelled_files: int
    """How many of its files have a person's label."""
    checks: list[Check]
    """The oldest first. Without any, the delivery is not stored yet, and new files still join it."""

    @cached_property
    def open_files(self) -> Ints:
        """`files` for unanswered items, and 0 for others."""
        return self.files * self.is_unanswered

    @property
    def open_items(self) -> Ints:
        return np.flatnonzero(self.open_files)

    @property
    def next_risk(self) -> float:
        return RISK * attempt_share(len(self.checks) + 1)

    @property
    def running_check(self) -> Check | None:
        """The latest, if it can go on."""
        running = [check for check in self.checks if not check.is_audit and not check.new_classes]
        return running[-1] if running else None

    @property
    def last_audit(self) -> Check | None:
        """The latest that is finished."""
        audits = [check for check in self.checks if check.is_audit and self.is_finished(check)]
        return audits[-1] if audits else None

    def without(self, items: list[int]) -> Delivery:
        """As if those had an answer."""
        is_unanswered = self.is_unanswered.copy()
        is_unanswered[items] = False
        return replace(self, is_unanswered=is_unanswered)

    def unanswered_files(self, check: Check) -> Ints:
        """(m,) how many of the files that a check froze are still there, and without an answer."""
        return np.minimum(check.files, self.open_files[check.items])

    def is_finished(self, audit: Check) -> bool:
        """Once it is, it stays so, also if a drawn file that was away comes back."""
        return bool(audit.certificates) or not self.open_draws(audit)

    def open_draws(self, check: Check) -> int:
        """How many of a check's draws have a file and no answer."""
        return int(np.count_nonzero(self.open_files[check.bets.items]))


def deliveries_of(project: Project) -> list[Delivery]:
    """The oldest first. The last has no check yet, and holds the files that no other does, if any."""
    tables = ("items", "files", "answers", "classes", "deliveries", "checks", "draws", "dropped", "certificates")
    return project.cached(_read_deliveries, *tables)


def _read_deliveries(project: Project) -> list[Delivery]:
    state = State.of(project)
    files_left = np.bincount(list(state.files.values()), minlength=project.store.last_item() + 1)
    is_open = np.ones(len(files_left), bool)
    is_open[list(state.answers)] = False
    labelled = list(state.labels)
    rows = project.store.checks()

    def delivery(number: int, files: Ints) -> Delivery:
        own = [each for each, row in rows.items() if row.delivery == number]
        checks = [_read_check(project, state, each, rows[each], attempt) for attempt, each in enumerate(own, 1)]
        return Delivery(number, files, is_open, int(files[labelled].sum()), checks)

    deliveries = []
    for number, delivered in enumerate(project.store.deliveries(), 1):
        files = np.zeros_like(files_left)
        files[delivered["item"]] = np.minimum(delivered["files"], files_left[delivered["item"]])
        files_left = files_left - files
        deliveries.append(delivery(number, files))
    return [*deliveries, delivery(len(deliveries) + 1, files_left)]


def _read_check(project: Project, state: State, number: int, row: CheckRow, attempt: int) -> Check:
    current_id = np.zeros(max(state.classes.current_id) + 1, np.int64)
    current_id[list(state.classes.current_id)] = list(state.classes.current_id.values())
    return Check(
        number=number,
        kind=row.kind,
        attempt=attempt,
        batch=row.batch,
        items=row.frozen["item"].astype(np.int64),
        files=row.frozen["files"].astype(np.int64),
        labels=current_id[row.frozen["label"]],
        frozen_labels=row.frozen["label"].astype(np.int64),
        sureness=row.frozen["sureness"].astype(np.float64),
        new_classes=[class_id for class_id in state.classes.names if class_id > row.newest_class],
        draws=project.store.draws(number),
        dropped=project.store.dropped(number),
        certificates=project.store.certificates(number),
    )
