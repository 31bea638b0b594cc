"""Which model labels a finished audit supports."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cpal.conformal.auto_labels import RISK, attempt_share, conformal_selection, learn_then_test
from cpal.errors import InputError, require
from cpal.labelling.audits import Audit
from cpal.labelling.project import Project
from cpal.labelling.state import State

NO_LABEL = 0
"""Stands in for a class in arrays; classes are numbered from 1."""


@dataclass(frozen=True)
class ClassCounts:
    name: str | None
    """None for the audited items without a label."""
    in_audit: int
    missed: int
    wrongly_given: int
    model_labels: int


@dataclass(frozen=True)
class Guarantee:
    """What an audit found, and the bound that it gives."""

    attempt: int
    audited: int
    right: int
    """On how many of the audited items the model was right."""
    classes: list[ClassCounts]
    withheld: str | None
    """The class, if any, that is too common for the bound to say much."""
    labelled: int
    """How many items the model may label."""
    left: int
    """How many items were neither answered before the audit, nor in it."""
    max_error: float
    on_average: bool
    confidence: float = 1 - RISK


@dataclass(frozen=True)
class ModelLabels:
    """What the model adds to an export."""

    labels: dict[int, int]
    """The class of each item that the model may label."""
    top_classes: dict[int, list[int]]
    """The likeliest classes of each item that the model has predicted, which an export shows as suggestions."""
    guarantee: Guarantee | None = None


def audited_labels(project: Project, state: State, max_error: float, on_average: bool, commonest: bool) -> ModelLabels:
    """The frozen model's labels that the latest audit supports.

    Args:
        project: an open project.
        state: its state.
        max_error: the share of those labels that may be wrong.
        on_average: bound the error on average over audits (conformal selection), and not with high
            confidence (Learn then Test).
        commonest: include a class that `dominant_class` would withhold.
    """
    require(0 < max_error < 1, f"--max-error is a share between 0 and 1, such as 0.05; got {max_error}.")
    audit = Audit.latest(project, state)
    if audit is None or audit.problem:
        cause = audit.problem if audit else "--max-error needs an audit."
        raise InputError(f"{cause} Run `{project.command('audit')}`, or export without --max-error.")
    top_classes = project.store.frozen(audit.attempt)
    items = np.array(list(top_classes))
    predicted = np.array([classes[0] for classes in top_classes.values()])
    audited = np.isin(items, list(audit.batch.suggestions))
    # "Can't tell" and conflicts have no label, and so count against the model.
    truth = np.array([state.labels.get(item, NO_LABEL) for item in top_classes])
    wrong = audited & (truth != predicted)
    risk_share = attempt_share(audit.attempt)
    withheld = None if commonest else dominant_class(truth[audited], max_error)
    allowed = predicted != withheld
    if on_average:
        _keep_to_one_level(project, audit, max_error)
        chosen = conformal_selection(audited, wrong, allowed, max_error * risk_share)
    else:
        chosen = learn_then_test(audited, wrong, allowed, max_error, RISK * risk_share)

    names = state.classes.names
    guarantee = Guarantee(
        attempt=audit.attempt,
        audited=int(audited.sum()),
        right=int((audited & ~wrong).sum()),
        classes=_class_counts(names, [truth[audited], truth[wrong], predicted[wrong], predicted[chosen]]),
        withheld=names[withheld] if withheld else None,
        labelled=int(chosen.sum()),
        left=int((~audited).sum()),
        max_error=max_error,
        on_average=on_average,
    )
    labels = dict(zip(items[chosen].tolist(), predicted[chosen].tolist(), strict=True))
    return ModelLabels(labels, top_classes, guarantee)


def dominant_class(truth: np.ndarray, max_error: float) -> int | None:
    """The class, if any, that is so common in an audit that always answering it would roughly meet `max_error`.

    "Roughly" is within twice `max_error`, and within 5 points of it.
    """
    labels = truth[truth != NO_LABEL].tolist()
    if not labels:
        return None
    [(commonest, count)] = Counter(labels).most_common(1)
    constant_error = 1 - count / len(labels)
    limit = max_error + min(max_error, 0.05) + 1e-9  # the last term absorbs rounding
    return commonest if constant_error <= limit else None


def _class_counts(names: dict[int, str], columns: list[np.ndarray]) -> list[ClassCounts]:
    """How often each class occurs in each column. The columns are in the order of the fields of `ClassCounts`."""
    counts = [Counter(classes.tolist()) for classes in columns]
    class_ids = list(names)
    if any(count[NO_LABEL] for count in counts):
        class_ids.append(NO_LABEL)
    return [ClassCounts(names.get(class_id), *(count[class_id] for count in counts)) for class_id in class_ids]


def _keep_to_one_level(project: Project, audit: Audit, max_error: float) -> None:
    """A bound on the average holds only for a level that was chosen before its result was seen."""
    first = project.store.first_average_error(audit.attempt, max_error)
    require(
        first == max_error, f"--on-average has used this audit at {first}. Keep that level, or leave the option out."
    )
