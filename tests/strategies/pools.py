"""Small pools whose ids are not their positions."""

import torch

from cpal.strategies import Pool


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


SMALL_POOLS = {"six_left": 6, "four_left": 4, "one_left": 1, "ten": 10}


def make_pool(case="blobs", device="cpu"):
    """By default 60 items, of which item i is in blob i % 6, with 5 labelled items and 40 for calibration."""
    rng = seeded()
    n = SMALL_POOLS.get(case, 60)
    embeddings = 30 * torch.eye(6).repeat(10, 1)[:n] + torch.randn(n, 6, generator=rng)
    outputs = torch.randn(n + 40, 3, generator=rng)
    outputs = outputs if case == "decision_values" else outputs.softmax(1)
    if case in ("duplicates", "all_alike"):
        rows = torch.arange(n) % (3 if case == "duplicates" else 1)
        embeddings = embeddings[rows]
        outputs[:n] = outputs[rows]
    if case == "one_hot":
        outputs = torch.eye(3)[outputs.argmax(1)]
    labels = (outputs[n:] + 0.2 * torch.randn(40, 3, generator=rng)).argmax(1)
    labelled = torch.randn(0 if case == "no_labels" else 5, 6, generator=rng)
    return Pool(
        ids=(100 + 7 * torch.arange(n)).to(device),
        outputs=outputs[:n].to(device),
        model_embeddings=embeddings.to(device),
        labelled_model_embeddings=labelled.to(device),
        labelled_ids=torch.arange(len(labelled), device=device),
        labelled_labels=None if case == "labels_not_given" else torch.arange(len(labelled), device=device) % 2,
        calibration=None if case == "no_labels" else (outputs[n:].to(device), labels.to(device)),
        normalise=False,
    )


def positions(strategy, pool, size=6):
    return ((strategy.select(pool, size, seeded()) - 100) // 7).tolist()


def top(values, size=6):
    return values.topk(size).indices.tolist()
