"""`cpal status`: where a project stands, and what to do next."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cpal.labelling.audits import Audit, batch_to_finish
from cpal.labelling.project import Project
from cpal.labelling.state import State


def describe(project: Project) -> str:
    with project.transaction(write=False):
        state, outlook = State.read(project), project.setting("outlook")
        audit = Audit.latest(project, state)
    counts = Counter(label for item, label in state.labels.items() if item in state.paths)
    skipped, conflicts = (len(items & state.paths.keys()) for items in (state.skipped, state.conflicts))
    lines = [
        f"{len(state.paths)} images: {counts.total()} labelled, {skipped} can't tell, {conflicts} in conflict, "
        f"{len(state.unanswered(state.paths))} left.",
        table([("class", "labels"), *((name, counts[i]) for i, name in state.classes.names.items())]),
    ]
    if gone := len(state.labels) - counts.total():
        lines.append(f"{gone} more labels are kept for images that have left the folder.")
    if conflicts:
        lines.append(f"To settle the conflicts: {project.command('next', '--conflicts')}")
    if state.reserved:
        answered = sum(item in state.said for item in state.reserved)
        lines.append(f"Calibration sample: {answered} of {len(state.reserved)} answered.")
    if outlook:
        moved = (
            "" if outlook["moved"] is None else f"{outlook['moved']:.1%} of its predictions changed in one batch, and "
        )
        lines.append(
            f"The latest model, on {outlook['labels']} labels: {moved}by its own estimate an audit of 199 would let "
            f"it label about {outlook['share']:.0%} of the rest at 5% error. Only an audit measures that."
        )
    if audit:
        lines.append(audit.obstacle or f"Audit {audit.attempt} is finished. More labels would make it stale.")
    return "\n".join([*lines, f"Next: {next_command(project, state, audit, outlook)}"])


def advice(project: Project) -> str:
    state = State.read(project)
    return f"Next: {next_command(project, state, Audit.latest(project, state), project.setting('outlook'))}"


def next_command(project: Project, state: State, audit: Audit | None, outlook: dict[str, Any] | None) -> str:
    if audit and not audit.obstacle:
        return project.command("export", "labels.csv", "--max-error", 0.05)
    if batch := batch_to_finish(state, audit):
        waiting = len(state.unanswered(batch.suggestions))
        return f"answer the {waiting} open images of batch {batch.number:03}, then {project.command('add', 'FILE')}"
    if not project.setting("whole_pictures"):  # from format 1, whose features may be wrong
        return project.command("init")
    if state.unanswered(state.reserved):
        return project.command("next")
    if not state.left:
        return project.command("export", "labels.csv")
    # The first audit is by far the strongest, so it is advised only once the model has settled.
    settled = outlook and outlook["moved"] is not None and outlook["moved"] < 0.02
    ready = outlook and settled and outlook["share"] > 0.3 and outlook["labels"] >= 3 * len(state.classes.names)
    return project.command("audit" if ready else "next")


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first column to the left, the others to the right."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = ([f"{cell!s:{'>' if i else '<'}{widths[i]}}" for i, cell in enumerate(row)] for row in rows)
    return "\n".join("  " + "  ".join(line) for line in lines)
