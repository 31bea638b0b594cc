"""Any scikit-learn classifier as a learner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from joblib import Parallel, delayed
from torch import Tensor

from cpal.errors import InputError, require
from cpal.learners.base import Fit, Prediction, as_vectors
from cpal.numerics.tensors import derive_seed
from cpal.store import Record


@dataclass(frozen=True, eq=False)
class ScikitModel:
    """A fitted estimator whose outputs have a column for every class of the task."""

    estimator: Any
    classes: int

    def predict(self, inputs: Tensor) -> Prediction:
        """Decision values where the estimator has them, and probabilities otherwise."""
        vectors, seen = as_vectors(inputs.cpu()).double().numpy(), torch.as_tensor(self.estimator.classes_)
        decides = hasattr(self.estimator, "decision_function")
        values = torch.tensor((self.estimator.decision_function if decides else self.estimator.predict_proba)(vectors))
        values = (torch.stack([-values, values], dim=1) if values.ndim == 1 else values).double()
        unseen = values.amin(1, keepdim=True) - 1 if decides else values.new_zeros(len(values), 1)
        outputs = unseen.repeat(1, self.classes).index_copy_(1, seen, values)
        return Prediction(outputs, kind="logits" if decides else "probabilities")

    def state(self) -> Record:
        import skops.io  # stores estimators without pickle

        content = torch.frombuffer(bytearray(skops.io.dumps(self.estimator)), dtype=torch.uint8)
        return {"kind": "scikit", "estimator": content}

    @staticmethod
    def restore(state: Record, classes: int, trusted: Sequence[str]) -> "ScikitModel":
        import skops.io

        content = state["estimator"].numpy().tobytes()
        unknown = [name for name in skops.io.get_untrusted_types(data=content) if name not in trusted]
        require(not unknown, f"This model holds types that could run code. If you trust it, pass trusted={unknown}.")
        return ScikitModel(skops.io.loads(content, trusted=list(trusted)), classes)


@dataclass(frozen=True)
class Scikit:
    """Fits a fresh clone of `estimator` for each fit, with every `random_state` set from the fit's seed."""

    estimator: Any
    parallel: bool = False
    """Run fits in threads. Not for libsvm's and liblinear's random solvers, which share one generator."""

    def __post_init__(self) -> None:
        usable = hasattr(self.estimator, "decision_function") or hasattr(self.estimator, "predict_proba")
        require(usable, f"{type(self.estimator).__name__} has neither decision_function nor predict_proba.")
        pairwise = getattr(self.estimator, "decision_function_shape", "") == "ovo"
        require(not pairwise, "One output for each class is needed: set decision_function_shape=ovr.")

    def check(self, inputs: Tensor) -> None:
        """scikit-learn checks its parameters only in `fit`, and has no public way to do so earlier."""
        try:
            self.estimator._validate_params()
        except AttributeError:  # an estimator that declares no constraints
            pass
        except ValueError as error:
            raise InputError(f"learner.estimator: {error}") from None

    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[ScikitModel]:
        workers = torch.get_num_threads() if self.parallel else 1
        jobs = (delayed(self._fit_one)(inputs, classes, fit) for fit in fits)
        return Parallel(workers, backend="threading", return_as="generator")(jobs)

    def _fit_one(self, inputs: Tensor, classes: int, fit: Fit) -> ScikitModel:
        from sklearn.base import clone
        from sklearn.dummy import DummyClassifier

        seeded = [name for name in self.estimator.get_params() if name.split("__")[-1] == "random_state"]
        estimator = clone(self.estimator).set_params(**dict.fromkeys(seeded, derive_seed(fit.seed, "estimator")))
        if len(fit.labels.unique()) == 1:  # most estimators refuse a single class
            estimator = DummyClassifier()
        return ScikitModel(
            estimator.fit(as_vectors(inputs[fit.ids].cpu()).double().numpy(), fit.labels.numpy()), classes
        )
