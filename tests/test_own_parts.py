"""A user's strategy and learner get all that the built-in ones do."""

import random
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional
from torch.utils.data import Subset, TensorDataset

import cpal
from cpal.data import Data, DatasetItems
from cpal.errors import InputError
from cpal.learners import LEARNERS, Fit, Items, Learner, Model, Prediction, as_vectors, register_learner
from cpal.strategies import STRATEGIES, Strategy, register_strategy

HERE = "tests.test_own_parts"
LABELS = torch.arange(200) % 3
POINTS = 3 * torch.eye(4)[LABELS] + torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
JOB = ["data=gaussians", "data.per_class=100", "trials=1", "budgets=[6]", "baselines=[]"]


@dataclass
class Centroids(Model):
    means: torch.Tensor

    def predict(self, inputs):
        return Prediction(-torch.cdist(as_vectors(inputs[:]), self.means), kind="logits")

    def state(self):
        return {"means": self.means}


@dataclass(frozen=True)
class NearestMean(Learner):
    shrink: float = 1.0

    def fit(self, inputs, classes, fits):
        for fit in fits:
            weights = functional.normalize(functional.one_hot(fit.labels, classes).T.float(), p=1)
            yield Centroids(self.shrink * weights @ as_vectors(inputs[fit.ids]))

    @classmethod
    def restore(cls, state, context):
        return Centroids(state["means"])


class Lazy(NearestMean):
    reads_lazily = True

    def check(self, inputs):
        assert isinstance(inputs, Items)


class Bare:
    """It inherits nothing, and its model holds an array."""

    def fit(self, inputs, classes, fits):
        return [self for _ in fits]

    def predict(self, inputs):
        return Prediction(inputs[:, :1].repeat(1, 4))

    def state(self):
        return {"weights": np.ones(3)}


class Counting(torch.utils.data.Dataset):
    """Its own labels are wrong."""

    def __init__(self):
        self.read = []

    def __len__(self):
        return len(POINTS)

    def __getitem__(self, row):
        self.read.append(row)
        return POINTS[row], "never used"


def lazy_data():
    return Data("lazy", DatasetItems(Counting()), LABELS, [str(row) for row in range(200)], ["a", "b", "c"])


def eager_data():
    return Data("lazy", POINTS, LABELS, [str(row) for row in range(200)], ["a", "b", "c"])


@dataclass(frozen=True)
class Inquisitive(Strategy):
    """Asks for all that a pool has."""

    column: str = "labelled_classes"

    def select(self, pool, size, rng):
        outputs = pool.model.predict(pool.read_inputs(pool.ids)).outputs
        torch.testing.assert_close(outputs, pool.outputs)
        assert len(pool.labelled_ids) == len(pool.labelled_labels) == len(pool.labelled_features)
        return pool.ids[:size]

    def diagnostics(self, pool, picks):
        return {self.column: len(pool.labelled_labels.unique())}


@pytest.fixture
def registered():
    register_learner("nearest_mean")(NearestMean)
    register_strategy("inquisitive")(Inquisitive)
    yield
    LEARNERS.pop("nearest_mean", None)
    STRATEGIES.pop("inquisitive")


def own(learner):
    return ["learner=logistic", "~learner.c", f"learner._target_={HERE}.{learner}"]


def taught(features=POINTS, **settings):
    active = cpal.ActiveLearner(features, 3, **settings)
    active.teach(range(12), LABELS[:12])
    return active


def test_registered_parts_are_named_saved_and_loaded(registered, tmp_path):
    active = taught(learner=NearestMean(shrink=np.float64(0.5)), strategy="inquisitive")
    active.save(tmp_path / "active.pt")
    active.predictor().save(tmp_path / "model.pt")
    loaded = cpal.ActiveLearner.load(tmp_path / "active.pt")
    assert loaded.learner == NearestMean(0.5) and loaded.strategy == Inquisitive()
    assert cpal.load_model(tmp_path / "model.pt").predict(POINTS) == active.predict().tolist()

    del LEARNERS["nearest_mean"]  # as in a process that has not imported it
    for load, file in [(cpal.ActiveLearner.load, "active.pt"), (cpal.load_model, "model.pt")]:
        with pytest.raises(InputError, match=r"learner nearest_mean\. Import its module"):
            load(tmp_path / file)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(InputError, match="built-in learner"):
        register_learner("graph")
    with pytest.raises(InputError, match="Give the strategy a name"):
        register_strategy(Inquisitive)


def test_a_job_saves_the_model_of_a_users_learner(run, plan, tmp_path):
    results = run(*JOB, *own("NearestMean"))
    with pytest.raises(InputError, match="Pass it as learner="):
        cpal.load_model(tmp_path / "run" / "model.pt")
    model = cpal.load_model(tmp_path / "run" / "model.pt", learner=NearestMean)
    data = plan(*JOB, "learner=svm").data
    accuracy = (model.outputs(data.inputs).argmax(1) == data.labels).float().mean()
    assert accuracy == pytest.approx(results["accuracy"].iloc[-1], abs=0.05) and model.calibration


def test_a_state_that_could_not_be_loaded_is_not_saved(run, tmp_path, caplog):
    caplog.set_level("INFO")
    assert len(run(*JOB, *own("Bare"))) == 2
    assert "Make arrays into tensors" in caplog.text and not (tmp_path / "run" / "model.pt").exists()


def test_a_strategy_gets_the_model_also_from_the_cache_and_reports_its_own_figures(run, tmp_path):
    run(*JOB, *own("NearestMean"), into="first")
    run(*JOB, *own("NearestMean"), "strategy=random", f"strategy._target_={HERE}.Inquisitive")
    assert pd.read_csv(tmp_path / "run" / "results.csv")["labelled_classes"].tolist()[1] == 4
    with pytest.raises(InputError, match="diagnostic Accuracy"):
        run(*JOB, "learner=svm", f"baselines=[{{_target_:{HERE}.Inquisitive,column:Accuracy}}]", into="other")


def test_a_pool_has_the_taught_labels_and_no_way_to_the_calibration_sample():
    class Spy:
        def select(self, pool, size, rng):
            self.pool = pool
            return pool.ids[:size]

    active = cpal.ActiveLearner(POINTS, 3, learner=NearestMean(), strategy=Spy())
    held_out = active.calibration_sample(20)
    active.teach(held_out, LABELS[held_out])
    ids = active.query(9)
    active.teach(ids, LABELS[ids])
    active.query(1)
    pool = active.strategy.pool
    assert pool.labelled_ids.tolist() == sorted(ids) and torch.equal(pool.labelled_labels, LABELS[pool.labelled_ids])
    assert pool.calibration is None and torch.equal(pool.read_inputs(pool.labelled_ids), POINTS[pool.labelled_ids])
    with pytest.raises(InputError, match=r"entries of pool\.ids"):
        pool.read_inputs(torch.tensor(held_out))

    spy = Spy()
    cpal.select(spy, 1, embeddings=POINTS, outputs=POINTS, labelled_embeddings=POINTS[:2], labelled_labels=[2, 0])
    assert spy.pool.labelled_labels.tolist() == [2, 0]
    spy.needs_embeddings = False
    cpal.select(spy, 1, outputs=POINTS, labelled_labels=[1, 1, 0])
    assert spy.pool.labelled_labels.tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="runs the model"):
        cpal.select(Inquisitive(), 1, embeddings=POINTS, outputs=POINTS)


def test_a_dataset_is_read_once_or_only_where_it_is_needed(tmp_path):
    once, lazily = Counting(), Counting()
    eager = taught(once, learner=NearestMean(), strategy="margin")
    lazy = taught(lazily, learner=Lazy(), strategy="margin")
    lazy.model()
    assert set(lazily.read) == {*range(12), 66, 132, 199}  # a few show their shape, and whether they are random
    expected = taught(learner=NearestMean(), strategy="margin").query(5)
    assert np.array_equal(eager.query(5), expected) and np.array_equal(lazy.query(5), expected)
    assert len(once.read) == 40 + len(POINTS)
    assert lazy.predictor().predict(Counting()) == eager.predict(POINTS).tolist()

    lazy.save(tmp_path / "lazy.pt")
    with pytest.raises(InputError, match="Pass it as features="):
        cpal.ActiveLearner.load(tmp_path / "lazy.pt", Lazy())
    assert np.array_equal(cpal.ActiveLearner.load(tmp_path / "lazy.pt", Lazy(), features=Counting()).query(5), expected)


@pytest.mark.parametrize("learner", ["Lazy", "NearestMean"])
def test_a_job_gives_the_same_results_on_lazy_items(run, learner):
    def results(data):
        overrides = ["data=digits", "~data.size", f"data._target_={HERE}.{data}", *JOB[2:], *own(learner)]
        return run(*overrides, into=data).drop(columns="select_seconds")

    pd.testing.assert_frame_equal(results("lazy_data"), results("eager_data"))


@pytest.mark.parametrize(
    "item, message",
    [
        (lambda row: {"x": "text"}, "holds a str"),
        (lambda row: POINTS[row, : 4 - (row == 1)], r"Item 1 .* the shape \(3,\)"),
        (lambda row: POINTS[row] / (1 - row), "Item 1 .* NaN or infinity"),
        (lambda row: POINTS[row].byte() if row == 1 else POINTS[row], "Item 1 .* the type"),
    ],
)
def test_a_bad_item_is_named(item, message):
    dataset = type("Bad", (Counting,), {"__getitem__": lambda self, row: item(row)})
    with pytest.raises(InputError, match=message):
        cpal.ActiveLearner(dataset(), 3)


class Wrapper:
    """Gives the graph learner only the labelled items, and so a graph without the pool."""

    def fit(self, inputs, classes, fits):
        return cpal.learners.GraphLearner().fit(inputs, classes, [Fit(each.ids, each.labels, 0) for each in fits])


class Unseeded(NearestMean):
    def fit(self, inputs, classes, fits):
        return [Centroids(torch.randn(classes, inputs.shape[1])) for _ in fits]


@dataclass(frozen=True)
class OnDevice(NearestMean):
    device: str = "auto"


def test_a_learner_may_wrap_a_built_in_one_but_is_saved_only_with_restore(tmp_path):
    active = taught(learner=Wrapper())
    assert len(set(active.query(5))) == 5
    with pytest.raises(InputError, match="Wrapper needs a method restore"):
        active.predictor().save(tmp_path / "model.pt")


def test_a_stored_model_that_cannot_be_trained_again_is_refused(run):
    run(*JOB, *own("Unseeded"), into="first")
    with pytest.raises(InputError, match=r"from fit\.seed"):
        run(*JOB, *own("Unseeded"), "strategy=random", f"strategy._target_={HERE}.Inquisitive")


def test_a_device_field_gets_a_name_that_torch_knows(device, plan):
    for learner in (taught(learner=OnDevice()).learner, plan(*JOB, *own("OnDevice")).learner):
        assert torch.device(learner.device).type == device.type


def test_a_constructor_that_changes_its_argument_is_not_called_with_the_result(tmp_path):
    @register_learner("doubling")
    class Doubling(Bare):
        def __init__(self, width=1):
            self.width = 2 * width

    try:
        taught(learner="doubling").save(tmp_path / "active.pt")
        with pytest.raises(InputError, match="Pass it as learner="):
            cpal.ActiveLearner.load(tmp_path / "active.pt")
        with pytest.raises(InputError, match="is Doubling already"):
            register_learner("doubling")(Bare)
    finally:
        del LEARNERS["doubling"]


def test_a_lazy_learner_is_not_loaded_onto_other_items(tmp_path):
    class Jittered(Counting):
        def __getitem__(self, row):
            return POINTS[row] + torch.rand(4) + random.random() + np.random.rand()

    taught(Jittered(), learner=Lazy()).save(tmp_path / "lazy.pt")
    assert cpal.ActiveLearner.load(tmp_path / "lazy.pt", Lazy(), features=Jittered()).labels
    with pytest.raises(InputError, match="another order"):
        cpal.ActiveLearner.load(tmp_path / "lazy.pt", Lazy(), features=Subset(Jittered(), range(199, -1, -1)))


def test_the_probe_sees_past_a_large_column_and_takes_another_learner(tmp_path):
    path = tmp_path / "lazy.pt"
    years = TensorDataset(torch.cat([POINTS / 10, 2020 + LABELS[:, None] * 0], dim=1))
    taught(years, learner=Lazy()).save(path)
    with pytest.raises(InputError, match="another order"):
        cpal.ActiveLearner.load(path, Lazy(), features=Subset(years, [*range(1, 200), 0]))
    with pytest.raises(InputError, match="items of the shape"):
        cpal.ActiveLearner.load(path, Lazy(), features=Counting())

    pictures = TensorDataset(torch.rand(20, 1, 48, 48, generator=torch.Generator().manual_seed(0)))
    taught(pictures, learner=Lazy()).save(path)
    assert len(cpal.ActiveLearner.load(path, "logistic", features=pictures).labels) == 12


def test_random_transforms_leave_picks_to_the_seed_and_an_unknown_generator_is_named(tmp_path):
    def noisy(draw):
        return type("Noisy", (Counting,), {"__getitem__": lambda self, row: POINTS[row] + 3 * draw()})()

    first, second = (cpal.ActiveLearner(noisy(lambda: torch.rand(4)), 3, learner=Lazy()).query(5) for _ in range(2))
    assert np.array_equal(first, second)

    unknown = noisy(np.random.default_rng(0).random)
    taught(unknown, learner=Lazy()).save(tmp_path / "lazy.pt")
    with pytest.warns(UserWarning, match="cannot be checked") as caught:
        cpal.ActiveLearner.load(tmp_path / "lazy.pt", Lazy(), features=unknown)
    assert caught[0].filename == __file__


def test_a_model_may_name_no_class():
    silent = part(fit=lambda *_: [part(predict=lambda x: Prediction(torch.zeros(len(x), 3), kind="probabilities"))])
    assert len(taught(learner=silent, strategy="margin").query(2)) == 2


def test_a_cold_start_reads_lazy_images_only_if_needed_and_holds_them_small():
    class Pictures(Counting):
        def __getitem__(self, row):
            self.read.append(row)
            return torch.full((3, 64, 48), row, dtype=torch.uint8)

    class Widest:
        needs_model = False

        def select(self, pool, size, rng):
            assert pool.features.shape == (200, 3 * 32 * 32) and pool.labelled_features.shape == (0, 3 * 32 * 32)
            return pool.ids[pool.features.mean(1).topk(size).indices]

    pictures = Pictures()
    cpal.ActiveLearner(pictures, 3, learner=Lazy(), strategy="random").query(5)
    assert len(set(pictures.read)) == 4
    assert cpal.ActiveLearner(pictures, 3, learner=Lazy(), strategy=Widest()).query(2).tolist() == [199, 198]


def test_any_map_style_dataset_will_do():
    plain = type("Plain", (), {"__len__": lambda self: 200, "__getitem__": lambda self, row: POINTS[row]})()
    for dataset in (plain, list(zip(POINTS, LABELS, strict=True))):
        assert torch.equal(cpal.ActiveLearner(dataset, 3).features, POINTS)
    with pytest.raises(InputError, match=r"Pass its \.dataset"):
        cpal.ActiveLearner(torch.utils.data.DataLoader(plain), 3)


def part(**methods):
    return type("Mine", (), {name: staticmethod(method) for name, method in methods.items()})()


def first(pool, size, rng):
    return pool.ids[:size]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"learner": part(fit=lambda *_: Centroids(POINTS[:3]))}, "must yield a model for each fit"),
        ({"learner": part(fit=lambda *_: [torch.nn.Linear(4, 3)])}, "with a method predict"),
        (
            {"learner": part(fit=lambda *_: [part(predict=lambda x: Prediction(x[:, :3], kind="probabilities"))])},
            "do not sum to 1",
        ),
        ({"strategy": part(select=lambda *_: None)}, "must return 2 distinct"),
        ({"strategy": part(select=first, diagnostics=lambda *_: {"x": POINTS})}, "dict of single numbers"),
        ({"strategy": Inquisitive}, "not a class"),
    ],
)
def test_a_mistake_in_a_part_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        taught(**settings).query(2)


def test_a_setting_may_have_the_name_of_an_optional_method():
    strategy = part(select=first)
    strategy.diagnostics = True
    assert taught(strategy=strategy).query(2).tolist() == [12, 13]
