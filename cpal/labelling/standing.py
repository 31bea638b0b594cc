"""From the history of answers to the answers that stand, and to labels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from cpal.labelling.store import AnswerRow

ByPerson = dict[str, int | None]
"""Each person's latest answer about one item; None is "can't tell"."""


def standing_answers(history: Iterable[AnswerRow], current_id: Mapping[int, int]) -> dict[int, ByPerson]:
    """`current_id` gives today's class for one that was merged."""
    answers: dict[int, ByPerson] = defaultdict(dict)
    for answer in history:
        if answer.final:
            answers[answer.item].clear()
        answers[answer.item][answer.person] = current_id[answer.label] if answer.label else None
    return dict(answers)


def agreed_labels(answers: Mapping[int, ByPerson]) -> dict[int, int]:
    """The class of each item whose answers name exactly one."""
    labels = {}
    for item, by_person in answers.items():
        named_classes = {label for label in by_person.values() if label}
        if len(named_classes) == 1:
            labels[item] = named_classes.pop()
    return labels
