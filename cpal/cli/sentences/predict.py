"""What `cpal predict` says."""

from typing import TYPE_CHECKING

from cpal.cli.sentences.sets import describe_sets

if TYPE_CHECKING:
    from cpal.labelling.predicting import Predicted


def describe_prediction(predicted: Predicted) -> str:
    lines = [f"Left out: {problem}" for problem in predicted.problems]
    lines += predicted.warnings
    lines.append(f"Wrote {predicted.out}: {predicted.images} images. The labels carry no guarantee.")
    lines.append("The confidence is the model's own probability for its label, and no measured accuracy.")
    lines.append(describe_sets(predicted.sets, if_guaranteed=_coverage(predicted.epsilon)))
    return "\n".join(lines)


def _coverage(epsilon: float) -> str:
    return (
        f"On average at least {100 - 100 * epsilon:g}% of the sets hold the true class, if these images come from "
        "the same source as the project's first ones."
    )
