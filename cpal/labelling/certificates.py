"""Which model labels a delivery's checks certify, and with what bound.

The bound is a count of wrong files. It is held against the files that were certified, and those stay its denominator,
so that later answers take nothing away.
"""

from collections import Counter
from dataclasses import dataclass
from math import floor

import numpy as np

from cpal.conformal.risk import attempt_share
from cpal.errors import require
from cpal.labelling.checks import NO_LABEL, Check, Delivery, Ints, Mask, deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.store import CertificateRow

USUAL_MAX_ERROR = 0.05
ROUNDING = 1e-9


@dataclass(frozen=True)
class Target:
    """The error that a person accepts."""

    max_error: float = USUAL_MAX_ERROR
    overall: bool = False
    """As a share of all labels, and not of the model's alone."""
    on_average: bool = False
    """Bound an audit's errors on average (conformal selection), and not with high confidence."""
    with_commonest: bool = False
    """Include a class that an audit would withhold as its `dominant_class`."""

    def __post_init__(self) -> None:
        share = self.max_error
        require(0 < share < 1, f"--max-error is a share between 0 and 1, such as 0.05; got {share}.")
        require(not (self.overall and self.on_average), "Choose one of --overall and --on-average.")

    @staticmethod
    def stored(project: Project) -> Target | None:
        """The one that the project was last asked to finish at."""
        fields = project.setting("target")
        return Target(**fields) if fields else None

    @staticmethod
    def of(project: Project) -> Target:
        """The stored one, or else the usual one."""
        return Target.stored(project) or Target()

    @property
    def options(self) -> list[object]:
        """As `cpal next` takes it."""
        return ["--max-error", self.max_error, *(["--overall"] if self.overall else [])]

    def allowed_errors(self, files: int) -> int:
        return floor(self.max_error * files + ROUNDING)

    def denominator(self, moment: CertificateRow) -> int:
        return moment.all_files if self.overall else moment.model_files


@dataclass(frozen=True, eq=False)
class Certificate:
    check: Check
    files: Ints
    """(m,) how many files of each of the check's items it gives a label today."""
    certified: int
    """How many it gave one at first."""
    denominator: int
    """How many files the bound is a share of."""
    errors: int | None
    """The most files that may be wrong; None for a bound on average."""
    withheld: int | None = None
    """The class, if any, that is too common for an audit's bound to say much."""

    @property
    def labelled(self) -> int:
        return int(self.files.sum())

    def files_without_label(self, delivery: Delivery) -> Ints:
        """For each item of the project."""
        files = delivery.open_files.copy()
        files[self.check.items] -= self.files
        return files


def best_certificate(state: State, delivery: Delivery, target: Target, current: bool = False) -> Certificate | None:
    """The one that gives the most labels, and of those the latest check's.

    `current` leaves out those from before the newest class.
    """
    if target.on_average and delivery.last_audit:  # choosing among several would spoil the average
        return _of_audit(state, delivery, delivery.last_audit, target)
    checks = [check for check in delivery.checks if not (current and check.new_classes)]
    candidates: list[Certificate] = []
    for check in checks:
        if not check.is_audit:
            candidates += [
                _at_moment(delivery, check, target, each) for each in _holding_moments(delivery, check, target)
            ]
        elif delivery.is_finished(check):
            candidates.append(_of_audit(state, delivery, check, target))
    return max(candidates, key=lambda each: (each.labelled, each.check.number), default=None)


def certified_classes(project: Project, target: Target) -> Ints:
    """For each item, the class that is certified for it, or `NO_LABEL`. A new check keeps those."""
    deliveries = deliveries_of(project)
    labels = np.full(len(deliveries[0].files), NO_LABEL)
    for delivery in deliveries:
        if certificate := best_certificate(State.of(project), delivery, target, current=True):
            is_labelled = certificate.files > 0
            labels[certificate.check.items[is_labelled]] = certificate.check.labels[is_labelled]
    return labels


def keep_certificates(project: Project, target: Target | None = None) -> None:
    """Store each moment at which an audit has just been finished, or a running check has just met the target.

    The target is by default the project's own. Such a moment's denominator would shrink from here on.
    """
    with project.transaction():
        target = target or Target.stored(project)
        for delivery in deliveries_of(project):
            for check in delivery.checks:
                if check.is_audit:
                    moments = [_present_moment(delivery, check)] if delivery.is_finished(check) else []
                    is_new = not check.certificates
                else:
                    moments = _holding_moments(delivery, check, target) if target else []
                    is_new = not set(moments) & set(check.certificates)
                if moments and is_new:
                    project.store.add_certificate(check.number, moments[0])


def aim_at(project: Project, target: Target) -> None:
    """Make it the project's own."""
    with project.transaction():
        if target != Target.stored(project):
            project.set(target={"max_error": target.max_error, "overall": target.overall})
        keep_certificates(project, target)


def bound_so_far(delivery: Delivery, check: Check, target: Target) -> Certificate:
    """What a running check could certify now, whatever its share of errors."""
    return _at_moment(delivery, check, target, _present_moment(delivery, check))


def _holding_moments(delivery: Delivery, check: Check, target: Target) -> list[CertificateRow]:
    """Those of a running check whose bound meets the target, the present last."""
    holding = []
    for moment in [*check.certificates, _present_moment(delivery, check)]:
        allowed = target.allowed_errors(target.denominator(moment))
        # Under --overall, a few files are within the bound even if all of them are wrong.
        are_few = _files_at_stake(delivery, check, moment) <= allowed
        if moment.model_files and (are_few or check.evidence(moment.draws).rules_out(allowed + 1, check.risk)):
            holding.append(moment)
    return holding


def _files_at_stake(delivery: Delivery, check: Check, moment: CertificateRow) -> int:
    """How many files a moment's bound may come to cover, since those that are away can return."""
    return int(check.files @ (check.left_after(moment.draws) & delivery.is_unanswered[check.items]))


def _present_moment(delivery: Delivery, check: Check) -> CertificateRow:
    files = int(delivery.unanswered_files(check) @ check.left_after(check.draws_in_use))
    return CertificateRow(check.draws_in_use, files, files + delivery.labelled_files)


def _at_moment(delivery: Delivery, check: Check, target: Target, moment: CertificateRow) -> Certificate:
    files = delivery.unanswered_files(check) * check.left_after(moment.draws)
    errors = check.evidence(moment.draws).error_bound(_files_at_stake(delivery, check, moment), check.risk)
    return Certificate(check, files, moment.model_files, target.denominator(moment), errors)


def _of_audit(state: State, delivery: Delivery, check: Check, target: Target) -> Certificate:
    """It rests on the audit's own answers alone, which are latched once it is finished."""
    from cpal.conformal.auto_labels import Sample, conformal_selection, learn_then_test  # SciPy is slow to load

    def spread(values: Mask | list[int]) -> Ints:
        by_item = np.zeros(len(check.items), np.int64)
        by_item[check.drawn] = values
        return by_item

    counts_files = check.kind == "audit"
    sizes = check.files if counts_files else np.ones_like(check.files)
    sample = Sample(
        sizes, spread([draw.hits for draw in check.draws]), spread(check.wrong) > 0, spread(check.found) > 0
    )
    # By the classes as they were, so that a later merge withholds nothing.
    truth = np.where(check.wrong, checked_truth(state, check), check.frozen_labels[check.drawn])
    withheld = None if target.with_commonest else dominant_class(truth, target.max_error)
    allowed = check.frozen_labels != withheld
    undrawn = check.items[sample.hits == 0]
    labelled_since = int(delivery.files[undrawn[np.isin(undrawn, list(state.labels))]].sum())
    other_files = delivery.labelled_files - labelled_since if target.overall else 0
    errors = None
    if target.on_average:
        chosen = conformal_selection(sample, allowed, target.max_error * attempt_share(check.attempt))
    else:
        chosen = learn_then_test(sample, allowed, target.max_error, check.risk, other_files)
        errors = max(0, int(sample.unseen_errors(check.risk)[chosen][-1])) if chosen.any() else 0
        if not counts_files:  # at worst, the wrong pictures are those with the most copies
            errors = int(np.sort(check.files[chosen])[::-1][:errors].sum())
    certified = int(check.files @ chosen)
    files = delivery.unanswered_files(check) * chosen
    return Certificate(check, files, certified, certified + other_files, errors, state.classes.current(withheld))


def checked_truth(state: State, check: Check) -> Ints:
    """The person's label for each draw; `NO_LABEL` where there is none."""
    return np.array([state.labels.get(draw.item, NO_LABEL) for draw in check.draws], np.int64)


def dominant_class(truth: Ints, max_error: float) -> int | None:
    """The class, if any, that is so common in an audit that always answering it would roughly meet `max_error`.

    "Roughly" is within twice `max_error`, and within 5 points of it.
    """
    labels = truth[truth != NO_LABEL].tolist()
    if not labels:
        return None
    [(commonest, count)] = Counter(labels).most_common(1)
    constant_error = 1 - count / len(labels)
    return commonest if constant_error <= max_error + min(max_error, 0.05) + ROUNDING else None
