"""On every GPU the library gives what it gives on the CPU."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

import cpal
from cpal.data.backbone import Backbone
from cpal.learners.graph import GraphLearner
from cpal.learners.rlsdla import LcRlsdla
from cpal.learners.scikit import Scikit
from cpal.strategies.variance import Variance
from tests import pretend

X, Y = (each[:200] for each in load_digits(return_X_y=True))
FEATURES = torch.tensor(X).float()
LABELS = torch.tensor(Y)
LOGITS = torch.randn(200, 10, generator=torch.Generator().manual_seed(0)) + 3 * torch.eye(10)[LABELS]
LEARNERS = {
    "graph": lambda: {},
    "graph of k-means centres": lambda: {"learner": GraphLearner(20), "strategy": Variance(working_set=20)},
    "logistic": lambda: {"learner": "logistic", "strategy": "badge"},
    "scikit": lambda: {"learner": Scikit(RidgeClassifier()), "strategy": "cpal_lr"},
    "rlsdla": lambda: {"learner": LcRlsdla(sparsity=3, epochs=1), "strategy": "margin"},
}
CALLS = {
    "select": lambda x, z, y: cpal.select("cpal_lr", 5, embeddings=x, outputs=z, calibration=(z[:30], LABELS[:30])),
    "select by passes": lambda x, z, y: cpal.select("bald", 5, passes=[z, z.roll(1, 0), 2 * z]),
    "select from a list": lambda x, z, y: cpal.select("coreset", 5, embeddings=list(x), labelled_embeddings=X[:3]),
    "select with a head": lambda x, z, y: cpal.select("bait", 5, embeddings=x, outputs=z, head=head(x.device)),
    "p_values": lambda x, z, y: cpal.p_values(z[:, 0], z, smoothing=torch.Generator().manual_seed(0)),
    "sets": lambda x, z, y: cpal.prediction_sets(z[:99], y[:99], z[99:], score="raps", class_conditional=True),
    "sets, calibrated on the CPU": lambda x, z, y: cpal.prediction_sets(LOGITS[:99], Y[:99], z[99:]),
    "relevance": lambda x, z, y: cpal.relevance(x, z[:, 0].sigmoid()),
    "solve_box_qp": lambda x, z, y: cpal.solve_box_qp(z.T @ z, 100 * z[:3]),
}


def head(device):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return torch.nn.Linear(64, 10).to(device)


def taught(features, labels, **options):
    learner = cpal.ActiveLearner(features, 10, **options)
    held = learner.calibration_sample(19)
    learner.teach(held, labels[held])
    for _ in range(2):
        ids = learner.query(8)
        learner.teach(list(torch.tensor(ids).to(labels.device)), list(labels[ids]))
    return learner


@pytest.mark.parametrize("name", CALLS)
def test_a_function_answers_on_the_device_of_its_inputs(gpu, name):
    result = CALLS[name](FEATURES.to(gpu), LOGITS.to(gpu), LABELS.to(gpu))
    assert result.device == gpu
    torch.testing.assert_close(
        result.cpu(), CALLS[name](FEATURES, LOGITS, LABELS), check_dtype=False, atol=1e-5, rtol=0
    )


def test_set_metrics_take_each_side_from_anywhere(gpu):
    sets = LOGITS > 1
    expected = cpal.set_metrics(sets, LABELS)
    assert cpal.set_metrics(sets.to(gpu), LABELS) == cpal.set_metrics(sets, LABELS.to(gpu)) == expected


@pytest.mark.parametrize("name", LEARNERS)
def test_an_active_learner_takes_features_on_a_gpu(gpu, name, tmp_path):
    learner = taught(FEATURES.to(gpu), LABELS.to(gpu), **LEARNERS[name]())
    expected = taught(FEATURES, LABELS, device="cpu", **LEARNERS[name]())
    assert learner.labels == expected.labels
    np.testing.assert_allclose(learner.predict_proba(X[:50]), expected.predict_proba(X[:50]), atol=2e-3)
    assert (learner.prediction_sets(FEATURES.to(gpu)) == expected.prediction_sets(X)).mean() > 0.99
    learner.save(tmp_path / "learner.pt")
    loaded = cpal.ActiveLearner.load(tmp_path / "learner.pt", LEARNERS[name]().get("learner"), device="cpu")
    assert loaded.query(3).tolist() == expected.query(3).tolist()


@pytest.mark.parametrize("name, operation", [("graph", "cholesky_inverse"), ("logistic", "cross_entropy")])
@pytest.mark.parametrize("setting, used", [("auto", {"cuda:0"}), ("cuda:1", {"cuda:1"}), ("cpu", set())])
def test_one_setting_chooses_where_it_learns(name, operation, setting, used):
    with pretend.machine("cuda:0"):
        taught(FEATURES, LABELS, device=setting, learner=name)
    assert {str(device) for device, _ in pretend.state.operations} == used
    assert bool(pretend.state.count(operation)) == bool(used)


def test_a_backbone_stays_on_its_gpu_in_every_thread(gpu, backbone):
    images = torch.randint(256, (6, 3, 40, 40), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    if gpu.type == "cuda":
        torch.cuda.set_device(gpu)
    extractor = Backbone(backbone, 32)
    features = extractor.fit(images)[0]
    assert next(extractor.network.parameters()).device == gpu
    assert torch.cosine_similarity(features, Backbone(backbone, 32, "cpu").transform(images, {})).min() > 0.999
