"""What the page of `cpal label` says of the folder's progress and its export."""

from typing import TYPE_CHECKING, Any

from cpal.cli.sentences.bounds import counted, percent, percent_above
from cpal.cli.sentences.export import class_rows, describe_bounds
from cpal.cli.sentences.status import describe_progress, rounded
from cpal.labelling.acts import Act
from cpal.labelling.progress import Progress
from cpal.labelling.status import Status

if TYPE_CHECKING:
    from cpal.labelling.exporting import Exported


def describe_line(earlier: Status, status: Status) -> dict[str, Any]:
    """The finish line in the page's header: the answers as they stand, and the outlook as it was a little earlier."""
    progress = earlier.progress
    assert progress
    answered = status.items - status.unanswered
    answers = rounded(max(1, progress.answers_left - earlier.unanswered + status.unanswered))
    left = f"{answers:,} or more to go" if progress.is_least else f"about {answers:,} to go"
    likely = answers * (2 if progress.is_least else 1)
    return {
        "answered": f"{answered:,} of {status.items:,} answered",
        "left": "done" if progress.is_done else left,
        "share": 1 if progress.is_done else answered / max(1, answered + likely),
        "target": f"Target: at most {percent(progress.target.max_error)} wrong",
        "bound": _bound(progress),
        "details": "\n".join(describe_progress(progress, earlier.skipped)),
    }


def _bound(progress: Progress) -> str:
    """That of the delivery at hand, or at the end the worst."""
    unfinished = [delivery for delivery in progress.deliveries if delivery.unfinished][:1]
    if progress.is_all_by_hand:
        return "No bound in sight"
    if unfinished and unfinished[0].new_classes:
        return "A new class needs a check"
    bounds = [each.bound for each in unfinished or progress.deliveries if each.bound]
    worst = max(bounds, key=lambda bound: bound.errors / bound.files, default=None)
    if not worst or worst.errors >= worst.files:
        return "No bound yet" if unfinished else "All labelled by you"
    return f"{'So far' if unfinished else 'Reached'}: at most {percent_above(worst.errors, worst.files)}"


def describe_finish(exported: Exported, status: Status) -> dict[str, Any]:
    assert exported.guarantee
    sentences = [f"{counted(exported.by_person, 'file')} labelled by hand, and {exported.by_model} by the model."]
    if status.skipped:
        sentences.append(f"{counted(status.skipped, 'image')} marked “can't tell” got no label.")
    sentences += [*describe_bounds(exported.guarantee), f"The labels are in {exported.out.resolve()}"]
    rows = class_rows(exported.guarantee.classes) if exported.by_model else []
    return {"sentences": sentences, "table": [list(map(str, row)) for row in rows]}


def describe_cost_of_a_class(status: Status) -> str:
    """Nothing before the first check."""
    if not status.progress or not any(delivery.bound for delivery in status.progress.deliveries):
        return ""
    return (
        "The model must then learn it, and pass a new and longer check. Images that Review has shown with the "
        "model's label will need yours, and in a small folder all may."
    )


def describe_gallery(hidden: int) -> str:
    later = f" {counted(hidden, 'more image')} stay out of sight, so that the check stays blind." if hidden else ""
    return f"The least sure come first.{later}"


def describe_overtaken(act: Act, count: int) -> str:
    if act.kind == "answer":
        return "That image had just been given another class elsewhere. Both answers are kept, and it will come again."
    return f"Left as they are, since they were just relabelled elsewhere: {counted(count, 'image')}."
