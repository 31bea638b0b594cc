"""The tables that span several sections."""

from collections import defaultdict
from itertools import combinations
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd

from cpal.experiment.report.comparisons import overview
from cpal.experiment.report.study import Study, main_studies
from cpal.experiment.report.table import Table
from cpal.experiment.report.titles import data_name
from cpal.experiment.report.words import listed


class Field(NamedTuple):
    """Some arms, and the sections that ran them all."""

    arms: list[str]
    studies: list[Study]

    @property
    def data_sets(self) -> int:
        return len({_data_set(study) for study in self.studies})


def across(studies: list[Study]) -> list[Table]:
    """Those of the mean ranks and the paper's Table 5 that the studies have the results for."""
    return [table for table in (mean_ranks(studies), overview(studies)) if table]


def mean_ranks(studies: list[Study]) -> Table | None:
    """Each arm's rank, averaged within each data set and then over them. None unless two data sets share two arms."""
    with_tests = [study for study in studies if study.seeds > 1]
    field = _widest_field(with_tests) or _widest_field(studies)
    if not field:
        return None
    means = pd.DataFrame([_means(study) for study in field.studies])[field.arms]
    ranks = means.round(10).rank(axis=1, ascending=False)
    by_data_set = ranks.groupby(pd.Series([_data_set(study) for study in field.studies])).mean()

    values = by_data_set.agg(["mean", "min", "max"]).T.set_axis(["mean_rank", "best", "worst"], axis=1)
    values = values.sort_values("mean_rank", kind="stable").rename_axis("strategy").reset_index()
    shown = values[["strategy"]].assign(
        **{name.replace("_", " "): values[name].map("{:.1f}".format) for name in values.columns[1:]}
    )
    values = values.assign(data_sets=field.data_sets, sections=len(field.studies))
    return Table("mean_ranks", _caption(field, studies), shown, values, "Mean ranks across data sets")


def _means(study: Study) -> dict[str, float]:
    """By the names that are the same in every section."""
    return {study.short_name(arm): mean for arm, mean in study.standings.means.items()}


def _widest_field(studies: list[Study]) -> Field | None:
    """The arms and sections that give the most ranks. All sections must have run the same code of cpal's."""
    fields = []
    for code in dict.fromkeys(study.manifest["code"] for study in studies):
        arms_of = {study: frozenset(_means(study)) for study in studies if study.manifest["code"] == code}
        distinct = set(arms_of.values())
        shared = {first & second for first, second in combinations(distinct, 2)}
        for arms in sorted({frozenset.intersection(*distinct), *distinct, *shared}, key=sorted):
            fields.append(Field(sorted(arms), main_studies([study for study, own in arms_of.items() if arms <= own])))
    usable = [field for field in fields if len(field.arms) > 1 and field.data_sets > 1]
    return max(usable, key=lambda field: (len(field.arms) * field.data_sets, field.data_sets), default=None)


def _data_set(study: Study) -> str:
    """Its name; or its path, if it is only named after its file or folder, as other data may be too."""
    name = study.manifest["data"]
    root = PurePath(str(study.manifest["settings"]["data"].get("root")))
    return str(root) if name in (root.name, root.stem) else name


def _caption(field: Field, studies: list[Study]) -> str:
    names = list({_data_set(study): data_name(study.manifest) for study in field.studies}.values())
    sections = [str(studies.index(study) + 1) for study in field.studies]
    caption = (
        f"Ranks by mean accuracy over the budgets (1 is best) on {field.data_sets} data sets: {listed(names, most=8)}. "
        f"It counts sections {listed(sections, most=len(sections))}, and the {len(field.arms)} strategies that they "
        "all ran. Each data set weighs once, however many sections it has. Ranks describe, and test nothing."
    )
    left_out = defaultdict(list)
    for number, study in enumerate(studies, 1):
        if study not in field.studies:
            left_out[_why_left_out(study, field, studies)].append(str(number))
    for reason, numbers in left_out.items():
        subject = "Section {} is" if len(numbers) == 1 else "Sections {} are"
        caption += f" {subject.format(listed(numbers, most=len(numbers)))} left out for {reason}."
    return caption


def _why_left_out(study: Study, field: Field, studies: list[Study]) -> str:
    if study.manifest["code"] != field.studies[0].manifest["code"]:
        return "running other code of cpal's"
    if missing := [arm for arm in field.arms if arm not in _means(study)]:
        return f"lacking {listed(missing)}"
    for counted in field.studies:
        if counted.setup == study.setup:
            return f"having the same setup as section {studies.index(counted) + 1}"
    return "having one seed"
