"""The model labels that an export may hold, and what is known of them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from cpal.errors import InputError, require
from cpal.labelling.certificates import (
    Certificate,
    Target,
    best_certificate,
    bound_so_far,
    checked_truth,
    dominant_class,
    keep_certificates,
)
from cpal.labelling.checks import NO_LABEL, Check, Delivery, Mask, deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.state import State


@dataclass(frozen=True)
class ClassCounts:
    """What the checks saw of one class."""

    name: str | None
    """None for the checked images without a label."""
    model_labels: int
    given: int
    """How many checked images the model had given this class."""
    wrongly_given: int
    seen: int
    """How many checked images a person gave it."""
    missed: int


@dataclass(frozen=True)
class DeliveryBound:
    number: int
    is_audit: bool
    attempt: int
    checked: int
    right: int
    """On how many of the checked images the model was right."""
    labelled: int
    """How many files the model labels today."""
    certified: int
    """How many it labelled at first."""
    denominator: int
    """How many files the bound is a share of."""
    errors: int | None
    """The most files that may be wrong; None for a bound on average."""
    on_average: bool
    counts_copies: bool
    withheld: str | None
    """The class, if any, that is too common for an audit's bound to say much."""
    commonest: str | None
    """The same for a running check, which withholds nothing."""
    new_classes: list[str]
    """Those that the check did not know."""


@dataclass(frozen=True)
class Guarantee:
    target: Target
    bounds: list[DeliveryBound]
    deliveries: int
    """How many the project has, with or without a bound."""
    classes: list[ClassCounts]
    unfinished: int
    """How many files have neither an answer nor a model label."""


def certified_labels(project: Project, target: Target) -> tuple[dict[str, int], Guarantee]:
    """The class of each file that the model may label, by path."""
    with project.transaction():
        keep_certificates(project, Target(target.max_error, target.overall))
        state = State.of(project)
        deliveries = [delivery for delivery in deliveries_of(project) if delivery.files.any()]
        if target.on_average:
            _keep_to_one_level(project, deliveries, target.max_error)
        certificates = {each.number: best_certificate(state, each, target) for each in deliveries}
        paths = project.store.paths_by_arrival()
    found = {number: certificate for number, certificate in certificates.items() if certificate}
    if not found and state.unanswered(state.paths):
        raise InputError(_why_none(project, deliveries, target))
    labels = _by_path(state, paths, list(found.values()))
    guarantee = Guarantee(
        target=target,
        bounds=[_bound(state, number, certificate, target) for number, certificate in found.items()],
        deliveries=len(deliveries),
        classes=_class_counts(state, list(found.values()), Counter(labels.values())),
        unfinished=sum(int(delivery.open_files.sum()) for delivery in deliveries) - len(labels),
    )
    return labels, guarantee


def _by_path(state: State, paths: list[str], certificates: list[Certificate]) -> dict[str, int]:
    """A certificate covers so many files of an item, which are its oldest. Later copies belong to a later delivery."""
    unlabelled: dict[int, list[str]] = defaultdict(list)
    for path in paths:
        unlabelled[state.files[path]].append(path)
    labels: dict[str, int] = {}
    for certificate in certificates:
        check = certificate.check
        for item, label, files in np.column_stack([check.items, check.labels, certificate.files]).tolist():
            labels |= dict.fromkeys(unlabelled[item][:files], label)
            del unlabelled[item][:files]
    return labels


def _bound(state: State, delivery: int, certificate: Certificate, target: Target) -> DeliveryBound:
    check = certificate.check
    names = state.classes.names
    commonest = None if check.is_audit else dominant_class(check.labels.repeat(certificate.files), target.max_error)
    return DeliveryBound(
        number=delivery,
        is_audit=check.is_audit,
        attempt=check.attempt,
        checked=int(_is_answered(state, check).sum()),
        right=int((~check.wrong).sum()),
        labelled=certificate.labelled,
        certified=certificate.certified,
        denominator=certificate.denominator,
        errors=None if certificate.errors is None else min(certificate.errors, certificate.labelled),
        on_average=certificate.errors is None,
        counts_copies=check.kind != "audit of pictures" or int(check.files.max()) <= 1,
        withheld=names[certificate.withheld] if certificate.withheld else None,
        commonest=names[commonest] if commonest else None,
        new_classes=[names[class_id] for class_id in check.new_classes],
    )


def _is_answered(state: State, check: Check) -> Mask:
    """For each draw, settled or not."""
    return np.array([draw.item in state.answers for draw in check.draws], bool)


def _class_counts(state: State, certificates: list[Certificate], model_labels: Counter[int]) -> list[ClassCounts]:
    given: Counter[int] = Counter()
    wrongly_given: Counter[int] = Counter()
    seen: Counter[int] = Counter()
    missed: Counter[int] = Counter()
    for certificate in certificates:
        check = certificate.check
        is_answered = _is_answered(state, check)
        guesses = check.labels[check.drawn][is_answered]
        truth = checked_truth(state, check)[is_answered]
        given.update(guesses.tolist())
        wrongly_given.update(guesses[guesses != truth].tolist())
        seen.update(truth.tolist())
        missed.update(truth[guesses != truth].tolist())
    names: dict[int, str | None] = dict(state.classes.names)
    if seen[NO_LABEL]:
        names[NO_LABEL] = None
    counts = (model_labels, given, wrongly_given, seen, missed)
    return [ClassCounts(name, *(count[class_id] for count in counts)) for class_id, name in names.items()]


def _keep_to_one_level(project: Project, deliveries: list[Delivery], max_error: float) -> None:
    """A bound on the average holds only for a level that was chosen before its result was seen."""
    audits = [delivery.last_audit for delivery in deliveries if delivery.last_audit]
    require(audits, f"--on-average needs a finished audit. Run `{project.command('audit')}`, or leave the option out.")
    for audit in audits:
        first = project.store.first_average_error(audit.number, max_error)
        require(
            first == max_error,
            f"--on-average has used this audit at {first}. Keep that level, or leave the option out.",
        )


def _why_none(project: Project, deliveries: list[Delivery], target: Target) -> str:
    finish = f"Run `{project.command('next', *target.options)}`"
    for delivery in deliveries:
        latest = delivery.checks[-1] if delivery.checks else None
        if latest and latest.is_audit:
            waiting = f"{delivery.open_draws(latest)} of its images have no answer"
            return f"Audit {latest.attempt} is not finished: {waiting}. Run `{project.command('audit')}`."
        if latest and (so_far := bound_so_far(delivery, latest, target)).labelled:
            shown = f"at most {so_far.errors} of {so_far.denominator} labels are wrong"
            return f"So far the check shows only that {shown}. {finish} until it is done, or allow more error."
    return f"--max-error needs an audit or a check. {finish} until it is done, or export without --max-error."
