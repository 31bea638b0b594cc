"""One run of active learning, driven by its user."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import fields
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpal import loop
from cpal.conformal.calibration import calibrate, cross_p_values, sets_from
from cpal.conformal.outputs import as_probabilities
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import InputError, require, suggest
from cpal.learners.base import Fit, Learner, Model, Prediction, Untaught
from cpal.learners.graph import GraphLearner, GraphModel
from cpal.learners.logistic import Logistic
from cpal.learners.scikit import Scikit
from cpal.numerics.devices import CPU, Device, check_device, float64_device, on_device
from cpal.numerics.frames import column_names, in_order
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_count, as_finite, as_tensor, generator, least_precision
from cpal.progress import say_once
from cpal.store import Record, load_record, save_record
from cpal.strategies import Pool, Strategy, make_strategy, strategy_name
from cpal.strategies.variance import Prior, Variance

FORMAT = 2
"""Version 1 has no column names."""
LEARNERS: dict[str, Any] = {"graph": GraphLearner, "logistic": Logistic}
CANDIDATES = 100_000
"""A query scores a fresh uniform sample of so many items from a larger pool."""
UNLABELLED = -1


class ActiveLearner:
    """Asks for labels, learns from them, and predicts. Ids are row numbers of `features`, and never shift.

    Results are NumPy arrays. Bad input raises `InputError` and changes nothing.

    Args:
        features: (n, d) of all items: an array, a sparse matrix or a data frame, whose columns are later matched
            by name. cpal scales them. They are copied, unless they are memory-mapped.
        classes: their number, or their names.
        learner: "graph", "logistic", a scikit-learn classifier, or a learner object.
        strategy: a name, or a strategy object.
        folds: 2 or more for cross-conformal sets: the calibration labels then train the model too,
            and the sets' error rate is no longer guaranteed.
        device: where to learn and choose: "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" is the features' GPU,
            or else any that works.
    """

    one_query = False
    """Set by a caller that will not ask again, to skip preparing for later rounds."""

    @default_modes
    def __init__(
        self,
        features: Array,
        classes: int | Sequence[Any],
        seed: int = 0,
        *,
        learner: str | Learner = "graph",
        strategy: str | Strategy = "variance",
        folds: int = 0,
        device: Device = "auto",
    ) -> None:
        check_device(device)
        self.device = device
        self.columns = column_names(features)
        points = as_finite(features, "features", 2)
        require(points.numel(), f"features is empty: it has the shape {tuple(points.shape)}.")
        points = points.to(float64_device(device, points)) if points.is_cuda else points
        self.features = points if isinstance(features, np.memmap) else points.to(least_precision(points), copy=True)
        self.classes = list(range(classes)) if isinstance(classes, Integral) else _as_list(classes)
        self._index = {name: i for i, name in enumerate(self.classes)}
        require(len(self._index) == len(self.classes) >= 2, f"At least two distinct classes are needed, got {classes}.")
        if isinstance(learner, str):
            require(learner in LEARNERS, f"There is no learner {learner}. {suggest(learner, LEARNERS)}")
        made: Learner = LEARNERS[learner]() if isinstance(learner, str) else learner
        made = Scikit(made) if hasattr(made, "get_params") else made
        require(hasattr(made, "fit"), f"learner must be a name or have a method fit; got a {type(made).__name__}.")
        self.learner = on_device(made, device)
        self.strategy, self.seed, self.folds = make_strategy(strategy), int(seed), as_count(folds, "folds")
        require(self.folds != 1, "folds must be 0, or 2 or more.")
        self._labels = torch.full((len(points),), UNLABELLED)
        self._held = torch.empty(0, dtype=torch.long)
        self._started = False
        self._models: dict[int | None, Model] = {}
        self._prediction: Prediction | None = None

    @property
    def labels(self) -> dict[int, Any]:
        """Every label given so far, by id."""
        ids = (self._labels != UNLABELLED).nonzero()[:, 0]
        return {i: self.classes[label] for i, label in zip(ids.tolist(), self._labels[ids].tolist(), strict=True)}

    @default_modes
    def calibration_sample(self, size: int = 199) -> np.ndarray:
        """Reserve a uniform sample, outside training and the graph. Teach its labels to get prediction sets."""
        size, n = as_count(size, "size"), len(self._labels)
        if size != len(self._held) or not size:
            require(not len(self._held), f"A calibration sample of {len(self._held)} has already been drawn.")
            require(not self._started, "Draw the calibration sample before any query or label, so that it is uniform.")
            require(max(1, self.folds) <= size < n, f"size must be from {max(1, self.folds)} to {n - 1}, got {size}.")
            self._held = torch.randperm(n, generator=generator(self.seed, "calibration"))[:size]
        return self._held.numpy().copy()

    @default_modes
    def query(self, size: int = 10, exclude: Array = ()) -> np.ndarray:
        """The unlabelled ids to label next, best first; fewer if few are left. It changes no label."""
        size, pool = as_count(size, "size"), self._pool()
        is_labelled = self._labels[pool] != UNLABELLED
        is_open = ~is_labelled & ~torch.isin(pool, self._ids(exclude))
        loop.check_size(self.strategy, min(size, int(is_open.sum())))
        picks = pool[:0]
        if size and is_open.any():
            picks = loop.choose(self._view(pool, is_open, is_labelled, size), [self.strategy], size, self.seed)[0].ids
        self._started = True
        return picks.numpy()

    @default_modes
    def teach(self, ids: Array, labels: Any) -> None:
        """Give or correct the labels of any items: one for each id in their order, or a dict from id to label."""
        rows = self._ids(ids)
        names = _labels_of(rows.tolist(), labels, not isinstance(ids, set | frozenset), len(self._labels))
        require(len(rows) == len(names), f"Got {len(rows)} ids but {len(names)} labels.")
        for name in names:
            if not (np.isscalar(name) and name in self._index):
                raise InputError(f"{name!r} is not a class. {suggest(str(name), map(str, self.classes))}")
        values, updated = torch.tensor([self._index[name] for name in names], dtype=torch.long), self._labels.clone()
        updated[rows] = values
        require(torch.equal(updated[rows], values), "The same id is given two different labels.")
        self._labels, self._models, self._prediction = updated, {}, None
        self._started |= bool(len(rows))

    @default_modes
    def predict_proba(self, features: Array | None = None) -> np.ndarray:
        """(m, classes) probabilities, by default of the learner's own items. They are estimates, not guarantees."""
        seen = self._outputs(features)
        return as_probabilities(seen.outputs, seen.kind or "logits").numpy()

    @default_modes
    def predict(self, features: Array | None = None) -> np.ndarray:
        """(m,) the likeliest classes."""
        require(len(self._training()), "Nothing has been taught yet. Call query and teach first.")
        mixed = len({type(name) for name in self.classes}) > 1
        return np.array(self.classes, dtype=object if mixed else None)[
            self._outputs(features).outputs.argmax(1).numpy()
        ]

    @default_modes
    def prediction_sets(
        self, features: Array, epsilon: float = 0.1, *, score: ScoreName = "margin", class_conditional: bool = False
    ) -> np.ndarray:
        """(m, classes) bool for new items that are drawn like `features` were; see `cpal.prediction_sets`."""
        require(len(self._held), "Prediction sets need calibration_sample, called before the first query.")
        missing = int((self._labels[self._held] == UNLABELLED).sum())
        require(not missing, f"{missing} items of the calibration sample have no label. Teach them first.")
        folds = list(enumerate(self._held.tensor_split(self.folds))) if self.folds else [(None, self._held)]
        held_out = [self._outputs(self.features[ids], fold) for fold, ids in folds]
        kind = held_out[0].kind
        calibrations = [
            calibrate(seen.outputs, self._labels[ids], Score(score), class_conditional, kind)
            for seen, (_, ids) in zip(held_out, folds, strict=True)
        ]
        outputs = self._outputs(features).outputs
        by_fold = [self._outputs(features, fold).outputs for fold, _ in folds] if self.folds else [outputs]
        return sets_from(cross_p_values(calibrations, by_fold, kind), epsilon, outputs).numpy()

    @default_modes
    def model(self, fold: int | None = None) -> Model:
        """The classifier of the labels so far, trained when it is first needed."""
        if fold not in self._models:
            ids = self._training(fold)
            fit = Fit(ids, self._labels[ids], self.seed, self._pool())
            [self._models[fold]] = loop.train(self.learner, self.features, len(self.classes), [fit])
        return self._models[fold]

    @default_modes
    def save(self, path: str | Path) -> None:
        """Write the features, labels and settings to one file."""
        learner = next((name for name, kind in LEARNERS.items() if type(self.learner) is kind), None)
        parts = {"learner": (learner, self.learner), "strategy": (strategy_name(self.strategy), self.strategy)}
        record: Record = {role: name and (name, _settings(part)) for role, (name, part) in parts.items()}
        record |= {name: getattr(self, name) for name in ("classes", "seed", "folds", "_labels", "_held", "_started")}
        record |= {"active_learner": FORMAT, "features": self.features, "columns": self.columns}
        save_record(record, Path(path).expanduser())

    @classmethod
    @default_modes
    def load(
        cls, path: str | Path, learner: Learner | None = None, strategy: Strategy | None = None, device: Device = "auto"
    ) -> "ActiveLearner":
        """Read what `save` wrote, without running code. A learner or strategy of your own must be passed again."""
        record = load_record(Path(path).expanduser()) or {}
        require("active_learner" in record, f"{path} is missing, or is not a saved ActiveLearner.")
        require(record["active_learner"] <= FORMAT, f"{path} was saved by a newer cpal. Upgrade cpal.")
        for role, own in {"learner": learner, "strategy": strategy}.items():
            require(own or record[role], f"{path} was saved with a {role} of your own. Pass it as {role}=.")
        learner = learner or LEARNERS[record["learner"][0]](**record["learner"][1])
        strategy = strategy or make_strategy(record["strategy"][0], **record["strategy"][1])
        loaded = cls(
            record["features"],
            record["classes"],
            record["seed"],
            learner=learner,
            strategy=strategy,
            folds=record["folds"],
            device=device,
        )
        loaded._labels, loaded._held, loaded._started = record["_labels"], record["_held"], record["_started"]
        loaded.columns = record.get("columns")
        return loaded

    def _pool(self) -> Tensor:
        return torch.ones_like(self._labels, dtype=torch.bool).index_fill_(0, self._held, False).nonzero()[:, 0]

    def _training(self, fold: int | None = None) -> Tensor:
        usable = self._labels != UNLABELLED
        if not self.folds:
            usable[self._held] = False
        elif fold is not None:
            usable[self._held.tensor_split(self.folds)[fold]] = False
        return usable.nonzero()[:, 0]

    def _ids(self, ids: Array) -> Tensor:
        rows, n = as_tensor(list(ids) if isinstance(ids, Set | Mapping) else ids).cpu(), len(self._labels)
        whole = not rows.numel() or not (rows.is_floating_point() or rows.dtype == torch.bool)
        require(whole and rows.ndim <= 1, "ids must be a list of row numbers.")
        rows = rows.reshape(-1).long()
        unknown = rows[(rows < 0) | (rows >= n)].tolist()
        if unknown:
            raise InputError(f"There is no item {unknown[0]}; ids run from 0 to {n - 1}.")
        return rows

    def _outputs(self, features: Array | None, fold: int | None = None) -> Prediction:
        """On the CPU, and without embeddings."""
        if features is None and fold is None and len(self.features) <= CANDIDATES:
            seen = self.own_prediction()
            return Prediction(seen.outputs.to(CPU, copy=True), kind=seen.kind)
        points = self.features if features is None else as_finite(in_order(features, self.columns), "features", 2)
        width = self.features.shape[1]
        require(points.shape[1] == width, f"features must have {width} columns, got {points.shape[1]}.")
        model = self.model(fold) if len(points) else Untaught(len(self.classes))
        seen = loop.predict(model, points.to(self.features.device), len(self.classes))
        return Prediction(seen.outputs.cpu(), kind=seen.kind)

    @default_modes
    def own_prediction(self) -> Prediction:
        """The model's outputs and embeddings for the learner's own items, as tensors."""
        if self._prediction is None:
            self._prediction = loop.predict(self.model(), self.features, len(self.classes))
        return self._prediction

    def _view(self, pool: Tensor, is_open: Tensor, is_labelled: Tensor, size: int) -> Pool:
        """The pool as a strategy sees it. The calibration items steer nothing."""
        model = self.model()
        count = max(CANDIDATES, 2 * size)
        setting = self.learner.device if isinstance(self.learner, GraphLearner) else self.device  # where its graph is
        device = float64_device(setting, self.features)
        ids, known = pool[is_open], pool[is_labelled]
        if len(self.features) <= count:
            seen, features, rows = self.own_prediction(), self.features, (ids, known)
        else:
            say_once(f"ActiveLearner is approximate here: each query looks at {count} of the pool's items.")
            ids = ids[torch.randperm(len(ids), generator=generator(self.seed, f"candidates of {len(ids)}"))[:count]]
            features = self.features[torch.cat([ids, known])]
            seen, rows = (
                loop.predict(model, features, len(self.classes)),
                torch.arange(len(features)).split([len(ids), len(known)]),
            )
        features = (features if seen.embeddings is None else seen.embeddings).to(device)
        cold = len(self._labels[self._training()].unique()) < 2
        view = Pool(
            ids.to(device),
            seen.outputs[rows[0]].to(device),
            features[rows[0]],
            features[rows[1]],
            cold=cold,
            kind=seen.kind,
        )
        if isinstance(self.learner, GraphLearner) and len(pool) <= self.learner.working_set:
            geometry = self.learner.geometry(self.features, pool, self.seed)
            main = geometry.spaces.index(model.parts[0].space) if isinstance(model, GraphModel) else 0
            view.memo[Prior] = Prior(
                geometry.graphs[main], *(mask.nonzero()[:, 0].to(device) for mask in (is_open, is_labelled))
            )
            if isinstance(self.strategy, Variance) and not self.one_query:
                for graph in geometry.graphs:  # or a later round would wait when another view takes the lead
                    _ = graph.local_kernel
        return view


def _labels_of(ids: list[int], labels: Any, ids_have_order: bool, items: int) -> list[Any]:
    """In the order of the ids."""
    if isinstance(labels, Mapping):
        by_id = dict(zip(_as_list(labels.keys()), _as_list(labels.values()), strict=True))
        require(by_id.keys() >= set(ids), "A dict of labels must have every id among its keys.")
        return [by_id[each] for each in ids]
    is_ordered = ids_have_order and not isinstance(labels, set | frozenset)
    require(is_ordered or len(ids) < 2, "A set has no order. Pass ids and labels as lists, or a dict from id to label.")
    if hasattr(labels, "iloc"):  # pandas
        labels = labels.squeeze(axis=1) if labels.ndim == 2 else labels
        require(labels.ndim == 1, "labels must be a single column.")
        index = labels.index.tolist()
        require(
            index == ids or set(index) != set(ids) or ids == list(range(items)),  # the last: a whole shuffled frame's
            "The labels' index holds these ids in another order. If the labels are in the ids' order, pass "
            "labels.tolist(). If their index holds row numbers, pass labels.loc[ids].",
        )
    return _as_list(labels)


def _as_list(values: Any) -> list[Any]:
    """Plain Python values from a tensor, an array, a sequence of their elements, or a single one."""
    values = values.tolist() if hasattr(values, "tolist") else values
    items: list[Any] = [values] if np.isscalar(values) or values is None else list(values)
    return [item.tolist() if hasattr(item, "tolist") else item for item in items]


def _settings(part: Any) -> Record:
    return {
        each.name: _as_list([getattr(part, each.name)])[0]
        for each in fields(part)
        if each.init and each.name != "device"
    }
