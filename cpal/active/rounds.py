"""The rounds behind an `ActiveLearner`, in row numbers and class indices."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cpal.conformal.calibrator import UNLABELLED, Calibrator, shuffled_rows
from cpal.errors import require
from cpal.interfaces import with_defaults
from cpal.items import Items
from cpal.learners.base import Fit, Learner, Model, Weights, run_model
from cpal.learners.prediction import Prediction
from cpal.loop import Fitter, PredictionTable, build_pool, choose
from cpal.numerics.devices import CPU, Device, float64_device
from cpal.numerics.tensors import generator
from cpal.progress import warn_once
from cpal.strategies import Strategy

MAX_CANDIDATES = 100_000
"""A query scores a fresh uniform sample of so many items from a larger pool."""


@dataclass(frozen=True)
class WarmStarts:
    """By fold, since each model must go on from one that left out the same items. The main model's fold is None."""

    starts: dict[int | None, Weights | None] = field(default_factory=dict)
    """What this round's models begin from."""
    latest: dict[int | None, Weights | None] = field(default_factory=dict)
    """What those of them that are trained have ended with."""

    def in_next_round(self) -> WarmStarts:
        return WarmStarts(self.starts | self.latest)


class Rounds:
    """The labels so far, and the models that they give. A model is trained when it is first needed."""

    def __init__(self, fitter: Fitter, calibrator: Calibrator, seed: int, device: Device) -> None:
        self.fitter = fitter
        self.calibrator = calibrator
        self.seed = seed
        self.device = device
        self.labels = torch.full((len(fitter.items),), UNLABELLED)
        self.validation = torch.empty(0, dtype=torch.long)
        self.has_started = False
        """Whether anything has been asked, or taught outside the samples, after which no sample would be uniform."""
        self.chosen_by_calibration = False
        """Whether the calibration sample has had a part in choosing any model so far, and so the picks since."""
        self.warm_starts = WarmStarts()
        self._models: dict[int | None, Model] = {}
        self._own_prediction: Prediction | None = None

    def use_learner(self, learner: Learner) -> None:
        self.fitter = Fitter(learner, self.fitter.items, self.fitter.classes)
        self.warm_starts = WarmStarts()
        self._forget_models()

    def labelled_ids(self) -> Tensor:
        return (self.labels != UNLABELLED).nonzero()[:, 0]

    def learnable_ids(self) -> Tensor:
        """All rows outside the calibration and validation samples, with or without a label."""
        is_in_pool = torch.ones_like(self.labels, dtype=torch.bool).index_fill_(0, self._reserved(), False)
        return is_in_pool.nonzero()[:, 0]

    def reserve_calibration(self, size: int) -> Tensor:
        """Draw the calibration sample, unless there already is one of that size."""
        if self._is_to_be_drawn("calibration", self.calibrator.ids, size):
            self.calibrator = self.calibrator.with_sample(size, len(self.labels), self.seed, self.validation)
            self._forget_models()
        return self.calibrator.ids

    def reserve_validation(self, size: int) -> Tensor:
        """The same for the validation sample: the other end of the same shuffle, so either can be drawn first."""
        if self._is_to_be_drawn("validation", self.validation, size):
            require(size, "size must be 1 or more.")
            self.validation = shuffled_rows(len(self.labels), self.seed, self.calibrator.ids)[-size:]
            self._forget_models()
        return self.validation

    def _is_to_be_drawn(self, name: str, drawn: Tensor, size: int) -> bool:
        if len(drawn):
            require(size == len(drawn), f"A {name} sample of {len(drawn)} has already been drawn.")
            return False
        require(not self.has_started, f"Draw the {name} sample before any query or other label, to keep it uniform.")
        left = len(self.labels) - len(self._reserved())
        require(size < left, f"size must be from 1 to {left - 1}, got {size}.")
        return True

    def _reserved(self) -> Tensor:
        return torch.cat([self.calibrator.ids, self.validation])

    def teach(self, ids: Tensor, indices: Tensor) -> None:
        are_others = not torch.isin(ids, self._reserved()).all()
        if self.calibrator.steers and are_others:
            self._require_sample("steer=True needs")  # it could not be drawn afterwards
        labels = self.labels.clone()
        labels[ids] = indices
        require(torch.equal(labels[ids], indices), "The same id is given two different labels.")
        self.labels = labels
        self.has_started |= are_others
        self.warm_starts = self.warm_starts.in_next_round()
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
            score = table.prediction.score or self.calibrator.score
            known = table.subset(labelled)
            pool = build_pool(table.subset(candidates), known, self.labels[labelled], sample, device, score)
            [[batch]] = choose(pool, [strategy], [size], self.seed)
            picks = with_defaults(self.model(), Model).agreed(batch.ids)
        self.has_started = True
        return picks

    def model(self, fold: int | None = None) -> Model:
        """The main model, or the one that leaves out a fold of the calibration sample."""
        if fold not in self._models:
            fit = self._fit(fold)
            [self._models[fold]] = self.fitter.train([fit])
            model = with_defaults(self._models[fold], Model)
            self.chosen_by_calibration |= model.chosen_by_calibration
            if self.fitter.warm_start and len(fit.ids):
                self.warm_starts.latest[fold] = model.weights()
        return self._models[fold]

    def calibration_has_chosen(self) -> bool:
        """Only a trained model can tell, so this trains one if its learner gets the calibration items."""
        if self.fitter.uses_held_out and len(self.calibrator.ids) and len(self._training_ids()):
            self.model()
        return self.chosen_by_calibration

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
        labelled = self.labelled_ids()
        return self.calibrator.training_ids(labelled[~torch.isin(labelled, self.validation)], fold)

    def _fit(self, fold: int | None = None) -> Fit:
        validation = self.validation if len(self.validation) else None
        ids = self._training_ids(fold)
        fit = self.fitter.make_fit(ids, self.labels, self.seed, self.learnable_ids(), validation, self.calibrator)
        start = self.warm_starts.starts.get(fold)
        return fit if start is None else replace(fit, last_weights=lambda: start)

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
