"""Find the versions of a strategy that behave alike, as after an edit elsewhere in its file."""

from collections import defaultdict
from itertools import combinations

from cpal.experiment.report.jobs import Job

Trace = set[tuple[tuple[str, str, int, int], tuple[object, ...]]]
"""What a version did: each setup, arm, seed and budget that it ran, with its outcome there."""


def trace_of(job: Job, arm: str, setup: str, code: str) -> Trace:
    """Picks that are lost stand in as the code, so that they equal no other version's."""
    picks = defaultdict(list)
    if "picks.csv" in job.tables:
        table = job.tables["picks.csv"]
        for seed, budget, item in table.loc[table["arm"] == arm, ["seed", "acquired", "id"]].to_numpy():
            picks[seed, budget].append(item)
    rows = job.results[(job.results["arm"] == arm) & (job.results["acquired"] > 0)]
    # As a count of test items, since a spreadsheet may have rounded it.
    counts = (rows["accuracy"] * job.manifest["sizes"]["test"]).round()
    return {
        ((setup, arm, seed, budget), (count, *picks.get((seed, budget), [code])))
        for seed, budget, count in zip(rows["seed"], rows["acquired"], counts, strict=True)
    }


def twins(traces: dict[str, Trace]) -> list[list[str]]:
    """Group the versions that overlap, and agree wherever they do. Each group starts with the earliest listed."""
    groups = {code: [code] for code in traces}
    joint = dict(traces)
    while pairs := [(first, second) for first, second in combinations(joint, 2) if _agree(joint[first], joint[second])]:
        first, second = pairs[0]
        groups[first] += groups.pop(second)
        joint[first] = joint[first] | joint.pop(second)
    return list(groups.values())


def _agree(first: Trace, second: Trace) -> bool:
    overlap = {place for place, _ in first} & {place for place, _ in second}
    return bool(overlap) and overlap.isdisjoint(place for place, _ in first ^ second)
