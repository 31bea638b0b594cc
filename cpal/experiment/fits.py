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
from cpal.learners.cnn import has_bfloat16
from cpal.store import Record, Store, code_digest, digest


@dataclass(frozen=True, eq=False)
class Request:
    """A model that a run needs, and which of the parts "embeddings" and "model" it needs beside the outputs."""

    split: Split
    labelled: Tensor
    parts: frozenset[str]


class Fitter:
    """Answers requests from its stores where it can, and trains the rest together."""

    def __init__(self, plan: Plan, own: Store, shared: Store) -> None:
        self.plan, self.own, self.shared = plan, own, shared
        self.origins: Counter[str] = Counter(trained=0)
        cuda = plan.device.type == "cuda"
        hardware = torch.cuda.get_device_name() if cuda else torch.backends.cpu.get_cpu_capability()
        self._key = digest(plan.learner_key, code_digest(), hardware, has_bfloat16(plan.device))

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[list[int], loop.Snapshot, Record | None]]:
        """For each distinct model: the indices of the requests for it, its snapshot, and its state if asked for."""
        groups: dict[str, list[int]] = defaultdict(list)
        for i, request in enumerate(requests):
            split = request.split
            groups[digest(self._key, split.seed, split.items, request.labelled.sort().values)].append(i)
        missing = []
        for key, indices in groups.items():
            request, parts = requests[indices[0]], frozenset().union(*(requests[i].parts for i in indices))
            if record := self._stored(key, parts):
                prediction = Prediction(record["outputs"], record.get("embeddings"))
                yield indices, loop.Snapshot(request.split.items, prediction), record.get("model")
            else:
                missing.append((key, request, parts))

        plan, fits = self.plan, [self._fit(request) for _, request, _ in missing]
        items = [request.split.items for _, request, _ in missing]
        trained = loop.fit(plan.learner, plan.inputs, len(plan.data.classes), fits, items) if fits else iter(())
        for (key, _, parts), (model, snapshot) in zip(missing, trained, strict=True):
            record = {"outputs": snapshot.prediction.outputs}
            if "embeddings" in parts:
                record["embeddings"] = snapshot.prediction.embeddings
            if "model" in parts:
                record["model"] = model.state() if hasattr(model, "state") else None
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

    def _fit(self, request: Request) -> Fit:
        ids = request.labelled.sort().values  # the order of the picks must not matter
        return Fit(ids, self.plan.data.labels[ids], request.split.seed)
