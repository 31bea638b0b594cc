"""The rounds behind an `ActiveLearner`, in row numbers and class indices."""

from dataclasses import replace

import torch
from torch import Tensor

from cpal.conformal.calibrator import UNLABELLED, Calibrator
from cpal.errors import require
from cpal.interfaces import with_defaults
from cpal.items import Items
from cpal.learners.base import Fit, Learner, Model, run_model
from cpal.learners.prediction import Prediction
from cpal.loop import Fitter, PredictionTable, build_pool, choose
from cpal.numerics.devices import CPU, Device, float64_device
from cpal.numerics.tensors import generator
from cpal.progress import warn_once
from cpal.strategies import Strategy

MAX_CANDIDATES = 100_000
"""A query scores a fresh uniform sample of so many items from a larger pool."""


class Rounds:
    """The labels so far, and the models that they give. A model is trained when it is first needed."""

    def __init__(self, fitter: Fitter, calibrator: Calibrator, seed: int, device: Device) -> None:
        self.fitter = fitter
        self.calibrator = calibrator
        self.seed = seed
        self.device = device
        self.labels = torch.full((len(fitter.items),), UNLABELLED)
        self.has_started = False
        """Whether anything has been asked or taught, after which no sample would be uniform."""
        self._models: dict[int | None, Model] = {}
        self._own_prediction: Prediction | None = None

    def use_learner(self, learner: Learner) -> None:
        self.fitter = Fitter(learner, self.fitter.items, self.fitter.classes)
        self._forget_models()

    def labelled_ids(self) -> Tensor:
        return (self.labels != UNLABELLED).nonzero()[:, 0]

    def learnable_ids(self) -> Tensor:
        """All rows outside the calibration sample, with or without a label."""
        is_in_pool = torch.ones_like(self.labels, dtype=torch.bool).index_fill_(0, self.calibrator.ids, False)
        return is_in_pool.nonzero()[:, 0]

    def reserve(self, size: int) -> Tensor:
        """Draw the calibration sample, unless there already is one of that size."""
        drawn = len(self.calibrator.ids)
        if not drawn or size != drawn:
            require(not drawn, f"A calibration sample of {drawn} has already been drawn.")
            require(not self.has_started, "Draw the calibration sample before any query or label, to keep it uniform.")
            self.calibrator = self.calibrator.with_sample(size, len(self.labels), self.seed)
            self._forget_models()
        return self.calibrator.ids

    def teach(self, ids: Tensor, indices: Tensor) -> None:
        if self.calibrator.steers and len(ids):
            self._require_sample("steer=True needs")  # it could not be drawn afterwards
        labels = self.labels.clone()
        labels[ids] = indices
        require(torch.equal(labels[ids], indices), "The same id is given two different labels.")
        self.labels = labels
        self.has_started |= bool(len(ids))
        self._forget_models()

    def query(self, strategy: Strategy, size: int, excluded: Tensor) -> Tensor:
        """One round: fit, calibrate, choose."""
        learnable_ids = self.learnable_ids()
        has_label = self.labels[learnable_ids] != UNLABELLED
        labelled = learnable_ids[has_label]
        candidates = learnable_ids[~has_label & ~torch.isin(learnable_ids, excluded)]
        with_defaults(strategy, Strategy).check(min(size, len(candidates)))
        if self.calibrator.steers:
            self.require_labelled_sample("steer=True needs")
        picks = candidates[:0]
        if size and len(candidates):
            table, candidates = self._predict_for_query(candidates, labelled, size)
            sample = self.calibrator.for_strategies(self.predict_rows, self.labels)
            device = float64_device(self.device, self.fitter.items.in_memory)
            pool = build_pool(table.subset(candidates), table.subset(labelled), self.labels[labelled], sample, device)
            [[batch]] = choose(pool, [strategy], [size], self.seed)
            picks = batch.ids
        self.has_started = True
        return picks

    def model(self, fold: int | None = None) -> Model:
        """The main model, or the one that leaves out a fold of the calibration sample."""
        if fold not in self._models:
            [self._models[fold]] = self.fitter.train([self._fit(fold)])
        return self._models[fold]

    def own_prediction(self) -> Prediction:
        """The main model's, for all items."""
        if self._own_prediction is None:
            self._own_prediction = self.fitter.predict(self.model())
        return self._own_prediction

    def predict(self, items: Items | None, fold: int | None = None) -> Prediction:
        """Outputs alone, as a copy on the CPU: for new items, or else for all its own."""
        if items is None and fold is None and len(self.labels) <= MAX_CANDIDATES:
            prediction = self.own_prediction()  # which the next query will need too
            return Prediction(prediction.outputs.to(CPU, copy=True), kind=prediction.kind)
        inputs = self.fitter.inputs() if items is None else self.fitter.new_inputs(items)
        prediction = run_model(self.model(fold), inputs, self.fitter.classes)
        return Prediction(prediction.outputs.cpu(), kind=prediction.kind)

    def predict_rows(self, ids: Tensor, fold: int | None) -> Prediction:
        """The same for some of its own items."""
        return self.predict(self.fitter.items.subset(ids), fold)

    def require_labelled_sample(self, who_needs: str) -> None:
        self._require_sample(who_needs)
        missing = int((self.labels[self.calibrator.ids] == UNLABELLED).sum())
        require(not missing, f"{missing} items of the calibration sample have no label. Teach them first.")

    def require_taught(self) -> None:
        require(
            len(self._training_ids()), "Nothing has been taught yet that a model may train on. Call query and teach."
        )

    def _require_sample(self, who_needs: str) -> None:
        require(len(self.calibrator.ids), f"{who_needs} calibration_sample, called before the first query or label.")

    def _training_ids(self, fold: int | None = None) -> Tensor:
        return self.calibrator.training_ids(self.labelled_ids(), fold)

    def _fit(self, fold: int | None = None) -> Fit:
        return self.fitter.make_fit(self._training_ids(fold), self.labels, self.seed, self.learnable_ids())

    def _forget_models(self) -> None:
        self._models = {}
        self._own_prediction = None

    def _predict_for_query(self, candidates: Tensor, labelled: Tensor, size: int) -> tuple[PredictionTable, Tensor]:
        """A table that holds the labelled items and the candidates, or a sample of those; and that sample."""
        most = max(MAX_CANDIDATES, 2 * size)
        if len(self.labels) <= most:
            ids = torch.arange(len(self.labels))
            prediction = self.own_prediction()
        else:
            warn_once(f"ActiveLearner is approximate here: each query looks at {most} of the pool's items.")
            rng = generator(self.seed, f"candidates of {len(candidates)}")
            candidates = candidates[torch.randperm(len(candidates), generator=rng)[:most]]
            ids = torch.cat([candidates, labelled])
            prediction = self.fitter.predict(self.model(), ids)
        fit = self._fit()
        prediction = replace(prediction, kernel=prediction.kernel or self.fitter.pool_kernel(fit, self.model()))
        classes_seen = len(fit.labels.unique())
        return PredictionTable(ids, prediction, classes_seen, fitter=self.fitter, get_model=self.model), candidates
