from dataclasses import replace

import numpy as np
import pytest
import torch

import cpal
from cpal.conformal.calibration import calibrate, cross_p_values
from cpal.conformal.scores import Score
from cpal.errors import InputError

SCORES = ["margin", "lac", "aps", "raps", "saps"]


def sample(n, seed=0, prior=(1.0, 1, 1, 1, 1)):
    rng = torch.Generator().manual_seed(seed)
    labels = torch.multinomial(torch.tensor(prior), n, replacement=True, generator=rng)
    return torch.randn(n, 5, generator=rng) + 1.5 * torch.eye(5)[labels] + torch.tensor(prior).log(), labels


@pytest.mark.parametrize(
    "score, expected",
    [
        (Score("lac"), [0.7, 0.5, 0.95, 0.85]),
        (Score("aps"), [0.8, 0.5, 1.0, 0.95]),
        (Score("raps", penalty=0.1, free_ranks=2), [0.8, 0.5, 1.2, 1.05]),
        (Score("raps"), [0.8, 0.5, 1.01, 0.95]),
        (Score("saps"), [0.7, 0.5, 1.1, 0.9]),
    ],
)
def test_scores_by_hand(score, expected):
    p = torch.tensor([[0.3, 0.5, 0.05, 0.15]])
    fixed = replace(score, randomised=False)
    np.testing.assert_allclose(fixed(p)[0], expected, atol=1e-6)
    np.testing.assert_allclose(fixed(p.log() + 3)[0], expected, atol=1e-6)
    assert score(p).argsort().tolist() == [[1, 0, 3, 2]]


def test_randomised_aps_is_uniform_for_a_calibrated_model():
    p = sample(20_000)[0].double().softmax(1)
    scores = Score("aps")(p).gather(1, torch.multinomial(p, 1, generator=torch.Generator().manual_seed(1)))
    np.testing.assert_allclose(np.quantile(scores, [0.1, 0.3, 0.5, 0.9]), [0.1, 0.3, 0.5, 0.9], atol=0.015)


@pytest.mark.parametrize("score", SCORES)
def test_each_score_holds_its_error_rate(score):
    errors = []
    for seed in range(200):
        logits, labels = sample(149, seed)
        sets = cpal.prediction_sets(logits[:49], labels[:49], logits[49:], score=score, plain=True)
        errors.append(cpal.set_metrics(sets, labels[49:])["val_e"])
    assert np.mean(errors) == pytest.approx(0.1, abs=0.012)


def test_a_set_does_not_depend_on_the_batch():
    logits, labels = sample(120)
    together = cpal.prediction_sets(logits[:99], labels[:99], logits[99:], score="aps")
    apart = [cpal.prediction_sets(logits[:99], labels[:99], row[None], score="aps") for row in logits[99:]]
    assert torch.equal(together, torch.cat(apart))


def test_class_conditional_sets_cover_a_rare_class():
    logits, labels = sample(40_000, prior=(20.0, 20, 20, 20, 1))
    arguments = (logits[:20_000], labels[:20_000], logits[20_000:])
    rare = labels[20_000:] == 4
    assert cpal.prediction_sets(*arguments)[rare, 4].float().mean() < 0.6
    assert cpal.prediction_sets(*arguments, class_conditional=True)[rare, 4].float().mean() == pytest.approx(
        0.9, abs=0.05
    )
    assert cpal.prediction_sets(logits[:50], torch.zeros(50), logits[50:60], class_conditional=True)[:, 1:].all()


def test_cross_p_values_are_the_corrected_mean():
    folds = [calibrate(*sample(8, seed)) for seed in range(5)]
    outputs = [sample(30, 10 + seed)[0] for seed in range(5)]
    mean = torch.stack([fold.p_values(each) for fold, each in zip(folds, outputs, strict=True)]).mean(0)
    torch.testing.assert_close(cross_p_values(folds, outputs), mean + 4 * (mean - 1) / 41)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_logit_is_two_classes(score, shape):
    logit = sample(150)[0][:, 0].double()
    labels = (logit + sample(150, 1)[0][:, 0] > 0).long()
    both = torch.stack([0 * logit, logit], 1)
    single = cpal.prediction_sets(logit[:99].view(shape), labels[:99].view(shape), logit[99:].view(shape), score=score)
    assert torch.equal(single, cpal.prediction_sets(both[:99], labels[:99], both[99:], score=score))


def test_outputs_of_an_unclear_or_mixed_kind_are_refused():
    logits, labels = sample(80)
    with pytest.raises(InputError, match="two columns"):
        cpal.prediction_sets(logits[:40, 0].sigmoid(), labels[:40] % 2, logits[40:, 0].sigmoid())
    with pytest.raises(InputError, match="same kind"):
        cpal.prediction_sets(logits[:40].softmax(1), labels[:40], logits[40:])
    with pytest.raises(InputError, match="Did you mean raps"):
        cpal.prediction_sets(logits[:40], labels[:40], logits[40:], score="rapss")


def test_half_precision_and_mapped_files(tmp_path):
    logits, labels = sample(300)
    np.save(tmp_path / "logits.npy", logits.half().numpy())
    mapped = np.load(tmp_path / "logits.npy", mmap_mode="r")
    exact = logits.half().float()
    expected = cpal.prediction_sets(exact[:99], labels[:99], exact[99:], score="lac")
    assert torch.equal(cpal.prediction_sets(mapped[:99], labels[:99], mapped[99:], score="lac"), expected)
    assert torch.equal(cpal.prediction_sets(mapped[:99], labels[:99], mapped[:98:-1], score="lac"), expected.flip(0))
