"""Whether a project's latest audit can speak."""

from dataclasses import dataclass

from cpal.labelling.project import Project
from cpal.labelling.state import Batch, State


@dataclass(frozen=True)
class Audit:
    attempt: int
    batch: Batch
    unanswered: int
    stale: bool

    @staticmethod
    def latest(project: Project, state: State) -> "Audit | None":
        for attempt, number, drawn in project.rows("SELECT attempt, batch, state FROM audits ORDER BY 1 DESC LIMIT 1"):
            batch = Batch.read(project, number)
            stale = drawn != state.fingerprint(without=batch.suggestions)
            return Audit(attempt, batch, len(batch.suggestions.keys() - state.said.keys()), stale)
        return None

    @property
    def obstacle(self) -> str | None:
        """Why it gives no guarantee."""
        if self.stale:
            return f"Audit {self.attempt} is stale: labels, images or classes have changed since it was drawn."
        if self.unanswered:
            return f"Audit {self.attempt} is not finished: {self.unanswered} of its images have no answer."
        return None


def batch_to_finish(state: State, audit: Audit | None) -> Batch | None:
    """The open batch, unless it is a stale audit, which is no longer worth answering."""
    batch = state.open_batch
    return None if audit and audit.stale and audit.batch == batch else batch
