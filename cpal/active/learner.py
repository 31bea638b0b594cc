"""One run of active learning, driven by its user."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpal.active.arguments import read_classes, read_ids, read_items, read_labels
from cpal.active.probe import probe_of, require_same_items
from cpal.active.rounds import Rounds, WarmStarts
from cpal.active.saving import SavedActiveLearner
from cpal.conformal.calibration import sets_from
from cpal.conformal.calibrator import Calibrator
from cpal.conformal.outputs import as_probabilities
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import require
from cpal.interfaces import with_defaults
from cpal.items import Items, TensorItems
from cpal.learners.base import Learner, Model, placed
from cpal.learners.prediction import Prediction
from cpal.learners.registry import LEARNERS, make_learner
from cpal.loop import Fitter
from cpal.numerics.devices import Device, check_device
from cpal.numerics.frames import column_names
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_count
from cpal.saved.caveats import of_calibrator
from cpal.saved.input_format import InputFormat, NewItems
from cpal.saved.predictor import Predictor, warn_if_measured
from cpal.strategies import STRATEGIES, Strategy, make_strategy


class ActiveLearner:
    """Asks for labels, learns from them, and predicts. Ids are row numbers of `features`, and never shift.

    Results are NumPy arrays. Bad input raises `InputError` and changes nothing.

    Args:
        features: all items. (n, d) as an array, a sparse matrix or a data frame, whose columns are later matched by
            name; images, best as (n, channels, height, width); a map-style `Dataset` or a LightningDataModule,
            whose own labels are never used; or a folder of images. Arrays are copied, unless they are memory-mapped.
        classes: their number, or their names.
        seed: decides every random draw.
        learner: a name such as "graph" or "logistic", a `cpal.LightningLearner`, a scikit-learn classifier, or any
            `cpal.learners.Learner`.
        strategy: a name such as "cpal_lr", or a `cpal.strategies.Strategy`.
        folds: 2 or more for cross-conformal sets. The calibration labels then train the model too, and the sets'
            coverage is measured, not guaranteed.
        steer: let strategies see the calibration sample, as the paper does, so that "cpal_lr" goes by conformal
            p-values. The sets' coverage is then measured too.
        device: where to learn and choose: "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" is the features' GPU,
            or else any that works.

    Example:
        >>> features = np.arange(40.0).reshape(20, 2)
        >>> active = ActiveLearner(features, classes=["small", "large"])
        >>> ids = active.query(4)
        >>> active.teach(ids, ["small" if row < 10 else "large" for row in ids])
        >>> active.predict([[1.0, 2.0], [37.0, 38.0]]).tolist()
        ['small', 'large']
    """

    @default_modes
    def __init__(
        self,
        features: Array | torch.utils.data.Dataset | Items | str | Path | Any,
        classes: int | Sequence[Any],
        seed: int = 0,
        *,
        learner: str | Learner = "graph",
        strategy: str | Strategy = "variance",
        folds: int = 0,
        steer: bool = False,
        device: Device = "auto",
    ) -> None:
        check_device(device)
        columns = column_names(features)
        learner = make_learner(learner)
        needs = with_defaults(learner, Learner)
        items = read_items(features, device, needs.reads_lazily)
        is_table = len(items.shape) == 2 and items.dtype != torch.uint8
        image_format = asdict(items.image_format) if hasattr(items, "image_format") else None
        self.input_format = InputFormat.of(
            items, columns=columns, image_format=image_format, is_table=is_table, takes_own_items=needs.takes_own_items
        )
        self.items = items
        """All items by id. Those of a folder have `paths`, and those of a data module `dataset`."""
        self.classes = read_classes(classes)
        require(as_count(folds, "folds") != 1, "folds must be 0, or 2 or more.")
        self.strategy = make_strategy(strategy)
        fitter = Fitter(placed(learner, device, items.in_memory), items, len(self.classes))
        calibrator = Calibrator(torch.empty(0, dtype=torch.long), int(folds), steers=bool(steer))
        self._rounds = Rounds(fitter, calibrator, int(seed), device)

    @property
    def learner(self) -> Learner:
        """Another can be assigned, and then learns from the same labels."""
        return self._rounds.fitter.learner

    @learner.setter
    def learner(self, learner: str | Learner) -> None:
        self._rounds.use_learner(placed(make_learner(learner), self._rounds.device, self.features))

    @property
    def seed(self) -> int:
        return self._rounds.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._rounds.seed = int(seed)

    @property
    def folds(self) -> int:
        return self._rounds.calibrator.folds

    @property
    def features(self) -> Tensor | None:
        """The items as cpal holds them, which must stay unchanged. None while a learner reads a `Dataset` lazily."""
        return self._rounds.fitter.items.in_memory

    @property
    def labels(self) -> dict[int, Any]:
        """Every label given so far, by id."""
        ids = self._rounds.labelled_ids()
        indices = self._rounds.labels[ids]
        return {row: self.classes[index] for row, index in zip(ids.tolist(), indices.tolist(), strict=True)}

    @property
    def caveat(self) -> str | None:
        """Why the coverage of `prediction_sets` is not guaranteed; None if it is."""
        return of_calibrator(self._rounds.calibrator, self._rounds.calibration_has_chosen())

    @property
    def guaranteed(self) -> bool:
        """Whether that coverage holds for new items that are drawn like `features`."""
        return self.caveat is None

    @default_modes
    def calibration_sample(self, size: int = 199) -> np.ndarray:
        """Reserve a uniform sample, before any query or other label. Teach its labels to get prediction sets.

        Args:
            size: how many ids. A second call with the same size gives the same ones.
        """
        return self._rounds.reserve_calibration(as_count(size, "size")).numpy().copy()

    @default_modes
    def validation_sample(self, size: int) -> np.ndarray:
        """Reserve another such sample, for a Trainer's early stopping and best checkpoint. No model trains on it.

        Args:
            size: how many ids, whose labels you then teach. A second call with the same size gives the same ones.
        """
        return self._rounds.reserve_validation(as_count(size, "size")).numpy().copy()

    @default_modes
    def query(self, size: int = 10, exclude: Array = ()) -> np.ndarray:
        """The unlabelled ids to label next, best first. It changes no label.

        Args:
            size: how many; fewer come back if few are left.
            exclude: ids that this call must not return, such as ones that are out with an annotator, or that nobody
                can label. They still count among the unlabelled items that the model learns from.
        """
        excluded = read_ids(exclude, len(self._rounds.labels))
        return self._rounds.query(self.strategy, as_count(size, "size"), excluded).numpy()

    @default_modes
    def teach(self, ids: Array | Mapping[int, Any], labels: Any = None) -> None:
        """Give or correct the labels of any items. The model is trained afresh when it is next needed.

        Args:
            ids: their row numbers; or, without `labels`, a dict from id to label.
            labels: one of `classes` for each id in their order, or a dict from id to label.
        """
        if labels is None and isinstance(ids, Mapping):
            labels = ids
        self._rounds.teach(*read_labels(ids, labels, self.classes, len(self._rounds.labels)))

    @default_modes
    def restarted(self, classes: int | Sequence[Any] | None = None) -> ActiveLearner:
        """A learner with the same items and settings, but no labels or samples. This one stays as it is.

        The two share what was computed from the items alone, such as the graph. So this is the quick way to withdraw
        labels or to add a class.

        Args:
            classes: as in the constructor; by default the same.
        """
        restarted = copy.copy(self)
        restarted.classes = read_classes(self.classes if classes is None else classes)
        rounds = self._rounds
        calibrator = replace(rounds.calibrator, ids=torch.empty(0, dtype=torch.long))
        fitter = rounds.fitter.with_classes(len(restarted.classes))
        restarted._rounds = Rounds(fitter, calibrator, rounds.seed, rounds.device)
        return restarted

    @default_modes
    def predict_proba(self, features: NewItems | None = None) -> np.ndarray:
        """(m, classes) probabilities. They are estimates, not guarantees.

        Args:
            features: new items like the learner's own, which are the default.
        """
        prediction = self._rounds.predict(self._read(features))
        return as_probabilities(prediction.outputs, prediction.kind or "logits").numpy()

    @default_modes
    def predict(self, features: NewItems | None = None) -> np.ndarray:
        """(m,) the likeliest classes.

        Args:
            features: as in `predict_proba`.
        """
        self._rounds.require_taught()
        indices = self._rounds.predict(self._read(features)).outputs.argmax(1).numpy()
        are_mixed = len({type(name) for name in self.classes}) > 1
        return np.array(self.classes, dtype=object if are_mixed else None)[indices]

    @default_modes
    def prediction_sets(
        self, features: NewItems, epsilon: float = 0.1, *, score: ScoreName = "margin", class_conditional: bool = False
    ) -> np.ndarray:
        """(m, classes) bool: the classes that cannot be ruled out. Warns with `caveat`, if there is one.

        Args:
            features: new items that are drawn like the learner's own.
            epsilon: the share of sets that may miss the true class.
            score: the nonconformity score; see `cpal.prediction_sets`.
            class_conditional: hold that rate for each class.
        """
        rounds = self._rounds
        calibrator = replace(rounds.calibrator, score=Score(score), class_conditional=class_conditional)
        rounds.require_labelled_sample("Prediction sets need")
        items = self._read(features)
        sample = calibrator.sample_outputs(rounds.predict_rows, rounds.labels)
        prediction = rounds.predict(items)
        by_fold = [rounds.predict(items, fold).outputs for fold in range(calibrator.folds)]
        p_values = calibrator.p_values(sample, by_fold or [prediction.outputs])
        sets = sets_from(p_values, epsilon, prediction.outputs)
        warn_if_measured(self.caveat, stacklevel=3)  # past default_modes
        return sets.numpy()

    @default_modes
    def model(self) -> Model:
        """The classifier of the labels so far, as its learner made it. A `LightningLearner`'s has the `module`."""
        return self._rounds.model()

    @default_modes
    def own_prediction(self) -> Prediction:
        """That model's outputs and embeddings for the learner's own items, as tensors that must stay unchanged."""
        return self._rounds.own_prediction()

    @default_modes
    def predictor(self, *, score: ScoreName = "margin", class_conditional: bool = False) -> Predictor:
        """The model of the labels so far, to use or save without the items. Later labels do not change it.

        It has prediction sets if there is a calibration sample and there are no folds.

        Args:
            score: as in `prediction_sets`.
            class_conditional: as in `prediction_sets`.
        """
        rounds = self._rounds
        rounds.require_taught()
        calibrator = replace(rounds.calibrator, score=Score(score), class_conditional=class_conditional)
        if len(calibrator.ids) and not calibrator.folds:
            rounds.require_labelled_sample("Prediction sets need")
        calibration = calibrator.for_saved_model(rounds.predict_rows, rounds.labels)
        return Predictor(
            model=rounds.model(),
            learner=type(self.learner),
            classes=list(self.classes),
            input_format=self.input_format,
            calibration=calibration,
            caveat=self.caveat,
            reads_lazily=rounds.fitter.reads_lazily,
        )

    @default_modes
    def save(self, path: str | Path) -> None:
        """Write the features, labels and settings to one file, to go on later. `predictor` saves a model.

        Args:
            path: the file; one that exists is replaced.
        """
        rounds = self._rounds
        SavedActiveLearner(
            features=self.features,
            probe=None if self.features is not None else probe_of(rounds.fitter.items),
            columns=self.input_format.columns,
            classes=self.classes,
            seed=self.seed,
            folds=rounds.calibrator.folds,
            steer=rounds.calibrator.steers,
            learner=LEARNERS.describe(self.learner),
            strategy=STRATEGIES.describe(self.strategy),
            labels=rounds.labels,
            calibration_ids=rounds.calibrator.ids,
            validation_ids=rounds.validation,
            has_started=rounds.has_started,
            chosen_by_calibration=rounds.chosen_by_calibration,
            warm_starts=dict(vars(rounds.warm_starts)),
        ).write(path)

    @classmethod
    @default_modes
    def load(
        cls,
        path: str | Path,
        learner: Learner | None = None,
        strategy: Strategy | None = None,
        device: Device = "auto",
        features: Any = None,
    ) -> ActiveLearner:
        """Read what `save` wrote, without running code.

        Args:
            path: the file.
            learner: replaces the saved one. It is needed for a scikit-learn classifier, and for a learner of your own
                unless that is registered and has plain settings.
            strategy: likewise.
            device: as in the constructor.
            features: the same `Dataset`, data module or folder again, if the learner read it lazily: the file does
                not hold it.
        """
        saved = SavedActiveLearner.read(path)
        if saved.features is not None:
            require(features is None, f"{path} holds its own features. Leave features= out.")
            items: Items = TensorItems(saved.features)
        else:
            require(features is not None, f"{path} does not hold its Dataset. Pass it as features=.")
            items = read_items(features, device)
            require_same_items(saved.probe or {}, items, path)
        loaded = cls(
            items,
            saved.classes,
            saved.seed,
            learner=LEARNERS.rebuild_stored(saved.learner, path) if learner is None else learner,
            strategy=STRATEGIES.rebuild_stored(saved.strategy, path) if strategy is None else strategy,
            folds=saved.folds,
            steer=saved.steer,
            device=device,
        )
        rounds = loaded._rounds
        rounds.labels = saved.labels
        rounds.calibrator = replace(rounds.calibrator, ids=saved.calibration_ids)
        rounds.validation = saved.validation_ids
        rounds.has_started = saved.has_started
        rounds.chosen_by_calibration = saved.chosen_by_calibration
        rounds.warm_starts = WarmStarts(**saved.warm_starts) if rounds.fitter.warm_start else WarmStarts()
        loaded.input_format = replace(loaded.input_format, columns=saved.columns)
        return loaded

    def _read(self, features: NewItems | None) -> Items | None:
        return None if features is None else self.input_format.read(features, "features")
