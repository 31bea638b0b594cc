"""What `cpal export` says."""

from pathlib import Path
from typing import TYPE_CHECKING

from cpal.cli.sentences.bounds import CONFIDENCE, listed, of_delivery, percent
from cpal.cli.sentences.sets import describe_sets
from cpal.cli.sentences.tables import table
from cpal.labelling.certificates import Target
from cpal.labelling.guarantee import ClassCounts, DeliveryBound, Guarantee
from cpal.labelling.project import command_line

if TYPE_CHECKING:
    from cpal.labelling.exporting import Exported


def describe_export(exported: Exported, project: Path) -> str:
    lines = _guarantee(exported.guarantee, project) if exported.guarantee else []
    if exported.kept_target:
        lines.append(f"{exported.out} held model labels, so it keeps its --max-error. Export to a new file for none.")
    lines.append(
        f"Wrote {exported.out}: {exported.by_person} files labelled by a person, {exported.by_model} by the model, "
        f"{exported.unlabelled} by neither."
    )
    if exported.left_out:
        lines.append(f"To add the model's certified labels, give {' '.join(map(str, exported.left_out.options))}.")
    if exported.folders:
        lines.append(f"Copied the labelled files into a folder for each class in {exported.folders}.")
    if exported.sets:
        sets = describe_sets(exported.sets, if_guaranteed="It has prediction sets.")
        lines.append(f"Wrote {exported.model_file}, for cpal.load_model. {sets}")
    return "\n".join(lines)


def describe_bounds(guarantee: Guarantee) -> list[str]:
    lines = []
    for bound in guarantee.bounds:
        first, *others = _bound(bound, guarantee.target)
        lines += [of_delivery(first, bound.number, guarantee.deliveries), *others]
    return lines


def _guarantee(guarantee: Guarantee, project: Path) -> list[str]:
    lines = _classes(guarantee.classes) if guarantee.bounds else []
    lines += describe_bounds(guarantee)
    finish = command_line(project, "next", *guarantee.target.options)
    if guarantee.unfinished:
        lines.append(f"{guarantee.unfinished} files are not certified, and have no label. To finish them: {finish}")
    elif any(bound.new_classes for bound in guarantee.bounds):
        lines.append(f"For the new check: {finish}")
    return lines


def class_rows(classes: list[ClassCounts]) -> list[tuple[str | int, ...]]:
    """With their header."""

    def cell(errors: int, checked: int) -> str:
        return f"{errors} of {checked}" if checked else "unknown"

    rows = [
        (row.name or "(can't tell)", row.model_labels, cell(row.wrongly_given, row.given), cell(row.missed, row.seen))
        for row in classes
    ]
    return [("class", "model labels", "wrongly given", "missed"), *rows]


def _classes(classes: list[ClassCounts]) -> list[str]:
    lines = [table(class_rows(classes))]
    if unchecked := [row.name or "" for row in classes if row.model_labels and not row.given]:
        lines.append(f"No check drew a model label of {listed(unchecked)}, so nothing is known of those by themselves.")
    return lines


def _bound(bound: DeliveryBound, target: Target) -> list[str]:
    name = "Audit" if bound.is_audit else "Check"
    lean = "" if bound.is_audit else ", of which doubtful ones were drawn more often"
    lines = [f"{name} {bound.attempt}: the model was right on {bound.right} of {bound.checked} images{lean}."]
    if common := bound.withheld or bound.commonest:
        withheld = " Its model labels are withheld; --with-commonest includes them." if bound.withheld else ""
        lines.append(
            f"Always answering {common} would roughly meet this bound, which therefore says little about the other "
            f"classes.{withheld}"
        )
    lines.append(_promise(bound, target))
    if bound.new_classes and bound.labelled:
        lines.append(
            f"That was before {listed(bound.new_classes)} became a class: the labels stay, but need a new check."
        )
    return lines


def _promise(bound: DeliveryBound, target: Target) -> str:
    error = percent(target.max_error)
    if not bound.certified:
        return f"It supports no model labels at {error} error."
    if not bound.labelled:
        return "A person has since labelled all that it certified."
    labels = f"all {bound.denominator} labels" if target.overall else f"the model's {bound.certified} labels"
    if not bound.counts_copies:
        labels = "the pictures that the model labels, each counted once,"
    if bound.on_average:
        return f"On average over audits at most {error} of {labels} are wrong; this one export may be above that."
    promise = f"With {CONFIDENCE} confidence, at most {error} of {labels} are wrong, over all classes together"
    count = f"at most {bound.errors} files"
    if bound.labelled != bound.denominator:
        count += f", among the {bound.labelled} that have a model label here"
    return f"{promise}: {count}."
