"""What `cpal status` says, and the advice that other commands end with."""

from pathlib import Path

from cpal.cli.sentences.tables import table
from cpal.labelling.project import command_line
from cpal.labelling.status import NextStep, Outlook, Status


def describe_status(status: Status, project: Path) -> str:
    lines = [
        f"{status.items} images: {status.labelled} labelled, {status.skipped} can't tell, "
        f"{status.conflicts} in conflict, {status.unanswered} left.",
        table([("class", "labels"), *status.labels_by_class.items()]),
    ]
    if status.labels_without_file:
        lines.append(f"{status.labels_without_file} more labels are kept for images that have left the folder.")
    if status.conflicts:
        lines.append(f"To settle the conflicts: {command_line(project, 'next', '--conflicts')}")
    if status.calibration.size:
        lines.append(f"Calibration sample: {status.calibration.answered} of {status.calibration.size} answered.")
    if status.outlook:
        lines.append(_outlook(status.outlook))
    if audit := status.audit:
        lines.append(audit.problem or f"Audit {audit.attempt} is finished. More labels would make it stale.")
    lines.append(advise(status.next_step, project))
    return "\n".join(lines)


def advise(step: NextStep, project: Path) -> str:
    """The line that says what to run next."""
    match step.kind:
        case "answer":
            add = command_line(project, "add", "FILE")
            return f"Next: answer the {step.waiting} open images of batch {step.batch:03}, then {add}"
        case "export_audited":
            command = command_line(project, "export", "labels.csv", "--max-error", 0.05)
        case "export":
            command = command_line(project, "export", "labels.csv")
        case _:
            command = command_line(project, step.kind)
    return f"Next: {command}"


def _outlook(outlook: Outlook) -> str:
    moved = ""
    if outlook.moved is not None:
        moved = f"{outlook.moved:.1%} of its predictions changed in one batch, and "
    return (
        f"The latest model, on {outlook.labels} labels: {moved}by its own estimate an audit of 199 would let "
        f"it label about {outlook.share:.0%} of the rest at 5% error. Only an audit measures that."
    )
