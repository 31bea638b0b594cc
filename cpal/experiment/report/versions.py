"""Keep apart the results that share a name, but may not be pooled."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime

import pandas as pd

from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.manifest import start_of
from cpal.experiment.report.jobs import Job, first_start
from cpal.experiment.report.names import CODE_MARK, HASH_LENGTH, unmarked, with_settings
from cpal.experiment.report.twins import Trace, trace_of, twins
from cpal.experiment.report.words import listed, moment, numeric_order
from cpal.experiment.run_files import RESULT_KEYS
from cpal.store import digest
from cpal.strategies.registry import STRATEGIES

LONG_AGO = datetime.min.replace(tzinfo=UTC)
VERSION_MARK = rf"(?:^| )({CODE_MARK})(?: job=.*)?$"


def by_setup(jobs: list[Job]) -> dict[str, list[Job]]:
    """Group the jobs whose results may be paired: the same data, split, learner, kind of device and code of cpal's."""
    setups = defaultdict(list)
    for job in jobs:
        manifest = job.manifest
        setups[digest(manifest["study"], manifest["device"], manifest["code"] or _old_code(job, jobs))].append(job)
    return setups


def _old_code(job: Job, jobs: list[Job]) -> str | None:
    """Format 1 has one hash, `origin`, of cpal's code and the strategies' together.

    If it differs between two jobs of the same built-in strategies, then cpal changed, and only equal origins are safe.
    """
    origins = defaultdict(set)
    for other in jobs:
        if other.manifest["code"] is None and other.manifest["study"] == job.manifest["study"]:
            origins[_targets(other)].add(other.manifest["origin"])
    built_in = [found for targets, found in origins.items() if all(name.startswith("cpal.") for name in targets)]
    return job.manifest["origin"] if any(len(found) > 1 for found in built_in) else None


def _targets(job: Job) -> frozenset[str]:
    settings = job.manifest["settings"]
    nodes = [settings.get("strategy"), *settings.get("baselines", [])]
    return frozenset(str(node.get("_target_")) for node in nodes if isinstance(node, dict))


def with_code_named(jobs: list[Job]) -> list[Job]:
    """Where a user's strategy ran in several versions, its arms gain the setting `code=v1-HASH`, `code=v2-HASH`, ..."""
    codes = {job: _strategy_codes(job) for job in jobs}
    setups = {job: setup for setup, own in by_setup(jobs).items() for job in own}
    versions: dict[tuple[str, str], dict[str | None, list[Job]]] = defaultdict(lambda: defaultdict(list))
    traces: dict[tuple[str, str], dict[str, Trace]] = defaultdict(lambda: defaultdict(set))
    for job in sorted(jobs, key=lambda job: start_of(job.manifest) or LONG_AGO):
        for arm, code in codes[job].items():
            versions[_namesakes(job, arm)][code].append(job)
            if code:
                traces[_namesakes(job, arm)][code] |= trace_of(job, arm, setups[job], code)
    marks = {namesakes: _marks(found, twins(traces[namesakes])) for namesakes, found in versions.items()}
    named = []
    for job in jobs:
        own = {arm: marks[_namesakes(job, arm)].get(code) for arm, code in codes[job].items()}
        named.append(_with_settings(job, {arm: mark for arm, mark in own.items() if mark}))
    return named


def _marks(versions: dict[str | None, list[Job]], groups: list[list[str]]) -> dict[str | None, str]:
    """By code, what tells one strategy's versions apart. They are numbered if it is known when each first ran.

    The codes of a group count as one version, under the hash of its first.
    """
    if len(groups) + (None in versions) == 1:  # None is a built-in namesake
        return {}
    starts = {first_start(versions[group[0]]) for group in groups}
    is_ordered = len(starts - {None}) == len(groups)
    marks: dict[str | None, str] = {}
    for number, group in enumerate(groups, 1):
        prefix = f"v{number}-" if is_ordered else ""
        marks |= dict.fromkeys(group, f"code={prefix}{group[0][:HASH_LENGTH]}")
    return marks


def notes_on_versions(jobs: list[Job]) -> list[str]:
    """Say which jobs ran each version of a strategy, and when, since its hash alone tells nobody."""
    ran: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        for mark in job.results["setting"].str.extract(VERSION_MARK)[0].dropna().unique():
            ran[mark].append(job)
    notes = []
    for mark in sorted(ran, key=numeric_order):
        start = first_start(ran[mark])
        when = f", from {moment(start)}" if start else ""
        notes.append(f"The version with {mark} ran in {_folders(ran[mark])}{when}.")
    if any(mark.startswith("code=v") for mark in ran):
        notes.append("The numbers are this report's own: a higher v started later.")
    elif ran:
        notes.append("The jobs do not record which version is newer.")
    return [*notes, *_notes_on_twins(jobs)]


def _notes_on_twins(jobs: list[Job]) -> list[str]:
    ran: dict[str, dict[Job, str | None]] = defaultdict(dict)
    for job in jobs:
        for arm, code in _strategy_codes(job).items():
            ran[arm][job] = code
    return [
        f"The code of {arm} differs between {_folders(list(codes))}. It counts as one version, "
        "since its picks and results are identical wherever they overlap."
        for arm, codes in ran.items()
        if len(set(codes.values())) > 1
    ]


def _folders(jobs: list[Job]) -> str:
    return listed([f'"{job.name}"' for job in jobs])


def _strategy_codes(job: Job) -> dict[str, str | None]:
    """For each arm, a hash that changes with a user's code. None for a built-in strategy."""
    recorded = job.manifest["strategies"]
    if recorded is not None:
        names = {arm: arm if arm in recorded else unmarked(arm) for arm in job.arms}
        return {arm: recorded[name]["code"] for arm, name in names.items() if name in recorded}
    is_built_in = job.results["strategy"].isin([*STRATEGIES.built_in, RANDOM_ALL])
    return dict.fromkeys(job.results.loc[~is_built_in, "arm"], job.manifest["origin"])


def _namesakes(job: Job, arm: str) -> tuple[str, str]:
    """Equal for the arms whose hashes can be compared. Format 1's also covers the data and the learner."""
    recorded = job.manifest["strategies"]
    return (arm, job.manifest["study"]) if recorded is None else (recorded[arm]["name"], "")


def with_conflicts_named(jobs: list[Job]) -> tuple[list[Job], list[str]]:
    """Where the jobs of a setup disagree about a result, their arms gain the setting `job=FOLDER`.

    An arm keeps its plain name if more results back it than any that it disagrees with. Also returns a sentence on
    each arm in dispute.
    """
    tables = [job.results[[*RESULT_KEYS, "accuracy"]].assign(job=i) for i, job in enumerate(jobs)]
    rows = pd.concat(tables, ignore_index=True)
    # As a count of test items, since a spreadsheet may have rounded it.
    rows["accuracy"] = (rows["accuracy"] * jobs[0].manifest["sizes"]["test"]).round()
    rows["agreeing"] = rows.groupby([*RESULT_KEYS, "accuracy"])["job"].transform("size")
    rows["backing"] = rows.groupby(["arm", "job"])["agreeing"].transform("sum")
    disputed = rows[rows.groupby(RESULT_KEYS)["accuracy"].transform("nunique") > 1]
    pairs = disputed.merge(disputed, on=RESULT_KEYS, suffixes=("", "_other"))
    yielding = pairs.query("accuracy != accuracy_other and backing <= backing_other").drop_duplicates(["arm", "job"])

    settings: dict[Job, dict[str, str]] = defaultdict(dict)
    names: dict[frozenset, str] = {}  # jobs with the very same results share the name of the first
    for arm, i in yielding.sort_values("job")[["arm", "job"]].itertuples(index=False):
        own = rows.loc[(rows["arm"] == arm) & (rows["job"] == i), [*RESULT_KEYS, "accuracy"]]
        name = names.setdefault(frozenset(own.itertuples(index=False)), jobs[i].name)
        settings[jobs[i]][arm] = f"job={name}"
    problems = [
        f"{arm} has different results for the same seed and budget in {listed([jobs[i].name for i in numbers])}, "
        "although their recorded settings and code agree. They are shown apart, marked with job=."
        for arm, numbers in disputed.groupby("arm")["job"].unique().items()
    ]
    return [_with_settings(job, settings[job]) for job in jobs], problems


def _with_settings(job: Job, settings: dict[str, str]) -> Job:
    """The job with a further setting in the names of some arms, in all its tables."""
    if not settings:
        return job
    known = dict(zip(job.results["arm"], job.results["setting"], strict=True))
    longer = {arm: f"{known[arm]} {setting}".strip() for arm, setting in settings.items()}
    return replace(job, tables={name: with_settings(table, longer) for name, table in job.tables.items()})
