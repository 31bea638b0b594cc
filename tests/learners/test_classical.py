import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from cpal.data import digits
from cpal.learners import Fit
from cpal.learners.rlsdla import LcRlsdla, rls_update
from cpal.learners.scikit import Scikit

LEARNERS = {
    "svm": Scikit(LinearSVC(dual=False), parallel=True),
    "pipeline": Scikit(make_pipeline(StandardScaler(), LogisticRegression())),
    "forest": Scikit(make_pipeline(RandomForestClassifier(20))),
    "rlsdla": LcRlsdla(sparsity=8),
}


@pytest.fixture(scope="module")
def scans():
    return digits(8)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("seen", [list(range(10)), [3, 7], [4]], ids=len)
def test_every_class_has_an_output_and_the_seed_fixes_it(scans, name, seen):
    rows = torch.isin(scans.labels, torch.tensor(seen)).nonzero()[:, 0]
    train = rows[::4]
    test = rows[1::4]
    models = LEARNERS[name].fit(scans.inputs, 10, [Fit(train, scans.labels[train], 5)] * 2)
    outputs, again = (model.predict(scans.inputs[test]).outputs for model in models)
    assert outputs.shape == (len(test), 10) and outputs.isfinite().all() and torch.equal(outputs, again)
    assert (outputs.argmax(1) == scans.labels[test]).float().mean() > 0.85


def test_the_svm_minimises_the_summed_squared_hinge(scans):
    [model] = Scikit(LinearSVC(C=3, dual=False, tol=1e-10)).fit(
        scans.inputs, 10, [Fit(torch.arange(99), scans.labels[:99], 0)]
    )
    x = np.c_[scans.inputs[:99].flatten(1) / 255, np.ones(99)]
    signs = 2 * np.eye(10)[scans.labels[:99]] - 1
    weights = np.c_[model.estimator.coef_, model.estimator.intercept_]
    slack = np.maximum(0, 1 - signs * model.predict(scans.inputs[:99]).outputs.numpy())
    np.testing.assert_allclose(weights, 2 * 3 * (slack * signs).T @ x, atol=1e-4)


@pytest.mark.parametrize("block", [1, 7, 30])
def test_recursive_updates_give_the_least_squares_dictionary(block):
    rng = torch.Generator().manual_seed(0)
    start, signals, codes = (torch.randn(shape, generator=rng).double() for shape in [(5, 8), (30, 8), (30, 5)])
    atoms = start
    inverse_gram = torch.eye(5).double()
    for some_signals, some_codes in zip(signals.split(block), codes.split(block), strict=True):
        atoms, inverse_gram = rls_update(atoms, inverse_gram, some_signals, some_codes)
    torch.testing.assert_close(atoms, torch.linalg.solve(torch.eye(5) + codes.T @ codes, start + codes.T @ signals))
