"""Train each distinct model of a job once, and store what it said."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from cpal.conformal.calibrator import Calibrator
from cpal.errors import InputError, require
from cpal.experiment.plan import Plan
from cpal.experiment.splits import Split
from cpal.interfaces import with_defaults
from cpal.learners.base import Fit, Model, Weights, saved_state
from cpal.learners.journal import Journal, Row
from cpal.learners.prediction import Prediction
from cpal.loop import PredictionTable
from cpal.numerics.devices import CPU, hardware_name, move_to_device
from cpal.progress import collecting_warnings, repeat_warnings
from cpal.store import Record, Store, code_digest, digest
from cpal.strategies.head import Head

SAME_MODEL_TOLERANCE = 0.01
"""Of the largest output."""


@dataclass(frozen=True, eq=False)
class ModelRequest:
    """A model that a job needs. Its outputs are always stored, and the rest only if it is wanted."""

    name: str
    split: Split
    labelled: Tensor
    """The rows that it trains on, apart from what its calibrator adds."""
    calibrator: Calibrator
    starts_from: str | None
    """For a warm start, the key of the last round's model."""
    wants_embeddings: bool
    wants_weights: bool
    wants_state: bool


@dataclass(frozen=True)
class StateOnlyModel(Model):
    """Stands in for a model that is only to be saved, so that a stored one need not be restored. It cannot predict."""

    state_or_reason: Record | str
    """Its state, or why it cannot be saved."""

    def state(self) -> Record:
        if isinstance(self.state_or_reason, str):
            raise InputError(self.state_or_reason)
        return self.state_or_reason


@dataclass(frozen=True, eq=False)
class ModelResult:
    """One distinct model."""

    key: str
    request_positions: list[int]
    """Which of the requests asked for it."""
    table: PredictionTable
    """For all items of its split."""
    model: StateOnlyModel | None
    training: list[Row]
    """What it logged while it trained, in this job or another."""
    was_trained: bool = False
    """Whether it was not stored."""


class TrainedModels:
    """Gets models' predictions from the job's folder or the user's cache if it can, and trains the rest together."""

    def __init__(self, plan: Plan, own: Store, shared: Store, logs: Path) -> None:
        self.plan = plan
        self.own = own
        self.shared = shared
        self.logs = logs
        self.origins: Counter[str] = Counter(trained=0)
        features = plan.fitter.items.fingerprint if plan.extractor else None  # a backbone's depend on its device
        # A model that was trained without the loggers that its Trainer gets in this job would leave them empty.
        loggers = plan.settings.logger if plan.groups.reach_the_learner else None
        self._job_key = digest(plan.learner_key, code_digest(), hardware_name(plan.device), features, loggers)
        self._journals: dict[str, Journal] = {}

    def journal(self, request: ModelRequest) -> Journal:
        """Where its model logs, if it has to be trained. Ask before `get`."""
        key = self._key(request)
        if key not in self._journals:
            self._journals[key] = Journal(cast(Path, self.own.folder) / f"{key}.jsonl")
        return self._journals[key]

    def get(self, requests: Sequence[ModelRequest]) -> Iterator[ModelResult]:
        """Each model as it is ready, the stored ones first."""
        groups: dict[str, list[int]] = defaultdict(list)
        for position, request in enumerate(requests):
            groups[self._key(request)].append(position)

        to_train: dict[str, ModelRequest] = {}
        for key, positions in groups.items():
            request = _merged([requests[position] for position in positions])
            if record := self._stored(key, request):
                self._journals.pop(key, None)
                repeat_warnings(record.get("warnings", []))
                yield self._result(key, positions, request, record, partial(self._stored_model, key, request, record))
            else:
                to_train[key] = request

        fits = [fit for key, request in to_train.items() for fit in self._fits(key, request)]
        for fit in fits:
            _clear_unless_resumed(fit)
        models = self.plan.fitter.train(fits)
        for key, request in to_train.items():
            with collecting_warnings() as warnings:
                model = next(models)  # its folds' models come next, and `_record` takes them
                record = self._record(request, model, fold_models=models)
            record["warnings"] = warnings
            # Through a reader of its own, since the tracker's thread is using the journal's.
            if (journal := self._journals.pop(key, None)) and (rows := Journal(journal.path).read()):
                record["training"] = json.dumps(rows)
            self.own.put(key, record)
            self.shared.put(key, record)
            self.origins["trained"] += 1
            result = self._result(key, groups[key], request, record, lambda model=model: model)  # type: ignore[misc]
            yield replace(result, was_trained=True)

    def _key(self, request: ModelRequest) -> str:
        split = request.split
        labelled = request.labelled.sort().values
        training = [labelled, request.calibrator.folds, len(request.calibrator.ids), request.starts_from]
        return digest(self._job_key, split.seed, *split.parts, split.labels, *training)

    def _fits(self, key: str, request: ModelRequest) -> list[Fit]:
        """The main model's, and then each fold's."""
        return [self._fit(key, request, fold) for fold in [None, *range(request.calibrator.folds)]]

    def _fit(self, key: str, request: ModelRequest, fold: int | None = None) -> Fit:
        split = request.split
        calibrator = request.calibrator
        ids = calibrator.training_ids(torch.cat([request.labelled, calibrator.ids]), fold)
        pool = torch.cat([split.initial, split.pool]).sort().values
        fit = self.plan.fitter.make_fit(ids, split.labels, split.seed, pool, split.validation, calibrator)
        suffix = "" if fold is None else f"-fold-{fold}"
        last = self._last_weights(request.starts_from, fold)
        return replace(
            fit,
            last_weights=last,
            name=request.name + suffix,
            log_folder=self.logs / (request.name + suffix),
            checkpoint_folder=self.own.folder / (key + suffix) if self.own.folder else None,
            journal=self._journals.get(key) if fold is None else None,
        )

    def _last_weights(self, key: str | None, fold: int | None) -> Callable[[], Weights | None] | None:
        """They are read when the fit begins, since a round has many."""

        def read() -> Weights | None:
            record = self.own.get(str(key))
            require(record, f"The last round's weights are gone from {self.own.folder}. Run the same command again.")
            return cast(Record, record)["weights"][0 if fold is None else 1 + fold]

        return read if key else None

    def _stored_model(self, key: str, request: ModelRequest, record: Record) -> Model:
        """For a strategy that asks for it: from its weights, or else trained again from its seed."""
        fitter = self.plan.fitter
        weights = record.get("weights", [None])[0]
        if weights is not None:
            return fitter.with_weights(weights)
        stored_outputs = record["outputs"]
        model = next(fitter.train([self._fit(key, request)]))
        self.origins["trained again for a strategy"] += 1
        outputs = fitter.predict(model, request.split.ids).outputs.cpu()
        require(
            (outputs - stored_outputs).abs().max() <= SAME_MODEL_TOLERANCE * stored_outputs.abs().max(),
            f"{type(fitter.learner).__name__} gives another model each time for the same fit, so pool.model would not "
            "be the stored one. Draw its random numbers from fit.seed, or set cache=false.",
        )
        return model

    def _stored(self, key: str, request: ModelRequest) -> Record | None:
        def suffices(record: Record | None) -> bool:
            if record is None:
                return False
            wanted = {
                "embeddings": request.wants_embeddings,
                "weights": request.wants_weights,
                "model": request.wants_state,
            }
            return all(part in record for part, is_wanted in wanted.items() if is_wanted)

        if suffices(record := self.own.get(key)):
            self.origins["resumed from this folder"] += 1
            return record
        if (record := self.shared.get(key)) and suffices(record):
            self.origins["reused from the cache"] += 1
            self.own.put(key, record)  # the cache may be cleared before the job ends
            return record
        return None

    def _record(self, request: ModelRequest, model: Model, fold_models: Iterator[Model]) -> Record:
        """What is kept of a model, on the CPU."""
        fitter = self.plan.fitter
        ids = request.split.ids
        prediction = fitter.predict(model, ids)
        models = [model, *islice(fold_models, request.calibrator.folds)]
        folds = [fitter.predict(each, ids).outputs for each in models[1:]]
        record: Record = {"outputs": prediction.outputs, "kind": prediction.kind, "folds": folds}
        if request.wants_weights:
            record["weights"] = [with_defaults(each, Model).weights() for each in models]
        if request.wants_embeddings:
            record["embeddings"] = prediction.embeddings
            record["passes"] = prediction.passes
            record["has_dropout"] = prediction.has_dropout
            if prediction.head:
                record["head"] = (prediction.head.weight.detach(), prediction.head.bias.detach())
        if request.wants_state:
            try:
                record["model"] = saved_state(model)
            except InputError as error:
                record["model"] = str(error)
        return move_to_device(record, CPU)

    def _result(
        self, key: str, positions: list[int], request: ModelRequest, record: Record, get_model: Callable[[], Model]
    ) -> ModelResult:
        """From the record alone, so that a stored model and a fresh one give the same picks."""
        head = Head(*record["head"]) if "head" in record else None
        prediction = Prediction(record["outputs"], record.get("embeddings"), record["kind"], head, record.get("passes"))
        prediction = replace(prediction, has_dropout=record.get("has_dropout", False))
        classes_seen = len(self._fit(key, request).labels.unique())
        table = PredictionTable(
            request.split.ids, prediction, classes_seen, record["folds"], self.plan.fitter, get_model
        )
        model = StateOnlyModel(record["model"]) if "model" in record else None
        return ModelResult(key, positions, table, model, json.loads(record.get("training", "[]")))


def _clear_unless_resumed(fit: Fit) -> None:
    """What a killed attempt has logged or kept would stand beside the new one's."""
    if fit.log_folder and fit.checkpoint_folder and not fit.checkpoint_folder.exists():
        shutil.rmtree(fit.log_folder, ignore_errors=True)


def _merged(requests: Sequence[ModelRequest]) -> ModelRequest:
    """One request that wants all that some for the same model want."""
    return replace(
        requests[0],
        wants_embeddings=any(request.wants_embeddings for request in requests),
        wants_weights=any(request.wants_weights for request in requests),
        wants_state=any(request.wants_state for request in requests),
    )
