"""A project's latest audit: a uniform sample that people label, to measure a frozen model's error."""

from dataclasses import dataclass

from cpal.labelling.project import Project
from cpal.labelling.state import Batch, State


@dataclass(frozen=True)
class Audit:
    attempt: int
    """1 for a project's first audit, 2 for its second, and so on."""
    batch: Batch
    unanswered: int
    stale: bool
    """Whether labels, images or classes have changed since it was drawn."""

    @staticmethod
    def latest(project: Project, state: State) -> "Audit | None":
        last = project.store.last_audit()
        if not last:
            return None
        attempt, batch_number, fingerprint_when_drawn = last
        batch = Batch.read(project, batch_number)
        unanswered = batch.suggestions.keys() - state.answers.keys()
        stale = fingerprint_when_drawn != state.fingerprint(without=batch.suggestions)
        return Audit(attempt, batch, len(unanswered), stale)

    @property
    def problem(self) -> str | None:
        """Why it gives no guarantee, or None if it gives one."""
        if self.stale:
            return f"Audit {self.attempt} is stale: labels, images or classes have changed since it was drawn."
        if self.unanswered:
            return f"Audit {self.attempt} is not finished: {self.unanswered} of its images have no answer."
        return None


def batch_to_finish(state: State, audit: Audit | None) -> Batch | None:
    """The open batch, unless it is a stale audit, which is no longer worth answering."""
    batch = state.open_batch
    if audit and audit.stale and audit.batch == batch:
        return None
    return batch
