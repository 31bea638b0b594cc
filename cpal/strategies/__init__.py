"""Ways to choose a batch: functions of tensors, with no knowledge of learners or files."""

from cpal.strategies.clustering import Cbd, McluEcbd
from cpal.strategies.cpal_lr import CpalLr
from cpal.strategies.greedy import McluAbd, McluKbd, Sparse
from cpal.strategies.pool import Pool, Strategy
from cpal.strategies.relaxations import BatchRank, Gbmal
from cpal.strategies.simple import Mclu, Random

STRATEGIES: dict[str, type[Strategy]] = {
    "cpal_lr": CpalLr,
    "random": Random,
    "mclu": Mclu,
    "cbd": Cbd,
    "mclu_ecbd": McluEcbd,
    "mclu_abd": McluAbd,
    "mclu_kbd": McluKbd,
    "gbmal": Gbmal,
    "batchrank": BatchRank,
    "sparse": Sparse,
}

__all__ = [
    "STRATEGIES",
    "BatchRank",
    "Cbd",
    "CpalLr",
    "Gbmal",
    "Mclu",
    "McluAbd",
    "McluEcbd",
    "McluKbd",
    "Pool",
    "Random",
    "Sparse",
    "Strategy",
]
