"""What a model says about some items."""

from dataclasses import dataclass, replace

from torch import Tensor

from cpal.conformal.outputs import Kind, are_probabilities, kind_of
from cpal.conformal.scores import Score
from cpal.errors import require
from cpal.numerics.tensors import as_finite
from cpal.strategies.head import Head
from cpal.strategies.model_kernel import ModelKernel


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's outputs for some items, and whatever else it offers to strategies. It may be on any device.

    Args:
        outputs: (m, classes) with a column for every class, seen or not.
        embeddings: (m, d) what the model's last layer takes. None if the inputs are their own embeddings.
        kind: "probabilities" or "logits". By default probabilities if every row sums to 1. Decision values count as
            logits. Without a calibration sample their softmax is taken unscaled, so give them a fitting scale.
        head: that last layer. Without it, a strategy that needs one fits it to the outputs.
        passes: (passes, m, classes) logits with dropout on, for `bald`.
        kernel: the covariance between the items of the fit's pool, for `variance`; see `Learner.pool_kernel`. A job
            keeps predictions on disk, and leaves it out.
        has_dropout: whether the model offers `dropout_passes`.
        score: the nonconformity score behind an `ActiveLearner`'s p-values, if the model has one of its own.

    Example:
        >>> import torch
        >>> prediction = Prediction(torch.tensor([[0.25, 0.75], [1.0, 0.0]]), kind="probabilities")
        >>> prediction.subset(torch.tensor([1])).outputs.tolist()
        [[1.0, 0.0]]
    """

    outputs: Tensor
    embeddings: Tensor | None = None
    kind: Kind | None = None
    head: Head | None = None
    passes: Tensor | None = None
    kernel: ModelKernel | None = None
    has_dropout: bool = False
    score: Score | None = None

    def subset(self, positions: Tensor) -> Prediction:
        """For some of its items.

        Args:
            positions: (k,) indices into `outputs`.
        """
        return replace(
            self,
            outputs=self.outputs[positions],
            embeddings=None if self.embeddings is None else self.embeddings[positions],
            passes=None if self.passes is None else self.passes[:, positions],
        )


def checked_prediction(prediction: Prediction, items: int, classes: int, model_name: str) -> Prediction:
    """With finite values of the right shapes, and with its `kind` decided."""
    require(hasattr(prediction, "outputs"), f"{model_name}.predict must return a cpal.learners.Prediction.")
    outputs = as_finite(prediction.outputs, f"The output of {model_name}", 2)
    require(outputs.shape == (items, classes), f"{model_name} must give an output for each item and each class.")
    kind = prediction.kind or kind_of(outputs)
    require(kind in ("logits", "probabilities"), f'{model_name} gave the kind {kind}, not "logits" or "probabilities".')
    if prediction.kind == "probabilities":
        advice = 'Normalise them, or say kind="logits".'
        is_valid = are_probabilities(outputs) | (outputs == 0).all(1)  # scikit-learn's way to name no class
        require(is_valid.all(), f"{model_name} gave probabilities that do not sum to 1. {advice}")
    prediction = replace(prediction, outputs=outputs, kind=kind)
    if prediction.embeddings is not None:
        embeddings = as_finite(prediction.embeddings, f"The embeddings of {model_name}", 2)
        require(len(embeddings) == items, f"{model_name} must give an embedding for each item.")
        prediction = replace(prediction, embeddings=embeddings)
    if prediction.passes is not None:
        passes = as_finite(prediction.passes, f"The passes of {model_name}", 3)
        require(passes.shape[1:] == outputs.shape, f"Each pass of {model_name} must have the shape of its outputs.")
        prediction = replace(prediction, passes=passes)
    return prediction
