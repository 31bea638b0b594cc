"""Any scikit-learn classifier as a learner."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpal.errors import InputError, require
from cpal.items import as_vectors
from cpal.learners.base import Fit, Learner, LoadContext, Model
from cpal.learners.prediction import Prediction
from cpal.numerics.tensors import derive_seed
from cpal.store import Record


@dataclass(frozen=True, eq=False)
class ScikitModel(Model):
    """A fitted estimator whose outputs have a column for every class of the task."""

    estimator: Any
    classes: int

    def predict(self, inputs: Tensor) -> Prediction:
        """Decision values where the estimator has them, and probabilities otherwise."""
        gives_logits = hasattr(self.estimator, "decision_function")
        method = self.estimator.decision_function if gives_logits else self.estimator.predict_proba
        values = torch.tensor(method(_as_array(inputs))).double()
        if values.ndim == 1:  # with two classes, that of the second
            values = torch.stack([-values, values], dim=1)
        for_unseen_classes = values.amin(1, keepdim=True) - 1 if gives_logits else values.new_zeros(len(values), 1)
        seen_classes = torch.as_tensor(self.estimator.classes_)
        outputs = for_unseen_classes.repeat(1, self.classes).index_copy_(1, seen_classes, values)
        return Prediction(outputs, kind="logits" if gives_logits else "probabilities")

    def state(self) -> Record:
        import skops.io  # stores estimators without pickle

        return {"estimator": torch.frombuffer(bytearray(skops.io.dumps(self.estimator)), dtype=torch.uint8)}


@dataclass(frozen=True)
class Scikit(Learner):
    """Fits a fresh clone of an estimator for each fit, with every `random_state` set from the fit's seed.

    Args:
        estimator: a classifier or `Pipeline` with `decision_function` or `predict_proba`.
        parallel: run fits in threads. Not for libsvm's and liblinear's random solvers, which share one generator.

    Example:
        >>> from sklearn.svm import LinearSVC
        >>> fit = Fit(ids=torch.arange(3), labels=torch.tensor([0, 1, 2]), seed=0)
        >>> [model] = Scikit(LinearSVC()).fit(torch.eye(3), 3, [fit])
        >>> model.predict(torch.eye(3)).outputs.argmax(1).tolist()
        [0, 1, 2]
    """

    estimator: Any
    parallel: bool = False

    def __post_init__(self) -> None:
        is_usable = hasattr(self.estimator, "decision_function") or hasattr(self.estimator, "predict_proba")
        require(is_usable, f"{type(self.estimator).__name__} has neither decision_function nor predict_proba.")
        is_pairwise = getattr(self.estimator, "decision_function_shape", "") == "ovo"
        require(not is_pairwise, "One output for each class is needed: set decision_function_shape=ovr.")

    def check(self, inputs: Tensor) -> None:
        """scikit-learn checks its parameters at the start of `fit`, so a fit to no items shows a bad one at once."""
        from sklearn.base import clone

        try:
            clone(self.estimator).fit(np.empty((0, 1)), np.empty(0, dtype=int))
        except Exception as error:
            # Only the error for a bad parameter is of both types. The others complain of the missing items.
            if isinstance(error, ValueError) and isinstance(error, TypeError):
                raise InputError(f"learner.estimator: {error}") from None

    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[ScikitModel]:
        fit_one = partial(self._fit_one, inputs, classes)
        if not self.parallel:
            yield from map(fit_one, fits)
            return
        with ThreadPoolExecutor(torch.get_num_threads()) as workers:
            yield from workers.map(fit_one, fits)

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> ScikitModel:
        import skops.io

        content = state["estimator"].numpy().tobytes()
        unknown = [name for name in skops.io.get_untrusted_types(data=content) if name not in context.trusted]
        require(not unknown, f"This model holds types that could run code. If you trust it, pass trusted={unknown}.")
        return ScikitModel(skops.io.loads(content, trusted=list(context.trusted)), context.classes)

    def _fit_one(self, inputs: Tensor, classes: int, fit: Fit) -> ScikitModel:
        from sklearn.base import clone
        from sklearn.dummy import DummyClassifier

        seeded = [name for name in self.estimator.get_params() if name.split("__")[-1] == "random_state"]
        estimator = clone(self.estimator).set_params(**dict.fromkeys(seeded, derive_seed(fit.seed, "estimator")))
        if len(fit.labels.unique()) == 1:  # most estimators refuse a single class
            estimator = DummyClassifier()
        return ScikitModel(estimator.fit(_as_array(inputs[fit.ids]), fit.labels.numpy()), classes)


def _as_array(inputs: Tensor) -> np.ndarray:
    return as_vectors(inputs.cpu()).double().numpy()
