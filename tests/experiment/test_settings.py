import sys

import pytest
from hydra.errors import MissingConfigException

from cpal.errors import InputError
from cpal.experiment.command_line import one_line_error


@pytest.mark.parametrize(
    "overrides, message",
    [
        ("+trails=3", "trails is not a setting. Did you mean trials"),
        ("+conformal.epsilom=0.2", "conformal.epsilom .* epsilon"),
        ("+strategy.lambda=1", "strategy.lam"),
        ("++learner.recipe.step=1", "learner.recipe.step .* steps"),
        ("learner=svm +learner.estimator.c=1", "learner.estimator.c is not"),
        ("+data.root=x", "data.root is not a setting"),
        ("strategy.eta=0", "eta must be"),
        ("strategy.eta=wide", "strategy.eta"),
        ("strategy.eta_scale=-1", "eta_scale must be"),
        ("strategy.lam=-1", "lam must be"),
        ("strategy.lam=nan", "strategy.lam"),
        ("strategy.solver=cplex", "qpth"),
        ("baselines=[randm]", "Did you mean random"),
        ("budgets=[5000]", "beyond the pool of 1032"),
        ("budgets=[]", "budgets"),
        ("budgets=[5,5]", "repeats"),
        ("trials=0", "trials"),
        ("conformal.epsilon=10", "conformal.epsilon"),
        ("split.initial_per_class=175", "class '8' has 174"),
        ("split.pool=1700", "too small"),
        ("split.imbalance=0.01", "at least 1, got 0.01. Give the largest"),
        ("split.imbalance=true", "split.imbalance"),
        ("split.label_noise=20", "below 1, got 20. Give the share"),
        ("data.size=6", "too small for this network"),
        ("data=gaussians", "needs images"),
        ("data=gaussians data.per_class=9000 split.pool=30000 strategy=badge budgets=[6000]", "at most 5000"),
        ("data=folder", "data.root is not set"),
        ("data=folder data.root=/no/such/place", "does not exist"),
        ("strategy=mclu grid.lam=[1]", "needs strategy=cpal_lr"),
        ("strategy._target_=no.such", "cannot be imported"),
        ("learner=svm learner.estimator.C=-1", "'C' parameter"),
    ],
)
def test_bad_settings_are_named_in_one_line(plan, overrides, message):
    with pytest.raises(InputError, match=message) as refusal:
        plan(*overrides.split())
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("launcher, extra", [("joblib", "joblib"), ("submitit_slurm", "submitit"), ("ray", "ray")])
def test_a_missing_launcher_names_its_extra(launcher, extra):
    error = MissingConfigException("Any words.", missing_cfg_file=f"hydra/launcher/{launcher}", options=["basic"])
    can_be_installed = extra != "ray" or sys.version_info < (3, 15)
    advice = f"pip install hydra-{extra}-launcher" if can_be_installed else "Ray has no build for Python 3.15"
    assert advice in str(one_line_error(error))


@pytest.mark.parametrize("learner", ["cnn", "svm", "rlsdla"])
@pytest.mark.parametrize("data, per_class, pool", [("yaleb", 8, 912), ("ar", 5, 1200), ("caltech", 10, 900)])
def test_each_of_the_papers_experiments_has_its_sizes(plan, data, learner, per_class, pool):
    job = plan(
        f"+experiment={data}_{learner}",
        "data=digits",
        "data.size=32",
        "features=randomfaces" if learner != "cnn" else "features=none",
    )
    assert (job.sizes.initial, job.sizes.calibration, job.sizes.pool) == (10 * per_class, 199, pool)
    assert job.budgets == ([200, 300, 400] if data == "caltech" else [300, 400, 500]) and job.settings.trials == 5


def test_a_papers_network_takes_the_plain_recipe(plan):
    strong, plain = (
        plan("learner=cnn_yaleb", "data.size=32", *more).learner for more in ([], ["learner/recipe=plain"])
    )
    assert strong.recipe.flip and plain.recipe == type(plain.recipe)() and plain.network == strong.network
