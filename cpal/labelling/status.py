"""Where a project stands, and what to do next."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from cpal.labelling.certificates import Target
from cpal.labelling.checks import deliveries_of
from cpal.labelling.progress import Progress, read_progress, standings
from cpal.labelling.project import Project
from cpal.labelling.state import CalibrationProgress, State


@dataclass(frozen=True)
class NextStep:
    kind: Literal["init", "finish", "answer", "audit", "export", "export_certified"]
    batch: int = 0
    """For "answer": the number of the open batch."""
    waiting: tuple[str, ...] = ()
    """For "answer": the paths of its questions that have no answer."""
    target: Target | None = None
    """For "finish" and "export_certified"."""


@dataclass(frozen=True)
class Status:
    """It counts the items that have a file, but for `labels_without_file`."""

    items: int
    labels_by_class: dict[str, int]
    skipped: int
    conflicts: int
    unanswered: int
    with_model_label: int
    """How many of those are certified, once the project has a target."""
    labels_without_file: int
    calibration: CalibrationProgress
    progress: Progress | None
    """None until the project has a target or a check."""
    next_step: NextStep

    @property
    def labelled(self) -> int:
        return sum(self.labels_by_class.values())


def read_status(project: Project, target: Target | None = None) -> Status:
    """To be called in a transaction."""
    state = State.of(project)
    target = target or Target.stored(project)
    has_checks = len(deliveries_of(project)) > 1
    found = standings(project, target or Target())
    progress = read_progress(project, target or Target(), found) if target or has_checks else None
    unanswered = len(state.paths.keys() - state.answers.keys())
    unfinished = len({item for standing in found for item in standing.unfinished.tolist()})
    counts = Counter(label for item, label in state.labels.items() if item in state.paths)
    return Status(
        items=len(state.paths),
        labels_by_class={name: counts[class_id] for class_id, name in state.classes.names.items()},
        skipped=len(state.skipped & state.paths.keys()),
        conflicts=len(state.conflicts & state.paths.keys()),
        unanswered=unanswered,
        with_model_label=unanswered - unfinished if target else 0,
        labels_without_file=len(state.labels) - counts.total(),
        calibration=state.calibration_progress,
        progress=progress,
        next_step=_next_step(project, state, target, progress),
    )


def _next_step(project: Project, state: State, target: Target | None, progress: Progress | None) -> NextStep:
    """Without a target, a person chooses the batches, and so is advised an audit and then its export."""
    is_certified = progress and any(delivery.certified for delivery in progress.deliveries)
    export = NextStep("export_certified", target=target or Target()) if is_certified else NextStep("export")
    if progress and progress.is_done:
        return export
    if batch := state.open_batch:
        return NextStep("answer", batch.number, waiting=tuple(state.paths[item] for item in state.waiting(batch)))
    if not target and is_certified and state.latest_batch and state.latest_batch.kind == "audit":
        return export
    if not project.setting("whole_pictures"):  # from format 1, whose features may be wrong
        return NextStep("init")
    if not target and not state.unanswered(state.paths):
        return export
    if not progress and project.setting("model_has_settled"):
        return NextStep("audit")
    return NextStep("finish", target=target or Target())
