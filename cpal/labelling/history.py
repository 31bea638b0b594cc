"""Compare a file's answers with the earlier ones: which are only repeated, and which are a second person's."""

from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath

from cpal.labelling.answer import Answer, Origin
from cpal.labelling.origins import escaped
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.store import AnswerRow, SaidRow

UNNAMED = "Author of "
"""It starts the name of a second person who gave none. The names that people give have no capitals."""


class History:
    """What had been said before the file `source`. All answers here have an origin."""

    def __init__(self, project: Project, state: State, source: str) -> None:
        self.state = state
        self.file_name = escaped(PurePath(source).name)
        self.times_asked = project.store.times_asked()
        self.said = {(row.origin, row.person, row.item): row for row in project.store.said()}
        self.rows: dict[int, list[AnswerRow]] = defaultdict(list)
        for row in project.store.answers():
            self.rows[row.item].append(row)

    def repetitions(self, answers: list[Answer]) -> set[Answer]:
        """The answers that have been added before, and so must not undo a later correction."""
        repeated = {answer for answer in answers if self._is_repeated(answer)}
        unheard = [
            answer
            for answer in answers
            if answer not in repeated and self._own_rows(answer) and not self._last_said(answer)
        ]
        given_before = [answer for answer in unheard if self._was_given(answer) and not _origin(answer).is_sheet]
        # A file of nothing but changes is a correction, even if each goes back to an earlier answer.
        is_copy = len(given_before) == len(unheard) and any(map(self.stands, unheard))
        # In a copy of an export, an old row cannot be told from one that was edited back.
        return repeated | {answer for answer in given_before if is_copy or not answer.blind}

    def with_authors(self, answers: list[Answer], repetitions: set[Answer]) -> list[Answer]:
        """The answers, with those of an unnamed second person under a name of their own.

        A file is a second person's if it labels another origin's images again: it agrees on some, and not on others.
        """
        overlap = [answer for answer in answers if self._meets_another_origin(answer)]
        agrees = any(self._agrees(answer) and not self._was_asked_again(answer) for answer in overlap)
        differing = {answer for answer in overlap if not self._agrees(answer)} - repetitions
        apart = {answer for answer in answers if not answer.person and _author(answer) in self._standing(answer)}
        if apart or (agrees and not all(map(self._was_asked_again, differing))):
            apart |= differing
        return [replace(answer, person=_author(answer)) if answer in apart else answer for answer in answers]

    def stands(self, answer: Answer) -> bool:
        """Whether it is its person's present answer."""
        return any(
            _may_be(answer.person, who) and label == answer.label for who, label in self._standing(answer).items()
        )

    def last_row(self, answer: Answer) -> AnswerRow:
        """The person's latest answer about the item. There must be one."""
        return next(row for row in reversed(self.rows[answer.item]) if row.person == answer.person)

    def _is_repeated(self, answer: Answer) -> bool:
        origin = _origin(answer)
        if origin.was_added and self._was_given(answer):
            return True
        if said := self._last_said(answer):
            return origin.version < said.version or self._label(said) == answer.label
        return any(self._is_from_namesake(row) and self._label(row) == answer.label for row in self._own_rows(answer))

    def _meets_another_origin(self, answer: Answer) -> bool:
        """Whether it has no name, and neither has the class that another origin gave to its item."""
        if answer.person or not answer.blind or not self._standing(answer).get(""):
            return False
        row = self.last_row(answer)
        return row.origin != _origin(answer).name and not self._is_from_namesake(row)

    def _is_from_namesake(self, row: AnswerRow) -> bool:
        """Format 1 kept only a file's name."""
        return row.origin is None and row.source == self.file_name

    def _was_asked_again(self, answer: Answer) -> bool:
        """One person may well answer cpal's repeated question otherwise."""
        return answer.batch is not None and self.times_asked.get(answer.item, 0) > 1

    def _agrees(self, answer: Answer) -> bool:
        return self._standing(answer)[""] == answer.label

    def _was_given(self, answer: Answer) -> bool:
        return any(self._label(row) == answer.label for row in self._own_rows(answer))

    def _own_rows(self, answer: Answer) -> list[AnswerRow]:
        return [row for row in self.rows[answer.item] if _may_be(answer.person, row.person)]

    def _last_said(self, answer: Answer) -> SaidRow | None:
        return self.said.get((_origin(answer).name, answer.person, answer.item))

    def _standing(self, answer: Answer) -> dict[str, int | None]:
        return self.state.answers.get(answer.item, {})

    def _label(self, row: AnswerRow | SaidRow) -> int | None:
        return self.state.classes.current(row.label)


def _origin(answer: Answer) -> Origin:
    assert answer.origin
    return answer.origin


def _author(answer: Answer) -> str:
    return UNNAMED + _origin(answer).name


def _may_be(person: str, stored: str) -> bool:
    """A file without a name may be that of any person without one."""
    return person == stored or (not person and stored.startswith(UNNAMED))
