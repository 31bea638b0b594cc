"""What labels from before a file changed mean now."""

from dataclasses import dataclass

from cpal.labelling.project import Project
from cpal.labelling.rows import Row
from cpal.labelling.state import State


@dataclass(frozen=True)
class ChangedRows:
    """How many of the pictures that a file of labels speaks of were replaced, or have replaced others."""

    left_behind: int = 0
    """Their files now hold other pictures, which stay without a label."""
    carried_over: int = 0
    """They get their first answer by a path that had another picture."""


def changed_rows(project: Project, answered: list[tuple[Row, int]]) -> ChangedRows:
    """`answered` has the rows with their items, before they are recorded."""
    by_id = {item for row, item in answered if row.cpal_id}
    by_path = {item for _, item in answered} - by_id
    replaced = project.store.replaced_items()
    waiting = set(State.of(project).unanswered(replaced)) - by_id
    carried_over = waiting & by_path
    left_behind = {replaced[item] for item in waiting - carried_over} & by_id
    return ChangedRows(len(left_behind), len(carried_over))
