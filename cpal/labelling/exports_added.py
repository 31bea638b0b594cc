"""An export that comes back as a file of labels: the model's labels in it must not pass for a person's."""

import numpy as np

from cpal.errors import require
from cpal.labelling.checks import deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.rows import Row
from cpal.labelling.state import State

MOSTLY = 0.95
FEWEST_ROWS = 20
"""With fewer model labels, a person may well have agreed with all of them."""


def _frozen_labels(project: Project) -> set[tuple[int, int]]:
    """Each (item, class) that a check has frozen."""
    checks = [check for delivery in deliveries_of(project) for check in delivery.checks]
    return {(item, label) for check in checks for item, label in np.column_stack([check.items, check.labels]).tolist()}


def edited_model_rows(project: Project, found: list[tuple[Row, int]]) -> list[str]:
    """The paths of the rows that have the source model, and a label that no check of this project gave."""
    rows = [(row, item) for row, item in found if row.label and not row.is_answer]
    if not rows or not project.store.has_exported_model_labels():
        return []
    frozen = _frozen_labels(project)
    state = State.of(project)
    labels = [(row.path, item, state.classes.find(row.label)) for row, item in rows]
    return [path for path, item, label in labels if (item, label) not in frozen and label != state.labels.get(item, 0)]


def require_not_a_stripped_export(project: Project, answers: list[tuple[int, int | None]]) -> None:
    """`answers` are the (item, class) of a file's rows that have no source."""
    state = State.of(project)
    if (
        not project.store.has_exported_model_labels()
        or not state.labels.keys() & state.paths.keys() <= dict(answers).keys()
    ):
        return
    new = {answer for answer in answers if answer[0] not in state.answers}
    same = len(new & _frozen_labels(project))
    require(
        same < max(FEWEST_ROWS, MOSTLY * len(new)),
        f"{same} of its labels are the model's, as in an export without its column source, and would become a "
        "person's for good. Keep that column, or only the corrected rows. If a person has checked all, add --by NAME.",
    )
