import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import average_precision_score
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from torch.nn import functional

from cpal.errors import InputError
from cpal.learners import class_scores as scoring
from cpal.learners import suspects as module
from cpal.learners.label_noise import fit_label_noise
from cpal.learners.suspects import suspects
from cpal.numerics.graph import median_width


def blobs(n=300, classes=6, dimensions=20, spread=0.8):
    rng = torch.Generator().manual_seed(0)
    labels = torch.arange(n) % classes
    centres = torch.randn(classes, dimensions, generator=rng)
    return centres[labels] + spread * torch.randn(n, dimensions, generator=rng), labels


def flip(labels, every=13):
    wrong = torch.arange(len(labels)) % every == 0
    return torch.where(wrong, (labels + 1) % (labels.max() + 1), labels), wrong


def score_all(features, labels):
    return suspects(features, torch.arange(len(labels)), labels)


def test_class_scores_equal_refitting_without_the_point():
    features, labels = blobs(40, 3)
    points = functional.normalize(features).double()
    targets = functional.one_hot(labels).double()
    wide, _, centre, neighbour = (each[0].numpy() for each in scoring.class_scores(points, targets))
    own = points[:1].numpy()
    others = points[1:].numpy()
    ridge = KernelRidge(alpha=scoring.RIDGE, kernel="rbf", gamma=1 / (2 * median_width(points)))
    np.testing.assert_allclose(wide, ridge.fit(others, targets[1:]).predict(own)[0], atol=1e-9)

    members = [others[labels[1:] == each] for each in range(3)]
    between = [(each @ each.T)[np.triu_indices(len(each), 1)].mean() for each in members]
    np.testing.assert_allclose(centre, [(each @ own[0]).mean() for each in members] - np.array(between) / 2)
    densities = [KernelDensity(bandwidth=scoring.SHARPNESS**-0.5).fit(each).score(own) for each in members]
    np.testing.assert_allclose(np.diff(neighbour), np.diff(densities) / scoring.SHARPNESS, atol=1e-6)


def test_the_noise_model_nears_the_true_posterior_and_ignores_a_useless_predictor():
    rng = torch.Generator().manual_seed(0)
    scores = torch.randn(4000, 5, 2, generator=rng, dtype=torch.float64)
    truth = (6 * scores[..., 0]).softmax(1)
    chances = torch.full((5, 5), 0.1 / 4).fill_diagonal_(0.9).double()
    labels = torch.multinomial(truth @ chances, 1, generator=rng)
    candidates = (labels + torch.arange(5)) % 5
    expected = functional.normalize(truth * chances[labels[:, 0]], p=1).gather(1, candidates)
    found = fit_label_noise(scores[torch.arange(4000)[:, None], candidates], candidates, 5).exp()
    assert (found - expected)[:, 0].abs().mean() < 0.01


def test_flipped_labels_rank_above_where_neighbours_put_them():
    features, labels = blobs(spread=1.4)
    noisy, wrong = flip(labels)
    votes = KNeighborsClassifier(10).fit(features, noisy).predict_proba(None)[np.arange(300), noisy]
    assert average_precision_score(wrong, score_all(features, noisy).scores) > average_precision_score(wrong, -votes)


def test_a_few_labels_among_many_rows_keep_their_order_and_names(device):
    features, labels = blobs()
    rows = torch.randperm(300, generator=torch.Generator().manual_seed(0))[:60]
    noisy, wrong = flip(labels[rows], 20)
    found = suspects(features.to(device), rows, 10 * noisy - 5)
    assert found.scores.device == found.alternatives.device == device
    assert found.scores.cpu()[wrong].min() > found.scores.cpu()[~wrong].max()
    assert torch.equal(found.alternatives.cpu()[wrong], 10 * labels[rows][wrong] - 5)
    assert (found.alternatives.cpu() != 10 * noisy - 5).all()


@pytest.mark.parametrize("classes", [3, 60])
def test_cells_score_every_label(monkeypatch, device, classes):
    monkeypatch.setattr(module, "MAX_AT_ONCE", 100)
    monkeypatch.setattr(module, "CELL_SIZE", 150)
    features, labels = blobs(600, classes, spread=0.5)
    noisy, wrong = flip(labels)
    found = score_all(features.to(device), noisy)
    assert average_precision_score(wrong, found.scores.cpu()) > 0.95


@pytest.mark.parametrize(("copies", "noise"), [(3, 0), (200, 0), (10, 0.05)])
def test_copies_do_not_vouch_for_a_wrong_label(copies, noise):
    features, labels = blobs(600, dimensions=100, spread=2)
    jitter = noise * torch.randn(copies, 100, generator=torch.Generator().manual_seed(1))
    labels[0] = 1
    scores = score_all(torch.cat([features, features[0] + jitter]), torch.cat([labels, labels[:1].repeat(copies)]))[0]
    assert (scores[600:] == scores[0]).all() and scores[0] > scores[1:600].max()


def test_copies_outvote_the_one_that_differs():
    features, labels = blobs()
    found = score_all(torch.cat([features, features[:1].repeat(5, 1)]), torch.cat([labels, torch.eye(5)[4].long()]))
    assert found.scores.argmax() == 304 and found.alternatives[304] == 0


def test_an_only_item_is_suspect_inside_another_class_and_not_apart():
    features, labels = blobs()
    features[0] = 1.3 * torch.randn(20, generator=torch.Generator().manual_seed(1))
    labels[:2] = torch.tensor([6, 7])
    found = score_all(features, labels)
    assert found.scores[0] < 0 and found.scores[1] > found.scores[2:].median() and found.scores[1] > found.scores[0]
    assert found.alternatives[1] == 1


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (torch.eye(2), torch.arange(2)),
        (torch.eye(40), torch.arange(40)),
        (torch.ones(50, 3), torch.arange(50) % 2),
        (torch.eye(2).repeat(30, 1), torch.arange(60) % 2),
        (torch.arange(30.0).double()[:, None], torch.arange(30) // 15),
    ],
)
def test_degenerate_projects_get_finite_scores(features, labels):
    found = score_all(features, labels)
    assert found.scores.isfinite().all() and (found.alternatives != labels).all()


def test_the_callers_modes_change_nothing():
    features, labels = blobs(60)
    with torch.autocast("cpu"), torch.inference_mode():
        found = score_all(features, labels)
    assert torch.equal(found.scores, score_all(features, labels).scores)


def test_one_class_is_refused():
    with pytest.raises(InputError, match="two classes"):
        score_all(torch.eye(3), torch.zeros(3, dtype=torch.long))


def test_many_labels_are_ranked_quickly_by_a_linear_model(monkeypatch, device):
    monkeypatch.setattr(module, "MOST_WITHOUT_WAITING", 10)
    features, truth = blobs(spread=0.5)
    is_wrong = torch.arange(300) % 13 == 0
    labels = 7 * torch.where(is_wrong, (truth + 1) % 6, truth)
    found = module.quick_suspects(features.to(device), torch.arange(300), labels)
    assert torch.equal(found.scores.cpu() > 0, is_wrong)
    assert torch.equal(found.alternatives.cpu()[is_wrong], 7 * truth[is_wrong])
