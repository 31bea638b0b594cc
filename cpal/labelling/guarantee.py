"""Which model labels a finished audit supports, and the sentence that says so."""

import json
from collections import Counter
from dataclasses import dataclass

import numpy as np

from cpal.conformal.auto_labels import RISK, attempt_share, conformal_selection, learn_then_test
from cpal.errors import InputError, require
from cpal.labelling.audits import Audit
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.status import table


@dataclass(frozen=True)
class Verdict:
    labels: dict[int, int]
    """The model's labels that may be used."""
    likeliest: dict[int, list[int]]
    """The frozen model's classes for every item that the audit was drawn from."""
    words: str


def judge(project: Project, state: State, max_error: float, on_average: bool, commonest: bool) -> Verdict:
    require(0 < max_error < 1, f"--max-error is a share between 0 and 1, such as 0.05; got {max_error}.")
    audit = Audit.latest(project, state)
    if audit is None or audit.obstacle:
        cause = audit.obstacle if audit else "--max-error needs an audit."
        raise InputError(f"{cause} Run `{project.command('audit')}`, or export without --max-error.")
    rows = project.rows("SELECT item, classes FROM frozen WHERE attempt = ? ORDER BY position", audit.attempt)
    likeliest = {item: json.loads(classes) for item, classes in rows}
    items, guesses = np.array(list(likeliest)), np.array([classes[0] for classes in likeliest.values()])
    audited = np.isin(items, list(audit.batch.suggestions))
    # "Can't tell" and conflicts have no label, and so count against the model.
    truth = np.array([state.labels.get(item, 0) for item in likeliest])
    wrong, share = audited & (truth != guesses), attempt_share(audit.attempt)
    withheld = None if commonest else dominant_class(truth[audited], max_error)
    allowed = guesses != withheld
    if on_average:
        _keep_to_one_level(project, audit, max_error)
        chosen = conformal_selection(audited, wrong, allowed, max_error * share)
    else:
        chosen = learn_then_test(audited, wrong, allowed, max_error, RISK * share)

    lines = [f"Audit {audit.attempt}: the model was right on {(audited & ~wrong).sum()} of {audited.sum()} images."]
    columns = [Counter(each.tolist()) for each in (truth[audited], truth[wrong], guesses[wrong], guesses[chosen])]
    names = state.classes.names | ({0: "(can't tell)"} if columns[0][0] else {})
    header = "class", "in audit", "missed", "wrongly given", "model labels"
    lines.append(table([header, *((name, *(column[i] for column in columns)) for i, name in names.items())]))
    if withheld:
        lines.append(
            f"Always answering {names[withheld]} would roughly meet this bound, which therefore says little about the "
            "other classes. Its model labels are withheld; --with-commonest includes them."
        )
    lines.append(_sentence(int(chosen.sum()), int((~audited).sum()), max_error, on_average))
    return Verdict(
        dict(zip(items[chosen].tolist(), guesses[chosen].tolist(), strict=True)), likeliest, "\n".join(lines)
    )


def dominant_class(truth: np.ndarray, max_error: float) -> int | None:
    """The class, if any, that is wrong for at most twice `max_error` of an audit, and at most 5 points more."""
    for label, count in Counter(truth[truth > 0].tolist()).most_common(1):
        if 1 - count / (truth > 0).sum() <= max_error + min(max_error, 0.05) + 1e-9:
            return label
    return None


def _keep_to_one_level(project: Project, audit: Audit, max_error: float) -> None:
    """A bound on the average holds only for a level that was chosen before its result was seen."""
    query = "UPDATE audits SET average_error = coalesce(average_error, ?) WHERE attempt = ? RETURNING average_error"
    [(first,)] = project.rows(query, max_error, audit.attempt)
    require(
        first == max_error, f"--on-average has used this audit at {first}. Keep that level, or leave the option out."
    )


def _sentence(count: int, left: int, max_error: float, on_average: bool) -> str:
    error = f"{100 * max_error:g}%"
    if not count:
        return f"The audit supports no model labels at {error} error. Label more and audit again, or allow more error."
    labelled = f"the model's {count} labels ({count / left:.0%} of the images left)"
    if on_average:
        return f"On average over audits at most {error} of {labelled} are wrong; this one export may be above that."
    return f"With {1 - RISK:.0%} confidence, at most {error} of {labelled} are wrong, over all classes together."
