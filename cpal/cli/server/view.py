"""All that the page shows but the gallery."""

from dataclasses import asdict
from typing import Any

from cpal.cli.sentences.page import describe_cost_of_a_class, describe_finish, describe_line
from cpal.cli.server.planner import Planner
from cpal.labelling.agenda import Agenda
from cpal.labelling.session import Session

LINE_STEP = 5
"""The finish line moves after so many answers. After each one it would tell whether the model had agreed."""


class View:
    def __init__(self, session: Session, planner: Planner) -> None:
        self._session = session
        self._planner = planner
        self._for_line = session.agenda()

    def read(self) -> dict[str, Any]:
        """Reading it also keeps the planner going."""
        planner = self._planner
        agenda = self._session.agenda()
        planner.follow(agenda)
        if _line_moves(self._for_line, agenda):
            self._for_line = agenda
        version, exported = planner.export.latest or (None, None)
        asks = agenda.asks if planner.is_warm else [*agenda.asks, *agenda.starters]
        return {
            "classes": [
                {"id": label, "name": name, "examples": agenda.examples.get(label, [])}
                for label, name in agenda.classes.items()
            ],
            "questions": [] if agenda.is_done else [asdict(ask) for ask in asks],
            "line": describe_line(self._for_line.status, agenda.status),
            "is_done": agenda.is_done,
            "export": describe_finish(exported, agenda.status) if exported and version == agenda.version else None,
            "activity": planner.activity,
            "problem": planner.problem or planner.export.warning,
            "cost_of_a_class": describe_cost_of_a_class(agenda.status),
        }


def _line_moves(shown: Agenda, now: Agenda) -> bool:
    def situation(agenda: Agenda) -> tuple[object, ...]:
        return agenda.target, agenda.status.items, len(agenda.classes)

    has_gone_on = abs(now.status.unanswered - shown.status.unanswered) >= LINE_STEP
    return has_gone_on or shown.is_done or now.is_done or situation(shown) != situation(now)
