"""Which model labels a finished audit supports, and the sentence that says so."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cpal.conformal.auto_labels import RISK, attempt_share, conformal_selection, learn_then_test
from cpal.errors import InputError, require
from cpal.labelling.audits import Audit
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.status import table

NO_LABEL = 0
"""Stands in for a class in arrays; classes are numbered from 1."""


@dataclass(frozen=True)
class ModelLabels:
    """What the model adds to an export."""

    labels: dict[int, int]
    """The class of each item that the model may label."""
    top_classes: dict[int, list[int]]
    """The likeliest classes of each item that the model has predicted, which an export shows as suggestions."""
    summary: str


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
    columns = {
        "in audit": truth[audited],
        "missed": truth[wrong],
        "wrongly given": predicted[wrong],
        "model labels": predicted[chosen],
    }
    lines = [f"Audit {audit.attempt}: the model was right on {(audited & ~wrong).sum()} of {audited.sum()} images."]
    lines.append(_class_table(names, columns))
    if withheld:
        lines.append(
            f"Always answering {names[withheld]} would roughly meet this bound, which therefore says little about the "
            "other classes. Its model labels are withheld; --with-commonest includes them."
        )
    lines.append(_guarantee_sentence(int(chosen.sum()), int((~audited).sum()), max_error, on_average))
    labels = dict(zip(items[chosen].tolist(), predicted[chosen].tolist(), strict=True))
    return ModelLabels(labels, top_classes, "\n".join(lines))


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


def _class_table(names: dict[int, str], columns: dict[str, np.ndarray]) -> str:
    """How often each class occurs in each column."""
    counts = [Counter(classes.tolist()) for classes in columns.values()]
    if any(count[NO_LABEL] for count in counts):
        names = names | {NO_LABEL: "(can't tell)"}
    rows: list[list[object]] = [["class", *columns]]
    for class_id, name in names.items():
        rows.append([name, *(count[class_id] for count in counts)])
    return table(rows)


def _keep_to_one_level(project: Project, audit: Audit, max_error: float) -> None:
    """A bound on the average holds only for a level that was chosen before its result was seen."""
    first = project.store.first_average_error(audit.attempt, max_error)
    require(
        first == max_error, f"--on-average has used this audit at {first}. Keep that level, or leave the option out."
    )


def _guarantee_sentence(count: int, left: int, max_error: float, on_average: bool) -> str:
    error = f"{100 * max_error:g}%"
    if not count:
        return f"The audit supports no model labels at {error} error. Label more and audit again, or allow more error."
    labelled = f"the model's {count} labels ({count / left:.0%} of the images left)"
    if on_average:
        return f"On average over audits at most {error} of {labelled} are wrong; this one export may be above that."
    return f"With {1 - RISK:.0%} confidence, at most {error} of {labelled} are wrong, over all classes together."
