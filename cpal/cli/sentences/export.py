"""What `cpal export` says."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cpal.cli.sentences.sets import describe_sets
from cpal.cli.sentences.tables import table

if TYPE_CHECKING:
    from cpal.labelling.exporting import Exported
    from cpal.labelling.guarantee import ClassCounts, Guarantee


def describe_export(exported: Exported) -> str:
    lines = _audit(exported.guarantee) if exported.guarantee else []
    lines.append(
        f"Wrote {exported.out}: {exported.by_person} files labelled by a person, {exported.by_model} by the model, "
        f"{exported.unlabelled} by neither."
    )
    if exported.sets:
        sets = describe_sets(exported.sets, if_guaranteed="It has prediction sets.")
        lines.append(f"Wrote {exported.model_file}, for cpal.load_model. {sets}")
    return "\n".join(lines)


def _audit(guarantee: Guarantee) -> list[str]:
    lines = [f"Audit {guarantee.attempt}: the model was right on {guarantee.right} of {guarantee.audited} images."]
    lines.append(_class_table(guarantee.classes))
    if guarantee.withheld:
        lines.append(
            f"Always answering {guarantee.withheld} would roughly meet this bound, which therefore says little about "
            "the other classes. Its model labels are withheld; --with-commonest includes them."
        )
    lines.append(_bound(guarantee))
    return lines


def _class_table(classes: list[ClassCounts]) -> str:
    header = ("class", "in audit", "missed", "wrongly given", "model labels")
    rows = [
        (row.name or "(can't tell)", row.in_audit, row.missed, row.wrongly_given, row.model_labels) for row in classes
    ]
    return table([header, *rows])


def _bound(guarantee: Guarantee) -> str:
    error = f"{100 * guarantee.max_error:g}%"
    count = guarantee.labelled
    if not count:
        return f"The audit supports no model labels at {error} error. Label more and audit again, or allow more error."
    labelled = f"the model's {count} labels ({count / guarantee.left:.0%} of the images left)"
    if guarantee.on_average:
        return f"On average over audits at most {error} of {labelled} are wrong; this one export may be above that."
    confidence = f"{guarantee.confidence:.0%}"
    return f"With {confidence} confidence, at most {error} of {labelled} are wrong, over all classes together."
