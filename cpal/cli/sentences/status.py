"""What `cpal status` says, and the advice that other commands end with."""

from pathlib import Path

from cpal.cli.sentences.bounds import CONFIDENCE, counted, listed, of_delivery, percent, percent_above
from cpal.cli.sentences.tables import table
from cpal.labelling.certificates import Target
from cpal.labelling.progress import DeliveryProgress, Progress
from cpal.labelling.project import command_line
from cpal.labelling.status import NextStep, Status

NAMED = 4
"""So few open images are named."""


def describe_status(status: Status, project: Path) -> str:
    by_model = f", of which the model labels {status.with_model_label}" if status.with_model_label else ""
    lines = [
        f"{status.items} images: {status.labelled} labelled, {status.skipped} can't tell, "
        f"{status.conflicts} in conflict, {status.unanswered} left{by_model}.",
        table([("class", "labels"), *status.labels_by_class.items()]),
    ]
    if status.labels_without_file:
        lines.append(f"{status.labels_without_file} more labels are kept for images that have left the folder.")
    if status.conflicts:
        lines.append(f"To settle the conflicts: {command_line(project, 'next', '--conflicts')}")
    if status.calibration.size:
        lines.append(f"Calibration sample: {status.calibration.answered} of {status.calibration.size} answered.")
    lines.append(describe_outlook(status, project))
    return "\n".join(lines)


def describe_outlook(status: Status, project: Path) -> str:
    """How far the folder is from done, and what to run next."""
    lines = describe_progress(status.progress, status.skipped) if status.progress else []
    return "\n".join([*lines, _advise(status.next_step, project)])


def describe_progress(progress: Progress, cant_tell: int) -> list[str]:
    lines = []
    for delivery in progress.deliveries:
        if sentence := _delivery(delivery, progress.target):
            lines.append(of_delivery(sentence, delivery.number, len(progress.deliveries)))
            lines += _what_holds_it_up(delivery)
    error = percent(progress.target.max_error)
    if progress.is_done:
        exception = f', but for {cant_tell} marked "can\'t tell"' if cant_tell else ""
        lines.append(f"The folder is done at {error} error: every image has a label{exception}.")
        return lines
    answers = counted(rounded(progress.answers_left), "more answer")
    if progress.is_least:
        lines.append(f"If all goes well, {answers} finish the folder at {error} error. A hard one takes far more.")
    else:
        lines.append(f"About {answers} should finish the folder at {error} error.")
    if progress.is_all_by_hand:
        lines.append("That is all that are left, unless the model improves. More error, or --overall, takes fewer.")
    return lines


def _what_holds_it_up(delivery: DeliveryProgress) -> list[str]:
    lines = []
    if delivery.unconfirmed and not delivery.certified:
        lines.append(f"It counts {counted(delivery.unconfirmed, 'answer')} as the model's errors until asked again.")
    if delivery.disputed:
        answers = counted(delivery.disputed, "answer")
        lines.append(f"{answers} of the check changed or got a conflict. The bound is worse unless that is undone.")
    return lines


def _delivery(delivery: DeliveryProgress, target: Target) -> str:
    if delivery.new_classes:
        return f"A new check is needed, since the last one did not know {listed(delivery.new_classes)}."
    if delivery.bound is None or delivery.bound.errors >= delivery.bound.files:
        if not delivery.unfinished:
            return ""
        if delivery.has_audit:
            return f"The audit certifies no labels at {percent(target.max_error)} error. An export may allow more."
        return f"No bound yet for {counted(delivery.unfinished, 'image')}."
    errors = delivery.bound.errors
    files = delivery.bound.files
    whose = "labels, yours included" if target.overall else "model labels"
    bound = (
        f"at most {errors} of {files} {whose} ({percent_above(errors, files)}) are wrong, with {CONFIDENCE} confidence."
    )
    if not delivery.certified:
        return f"Bound so far: {bound}"
    rest = f" Still without a label: {counted(delivery.unfinished, 'image')}." if delivery.unfinished else ""
    return f"Certified: {bound}{rest}"


def rounded(answers: int) -> int:
    """To two digits, which is more than the estimate is good for."""
    return int(float(f"{answers:.2g}"))


def _advise(step: NextStep, project: Path) -> str:
    options = step.target.options if step.target else []
    match step.kind:
        case "answer":
            add = command_line(project, "add", "FILE")
            which = f" ({listed(step.waiting)})" if len(step.waiting) <= NAMED else ""
            images = counted(len(step.waiting), "open image")
            return f"Next: answer the {images} of batch {step.batch:03}{which}, then {add}"
        case "export" | "export_certified":
            command = command_line(project, "export", "labels.csv", *options)
        case "finish":
            command = command_line(project, "next", *options)
        case _:
            command = command_line(project, step.kind)
    return f"Next: {command}"
