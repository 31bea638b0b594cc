"""The slow work behind the page, in a thread and a session of its own: draw ahead, take in changes, and export."""

import math
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from cpal.cli.sentences.init import describe_scan
from cpal.cli.server.export_file import ExportFile
from cpal.errors import CpalError
from cpal.labelling.agenda import Agenda
from cpal.labelling.project import FolderChanged
from cpal.labelling.session import Session

ANSWERS_PER_SECOND = 2
"""A quick person's, with a margin."""
LEAST_AHEAD = 3
MOST_AHEAD = 30
"""The next batch is drawn while so many questions are open. More would leave the model too far behind."""
PAUSE_SECONDS = 5
LONGEST_PAUSE_SECONDS = 60
PAUSE_FACTOR = 10
"""It looks at the image folder and the export again after a pause of so many times as long as its last work."""
CHOOSING = "Choosing the next images…"
SCANNING = "Taking in the changes to the image folder…"


class Planner:
    """Requests call only `follow` and `notice_change`, which both return at once."""

    def __init__(self, session: Session, out: Path | None, say: Callable[[str], None]) -> None:
        self.session = session
        self.activity = CHOOSING
        self.problem = ""
        self.is_warm = False
        """Whether the model is loaded. Until then, questions come at random rather than late."""
        self.export = ExportFile(session, out, say)
        self._say = say
        self._ahead = 2 * LEAST_AHEAD
        self._planned_for: tuple[int, ...] | None = None
        self._looks_again_at = math.inf
        self._is_due = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, name="planner", daemon=True)

    def start(self) -> None:
        self._is_due.set()
        self._thread.start()

    def stop(self) -> None:
        """The last corrections still reach the export."""
        self._is_stopping = True
        self._is_due.set()
        self._thread.join()
        self.export.update(self.session.agenda())

    def follow(self, agenda: Agenda) -> None:
        """Start whatever the project needs, now that it stands so."""
        is_running_out = agenda.is_done or agenda.waiting <= self._ahead
        if (is_running_out and agenda.version != self._planned_for) or time.monotonic() > self._looks_again_at:
            self._is_due.set()

    def notice_change(self) -> None:
        """Of the image folder."""
        self._looks_again_at = min(self._looks_again_at, time.monotonic())

    def _run(self) -> None:
        while self._is_due.wait() and not self._is_stopping:
            self._is_due.clear()
            self._looks_again_at = math.inf
            start = time.monotonic()
            try:
                self._plan_or_scan()
                self.problem = ""
            except (CpalError, OSError) as error:
                self._fail(str(error), f"error: {error}")
            except Exception:
                self._fail("cpal has failed to go on. Its terminal says why.", traceback.format_exc())
            end = time.monotonic()
            pause = min(LONGEST_PAUSE_SECONDS, max(PAUSE_SECONDS, PAUSE_FACTOR * (end - start)))
            self._looks_again_at = min(self._looks_again_at, end + pause)

    def _fail(self, problem: str, details: str) -> None:
        if problem != self.problem:
            self._say(details)
        self.problem = problem

    def _plan_or_scan(self) -> None:
        try:
            self._plan()
        except FolderChanged:
            self.activity = SCANNING
            try:
                self._say(describe_scan(self.session.scan(), self.session.folder))
            finally:
                self.activity = CHOOSING
            self._plan()

    def _plan(self) -> None:
        agenda = self.session.agenda()
        self._planned_for = agenda.version
        start = time.monotonic()
        drawn = self.session.finishing_batch(agenda.target, ahead=self._ahead)
        if drawn and not self.is_warm:
            self.session.warm_up()
            self.is_warm = True
        elif drawn and drawn.is_new and agenda.status.labelled:
            answers_meanwhile = math.ceil(ANSWERS_PER_SECOND * (time.monotonic() - start))
            # Slowly down, since a batch that needed no model says little of the next.
            self._ahead = min(MOST_AHEAD, max(LEAST_AHEAD + answers_meanwhile, self._ahead - 1))
        self.export.update(self.session.agenda())
