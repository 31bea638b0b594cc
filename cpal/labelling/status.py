"""Where a project stands, and what to do next."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from cpal.labelling.audits import Audit, batch_to_finish
from cpal.labelling.project import Project
from cpal.labelling.state import CalibrationProgress, State

# The first audit is by far the strongest, so it is advised only once the model has settled within these limits.
MAX_MOVED_SHARE = 0.02
MIN_LIKELY_SHARE = 0.3
MIN_LABELS_PER_CLASS = 3


@dataclass(frozen=True)
class Outlook:
    """What the last batch's draw stored about its model, since a status trains none."""

    labels: int
    """How many it learnt from."""
    share: float
    """Of the pool, that an audit would likely let it label."""
    moved: float | None
    """The share of its predictions that differ from those of the model before."""

    @staticmethod
    def stored(project: Project) -> "Outlook | None":
        fields = project.setting("outlook")
        return Outlook(**fields) if fields else None


@dataclass(frozen=True)
class NextStep:
    kind: Literal["init", "next", "answer", "audit", "export", "export_audited"]
    batch: int = 0
    """For "answer": the number of the open batch."""
    waiting: int = 0
    """For "answer": how many of its images have no answer."""


@dataclass(frozen=True)
class Status:
    """It counts the items that have a file, but for `labels_without_file`."""

    items: int
    labels_by_class: dict[str, int]
    skipped: int
    conflicts: int
    unanswered: int
    labels_without_file: int
    calibration: CalibrationProgress
    outlook: Outlook | None
    audit: Audit | None
    next_step: NextStep

    @property
    def labelled(self) -> int:
        return sum(self.labels_by_class.values())


def read_status(project: Project) -> Status:
    """To be called in a transaction."""
    state = State.of(project)
    outlook = Outlook.stored(project)
    audit = Audit.latest(project, state)
    counts = Counter(label for item, label in state.labels.items() if item in state.paths)
    return Status(
        items=len(state.paths),
        labels_by_class={name: counts[class_id] for class_id, name in state.classes.names.items()},
        skipped=len(state.skipped & state.paths.keys()),
        conflicts=len(state.conflicts & state.paths.keys()),
        unanswered=len(state.unanswered(state.paths)),
        labels_without_file=len(state.labels) - counts.total(),
        calibration=state.calibration_progress,
        outlook=outlook,
        audit=audit,
        next_step=_next_step(project, state, audit, outlook),
    )


def _next_step(project: Project, state: State, audit: Audit | None, outlook: Outlook | None) -> NextStep:
    if audit and not audit.problem:
        return NextStep("export_audited")
    if batch := batch_to_finish(state, audit):
        return NextStep("answer", batch.number, waiting=len(state.unanswered(batch.suggestions)))
    if not project.setting("whole_pictures"):  # from format 1, whose features may be wrong
        return NextStep("init")
    if state.unanswered(state.calibration):
        return NextStep("next")
    if not state.pool:
        return NextStep("export")
    return NextStep("audit" if _is_ready_for_audit(state, outlook) else "next")


def _is_ready_for_audit(state: State, outlook: Outlook | None) -> bool:
    if not outlook or outlook.moved is None:
        return False
    has_enough_labels = outlook.labels >= MIN_LABELS_PER_CLASS * len(state.classes.names)
    return has_enough_labels and outlook.moved < MAX_MOVED_SHARE and outlook.share > MIN_LIKELY_SHARE
