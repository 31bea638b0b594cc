import numpy as np
import pytest
import torch

import cpal
from cpal.errors import InputError
from cpal.strategies import STRATEGIES

RNG = np.random.default_rng(0)
Z, LABELLED = RNG.normal(size=(80, 6)).astype("float16"), RNG.normal(size=(7, 6)).astype("float16")
LOGITS = (Z @ RNG.normal(size=(6, 3))).astype("float16")


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_form_of_input_gives_the_same_batch(name, tmp_path, device):
    np.save(tmp_path / "z.npy", Z)
    mapped = np.load(tmp_path / "z.npy", mmap_mode="r")
    expected = cpal.select(name, 5, embeddings=mapped, outputs=LOGITS, labelled_embeddings=LABELLED, seed=3)
    z, logits, labelled = (torch.tensor(each, device=device).float() for each in (Z, LOGITS, LABELLED))
    before = z.clone()
    picks = cpal.select(name, 5, embeddings=z, outputs=logits.double().softmax(1), labelled_embeddings=labelled, seed=3)
    assert picks.tolist() == expected.tolist() and torch.equal(z, before)
    assert torch.equal(
        picks, cpal.select(name, 5, embeddings=4 * z, outputs=logits, labelled_embeddings=4 * labelled, seed=3)
    )
    assert len(cpal.select(name, 5, embeddings=Z.astype("float64"), outputs=LOGITS[:, 0]).unique()) == 5


@pytest.mark.parametrize("name", STRATEGIES)
def test_without_a_model_the_first_batch_is_by_coverage(name):
    picks, by_coverage = cpal.select(name, 5, embeddings=Z), cpal.select("maxherding", 5, embeddings=Z)
    assert len(picks.unique()) == 5
    assert torch.equal(picks, by_coverage) or not STRATEGIES[name].needs_model


def test_without_calibration_the_margins_rank_is_the_uncertainty():
    p = torch.tensor(LOGITS).double().softmax(1).sort(1).values
    ranks = ((p[:, 1] - p[:, 2]).argsort().argsort() + 1) / 80
    weights = cpal.relevance(torch.nn.functional.normalize(torch.tensor(Z).float()), ranks, eta_scale=2)
    assert cpal.select("cpal_lr", 8, embeddings=Z, outputs=LOGITS, eta_scale=2).tolist() == weights.topk(8)[1].tolist()
    calibrated = cpal.select("cpal_lr", 8, embeddings=Z, outputs=LOGITS, calibration=(LOGITS[:9], LOGITS[:9].argmax(1)))
    assert calibrated.tolist() != cpal.select("cpal_lr", 8, embeddings=Z, outputs=LOGITS).tolist()


def test_the_models_own_head_and_passes_are_used():
    head, passes = torch.nn.Linear(6, 1), torch.zeros(4, 80, 3)
    logits = head(torch.tensor(Z).float())
    assert torch.equal(*(cpal.select("bald", 5, embeddings=Z, outputs=logits, head=each) for each in (head, None)))
    passes[0, 17, 0] = 5
    assert cpal.select("bald", 1, passes=passes).tolist() == [17]


def test_sizes_at_the_edges():
    assert [len(cpal.select("badge", size, embeddings=Z, outputs=LOGITS)) for size in (0, 80, 10**6)] == [0, 80, 80]
    assert not len(cpal.select("badge", 5, embeddings=Z[:0], outputs=LOGITS[:0]))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"strategy": "badg"}, "Did you mean badge"),
        ({"strategy": "cpal_lr", "lamb": 1}, "Did you mean lam"),
        ({"size": -1}, "whole number"),
        ({"size": 2.5}, "whole number"),
        ({"embeddings": None}, "needs embeddings"),
        ({"embeddings": Z * np.nan}, "NaN"),
        ({"embeddings": Z[0]}, "dimension"),
        ({"outputs": LOGITS[:9]}, "80 rows"),
        ({"labelled_embeddings": LABELLED[:, :3]}, "6 columns"),
        ({"calibration": (LOGITS[:4], [0, 1, 2, 3])}, "class indices"),
        ({"head": torch.nn.Linear(5, 3)}, "6 features"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        cpal.select(**{"strategy": "badge", "size": 5, "embeddings": Z, "outputs": LOGITS} | change)
