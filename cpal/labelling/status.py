"""`cpal status`: where a project stands, and what to do next."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cpal.labelling.audits import Audit, batch_to_finish
from cpal.labelling.project import Project
from cpal.labelling.state import State

# The first audit is by far the strongest, so it is advised only once the model has settled within these limits.
MAX_MOVED_SHARE = 0.02
MIN_LIKELY_SHARE = 0.3
MIN_LABELS_PER_CLASS = 3

Outlook = dict[str, Any]
"""What `cpal next` stored about its model; see `querying._save_outlook`."""


def describe(project: Project) -> str:
    with project.transaction(write=False):
        state = State.of(project)
        outlook = project.setting("outlook")
        audit = Audit.latest(project, state)
    counts = Counter(label for item, label in state.labels.items() if item in state.paths)
    skipped = len(state.skipped & state.paths.keys())
    conflicts = len(state.conflicts & state.paths.keys())
    class_rows = [(name, counts[class_id]) for class_id, name in state.classes.names.items()]
    lines = [
        f"{len(state.paths)} images: {counts.total()} labelled, {skipped} can't tell, {conflicts} in conflict, "
        f"{len(state.unanswered(state.paths))} left.",
        table([("class", "labels"), *class_rows]),
    ]
    if gone := len(state.labels) - counts.total():
        lines.append(f"{gone} more labels are kept for images that have left the folder.")
    if conflicts:
        lines.append(f"To settle the conflicts: {project.command('next', '--conflicts')}")
    if state.calibration:
        answered = sum(item in state.answers for item in state.calibration)
        lines.append(f"Calibration sample: {answered} of {len(state.calibration)} answered.")
    if outlook:
        moved = ""
        if outlook["moved"] is not None:
            moved = f"{outlook['moved']:.1%} of its predictions changed in one batch, and "
        lines.append(
            f"The latest model, on {outlook['labels']} labels: {moved}by its own estimate an audit of 199 would let "
            f"it label about {outlook['share']:.0%} of the rest at 5% error. Only an audit measures that."
        )
    if audit:
        lines.append(audit.problem or f"Audit {audit.attempt} is finished. More labels would make it stale.")
    return "\n".join([*lines, f"Next: {next_command(project, state, audit, outlook)}"])


def advice(project: Project) -> str:
    """The line that says what to run next."""
    state = State.of(project)
    audit = Audit.latest(project, state)
    return f"Next: {next_command(project, state, audit, project.setting('outlook'))}"


def next_command(project: Project, state: State, audit: Audit | None, outlook: Outlook | None) -> str:
    if audit and not audit.problem:
        return project.command("export", "labels.csv", "--max-error", 0.05)
    if batch := batch_to_finish(state, audit):
        waiting = len(state.unanswered(batch.suggestions))
        return f"answer the {waiting} open images of batch {batch.number:03}, then {project.command('add', 'FILE')}"
    if not project.setting("whole_pictures"):  # from format 1, whose features may be wrong
        return project.command("init")
    if state.unanswered(state.calibration):
        return project.command("next")
    if not state.pool:
        return project.command("export", "labels.csv")
    return project.command("audit" if _is_ready_for_audit(state, outlook) else "next")


def _is_ready_for_audit(state: State, outlook: Outlook | None) -> bool:
    if not outlook or outlook["moved"] is None:
        return False
    has_enough_labels = outlook["labels"] >= MIN_LABELS_PER_CLASS * len(state.classes.names)
    return has_enough_labels and outlook["moved"] < MAX_MOVED_SHARE and outlook["share"] > MIN_LIKELY_SHARE


def table(rows: Sequence[Sequence[object]]) -> str:
    """Rows as indented text, with the first column aligned to the left and the others to the right."""
    texts = [list(map(str, row)) for row in rows]
    first_width, *other_widths = (max(map(len, column)) for column in zip(*texts, strict=True))
    lines = []
    for first, *others in texts:
        cells = [first.ljust(first_width)]
        cells += [cell.rjust(width) for cell, width in zip(others, other_widths, strict=True)]
        lines.append("  " + "  ".join(cells))
    return "\n".join(lines)
