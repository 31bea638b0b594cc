"""A strategy's batches are reused exactly when nothing that they depend on has changed."""

import logging
import sys
from dataclasses import dataclass, fields, replace

import pandas as pd
import pytest
import torch

from cpal.conformal.scores import Score
from cpal.experiment import stored_picks
from cpal.experiment.stored_picks import StoredPicks
from cpal.loop import choose
from cpal.progress import log_once
from cpal.store import Store
from cpal.strategies.covering import MaxHerding
from cpal.strategies.cpal_lr import CpalLr
from cpal.strategies.head import Head
from cpal.strategies.pool import Pool
from cpal.strategies.registry import STRATEGIES
from cpal.strategies.simple import Entropy, Margin

MINE = """
class Mine:
    def select(self, pool, size, rng):
        return pool.ids[{}]
"""


def drawn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def pool(**changes):
    plain = Pool(torch.arange(30), drawn(30, 3), drawn(30, 4), drawn(6, 4, seed=1))
    return replace(plain, labelled_ids=torch.arange(30, 36), labelled_labels=torch.arange(6) % 3, **changes)


def contents(batches):
    return [[(batch.ids.tolist(), batch.diagnostics) for batch in own] for own in batches]


@pytest.fixture
def picks(tmp_path):
    return StoredPicks(Store(tmp_path))


def test_every_built_in_strategy_gives_the_same_batches_from_the_cache(picks):
    strategies = [STRATEGIES[name]() for name in STRATEGIES.built_in] + [CpalLr(lam=1)]
    expected = contents(choose(pool(), strategies, [2, 3], seed=0))
    assert [contents(picks.choose(pool(), strategies, [2, 3], 0, "model")) for _ in range(2)] == [expected] * 2
    assert picks.origins == {"chosen": 48, "reused from the cache": 48}


def test_any_change_is_chosen_anew(picks, monkeypatch):
    changes = {
        "ids": torch.arange(30).flip(0),
        "outputs": drawn(30, 3, seed=1),
        "model_embeddings": drawn(30, 4, seed=1),
        "labelled_model_embeddings": drawn(6, 4),
        "calibration": (drawn(6, 3), torch.arange(6) % 3),
        "labelled_ids": torch.arange(40, 46),
        "labelled_labels": torch.arange(6) % 2,
        "score": Score(gamma=1.0),
        "kind": "probabilities",
        "cold_start": True,
        "model_head": Head(drawn(3, 4), drawn(3)),
        "passes": drawn(2, 30, 3),
        "normalise": False,
        "sampled_fraction": 0.5,
        "has_dropout": True,
    }
    unlisted = {each.name for each in fields(Pool) if not each.name.startswith("get_")} - changes.keys()
    assert unlisted == {"model_kernel"}  # a job's pool has none
    same = {"pool": pool(), "strategies": [Margin()], "sizes": [2], "seed": 0, "model_key": "model"}
    others = [{"pool": replace(pool(), **{name: value})} for name, value in changes.items()]
    others += [{}, {"sizes": [3]}, {"seed": 1}, {"model_key": "other"}]
    others += [{"strategies": each} for each in ([Entropy()], [CpalLr()], [CpalLr(k=3)], [CpalLr(), CpalLr(k=3)])]
    for other in others:
        picks.choose(**same | other)
    for owner, name in [(stored_picks, "code_digest"), (stored_picks, "hardware_name"), (torch, "get_num_threads")]:
        monkeypatch.setattr(owner, name, lambda *_: 99)
        picks.choose(**same)
    assert list(picks.origins) == ["chosen"]
    picks.choose(**same)
    assert picks.origins["reused from the cache"] == 1


def test_a_users_strategy_always_runs_and_cannot_spoil_the_cache(picks):
    @dataclass(frozen=True)
    class Spoiling(Margin):
        def select(self, pool, size, rng):
            pool.probability_margin.neg_()
            return pool.ids[:size]

    expected = contents(choose(pool(), [Margin()], [2], seed=0))
    for _ in range(2):
        assert contents(picks.choose(pool(), [Spoiling(), Margin()], [2], 0, "model"))[1:] == expected
    assert picks.origins == {"chosen": 3, "reused from the cache": 1}


@pytest.mark.parametrize("strategy", [CpalLr(exact_up_to=0, working_set=20), MaxHerding(working_set=20)])
def test_a_stored_batch_still_says_that_it_is_approximate(strategy, picks, caplog):
    log_once.cache_clear()
    for seed in (0, 1):  # the second's warning is not logged again, but must be stored
        picks.choose(pool(), [strategy, Margin()], [2], seed, "model")
    [warning] = caplog.messages
    assert "approximate here" in warning

    log_once.cache_clear()
    caplog.clear()
    picks.choose(pool(), [Margin()], [2], 1, "model")
    assert not caplog.messages
    picks.choose(pool(), [strategy], [2], 1, "model")
    assert caplog.messages == [warning] and picks.origins == {"chosen": 4, "reused from the cache": 2}


def test_a_stored_model_still_says_that_it_is_approximate(run, caplog):
    caplog.set_level(logging.INFO)
    settings = ["data=gaussians", "learner=graph", "learner.working_set=30", "strategy=margin", "baselines=[]"]
    settings += ["trials=1", "split.pool=60", "split.test=40", "conformal.size=20", "budgets=[4]"]
    for folder in ("first", "second"):
        log_once.cache_clear()
        caplog.clear()
        run(*settings, into=folder)
        assert caplog.messages.count("The graph learner is approximate here: its graph has 30 nodes.") == 1
    assert "Models: 0 trained" in caplog.text


def test_a_damaged_record_is_chosen_anew(picks, tmp_path):
    first = contents(picks.choose(pool(), [Margin()], [2], 0, "model"))
    [path] = tmp_path.glob("*.pt")
    path.write_bytes(path.read_bytes()[:-30])
    assert contents(picks.choose(pool(), [Margin()], [2], 0, "model")) == first and picks.origins == {"chosen": 2}


def test_after_an_edit_only_the_users_strategy_chooses_again(run, small, tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(tmp_path)
    caplog.set_level(logging.INFO)
    mine = ["strategy=margin", "strategy._target_=edited.Mine", "baselines=[cpal_lr,badge]"]
    settings = [*small, *mine, "trials=1", "protocol=rounds", "budgets=[4,8]"]
    for rows in (":size", "-size:"):
        (tmp_path / "edited.py").write_text(MINE.format(rows))
        sys.modules.pop("edited", None)
        reused = run(*settings)
    assert caplog.messages[-1] == "Batches: 2 chosen, 4 reused from the cache."

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    fresh = run(*settings, into="fresh")
    assert caplog.messages[-1] == "Batches: 6 chosen."
    pd.testing.assert_frame_equal(*(each.drop(columns="select_seconds") for each in (reused, fresh)), check_exact=True)
    new, anew, old = ((tmp_path / name / "picks.csv").read_text() for name in ("run", "fresh", "run/superseded/1"))
    assert new == anew != old
