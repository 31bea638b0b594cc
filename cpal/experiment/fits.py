"""Train each distinct model once, and store what it said."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal import loop
from cpal.experiment.plan import Plan
from cpal.experiment.splits import Split
from cpal.learners.base import Fit, Prediction
from cpal.numerics.devices import CPU, hardware, moved
from cpal.store import Record, Store, code_digest, digest


@dataclass(frozen=True, eq=False)
class Request:
    """A model that a run needs, and which of the parts "embeddings" and "model" it needs beside the outputs."""

    split: Split
    labelled: Tensor
    parts: frozenset[str]
    folds: int = 0
    """Above 0, it also trains on the calibration items, beside one model for each fold of them that is left out."""


class Fitter:
    """Answers requests from its stores where it can, and trains the rest together."""

    def __init__(self, plan: Plan, own: Store, shared: Store) -> None:
        self.plan, self.own, self.shared = plan, own, shared
        self.origins: Counter[str] = Counter(trained=0)
        features = plan.inputs if plan.features else None  # a backbone's depend on its device
        self._key = digest(plan.learner_key, code_digest(), hardware(plan.device), features)

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[list[int], loop.Snapshot, Record | None]]:
        """For each distinct model: the indices of the requests for it, its snapshot, and its state if asked for."""
        groups: dict[str, list[int]] = defaultdict(list)
        for i, request in enumerate(requests):
            split = request.split
            groups[digest(self._key, split.seed, *split.parts, request.labelled.sort().values, request.folds)].append(i)
        missing = []
        for key, indices in groups.items():
            request, parts = requests[indices[0]], frozenset().union(*(requests[i].parts for i in indices))
            if record := self._stored(key, parts):
                prediction = Prediction(record["outputs"], record.get("embeddings"), record["kind"])
                yield indices, loop.Snapshot(request.split.items, prediction, record["folds"]), record.get("model")
            else:
                missing.append((key, request, parts))

        plan, classes = self.plan, len(self.plan.data.classes)
        fits = [fit for _, request, _ in missing for fit in self._fits(request)]
        models = loop.train(plan.learner, plan.inputs, classes, fits)
        for key, request, parts in missing:
            model, inputs = next(models), plan.inputs[request.split.items]
            prediction = loop.predict(model, inputs, classes).to(CPU)
            folds = [loop.predict(next(models), inputs, classes).outputs.cpu() for _ in range(request.folds)]
            snapshot = loop.Snapshot(request.split.items, prediction, folds)
            record = {"outputs": prediction.outputs, "kind": prediction.kind, "folds": folds}
            if "embeddings" in parts:
                record["embeddings"] = prediction.embeddings
            if "model" in parts:
                record["model"] = moved(model.state(), CPU) if hasattr(model, "state") else None
            self.own.put(key, record)
            self.shared.put(key, record)
            self.origins["trained"] += 1
            yield groups[key], snapshot, record.get("model")

    def _stored(self, key: str, parts: frozenset[str]) -> Record | None:
        if (record := self.own.get(key)) and parts <= record.keys():
            self.origins["resumed from this folder"] += 1
            return record
        if (record := self.shared.get(key)) and parts <= record.keys():
            self.origins["reused from the cache"] += 1
            self.own.put(key, record)  # the cache may be cleared before the job ends
            return record
        return None

    def _fits(self, request: Request) -> list[Fit]:
        split, chosen = request.split, [request.labelled]
        if request.folds:
            whole = torch.cat([request.labelled, split.calibration])
            chosen = [
                whole,
                *(whole[~torch.isin(whole, fold)] for fold in split.calibration.tensor_split(request.folds)),
            ]
        pool = torch.cat([split.initial, split.pool]).sort().values
        # Sorted, since the order of the picks must not matter.
        return [
            Fit(ids, self.plan.data.labels[ids], split.seed, pool) for ids in (each.sort().values for each in chosen)
        ]
