"""Turn the audits of a format 1 project into checks of its first delivery."""

import hashlib

import numpy as np

from cpal.labelling.standing import agreed_labels, standing_answers
from cpal.labelling.store import FROZEN, CertificateRow, CheckRow, DrawRow, Store


def convert_audits(store: Store) -> None:
    """Each keeps its share of the risk. One that had gone stale counts again, since later work voids no bound now."""
    audits = store.old_audits()
    if not audits:
        return
    current_id = {class_id: current for class_id, _, current in store.classes()}
    classes = sorted(set(current_id.values()))
    answers = standing_answers(store.answers(), current_id)
    labels = agreed_labels(answers)
    copies = np.bincount(list(store.items_by_path().values()), minlength=store.last_item() + 1)
    last_frozen = max(max(store.old_frozen(attempt)) for attempt, *_ in audits)
    delivery = store.add_delivery(copies[: last_frozen + 1])  # later images were never seen by an audit
    for attempt, batch, fingerprint, average_error in audits:
        top_classes = store.old_frozen(attempt)
        sample = store.questions(batch)
        other_labels = [(item, labels.get(item)) for item in sorted(answers.keys() - {*sample, *store.reserved()})]
        is_fresh = fingerprint == _fingerprint(np.flatnonzero(copies).tolist(), classes, other_labels)
        # Of a stale audit it is only known that it had the classes that its model named.
        newest_class = classes[-1] if is_fresh else max(map(max, top_classes.values()))
        frozen = [(item, copies[item], likeliest[0], 0) for item, likeliest in top_classes.items()]
        check = store.add_check(CheckRow(delivery, "audit of pictures", batch, newest_class, np.array(frozen, FROZEN)))
        draws = []
        for item in sample:
            is_wrong = labels.get(item) != current_id[top_classes[item][0]] if item in answers else None
            draws.append(DrawRow(item, wrong=is_wrong, found=is_wrong))
        store.add_draws(check, draws)
        if not any(draw.wrong is None and copies[draw.item] for draw in draws):
            store.add_certificate(check, CertificateRow(len(draws), 0, 0))
        if average_error is not None:
            store.first_average_error(check, average_error)


def _fingerprint(items: list[int], classes: list[int], labels: list[tuple[int, int | None]]) -> str:
    return hashlib.sha256(repr([items, classes, labels]).encode()).hexdigest()
