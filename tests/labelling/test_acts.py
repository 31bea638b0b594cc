"""What the page sends, applied to a project whose model is fixed."""

from collections import defaultdict
from itertools import count

import numpy as np
import pytest

from cpal.errors import InputError
from cpal.labelling.acts import Act, apply_act
from cpal.labelling.agenda import read_agenda
from cpal.labelling.answer import Answer
from cpal.labelling.ballots import ballots_of
from cpal.labelling.certificates import Target
from cpal.labelling.checks import deliveries_of
from cpal.labelling.classes import add_classes
from cpal.labelling.judging import record_and_judge
from cpal.labelling.state import State
from scripts.simulated_projects import FrozenModel, Person, new_project, set_files

ITEMS = 400
TARGET = Target(0.1)


class Tab:
    def __init__(self, project):
        self.project = project
        self.truth = np.arange(ITEMS) % 3 + 1
        self.model = FrozenModel(self.truth, np.random.default_rng(0).uniform(1, 2, ITEMS))
        self.person = Person(self.truth)
        self.numbers = count(1)
        self.names = defaultdict(list)

    def __call__(self, kind, item, label=None, **fields):
        """An undo is of the item's last act."""
        name = str(next(self.numbers))
        if kind == "undo":
            fields["undoes"] = self.names[item].pop()
        else:
            self.names[item].append(name)
        return apply_act(self.project, Act(name, kind, [item], label, **fields))

    def right(self, item):
        return int(self.truth[item - 1])

    def wrong(self, item):
        return self.right(item) % 3 + 1

    def labels(self):
        return State.of(self.project).labels

    def draw(self, target=TARGET):
        return self.person.next_batch(self.project, self.model, target)

    def until_the_check(self):
        while (batch := self.draw()).kind != "check":
            self.person.answer(self.project, batch)
        return list(batch.suggestions)

    def finish(self, target=TARGET):
        while self.draw(target):
            for ask in read_agenda(self.project).asks:
                self("answer", ask.item, self.right(ask.item), turn=ask.turn)
        return self.person.export(self.project, target)


@pytest.fixture
def tab():
    with new_project(3, seed=0) as project:
        set_files(project, [1] * ITEMS)
        yield Tab(project)


def test_an_act_that_is_sent_again_counts_once(tab):
    acts = [Act("a", "answer", [1], 1), Act("b", "change", [1], 2, shown=[[1]])]
    for act in [*acts, *acts, acts[0]]:
        assert apply_act(tab.project, act) == []
    assert tab.labels() == {1: 2} and len(tab.project.store.answers()) == 2


def test_a_second_tab_overwrites_nothing_and_loses_nothing(tab):
    tab("answer", 1, 1)
    assert tab("answer", 1, 1) == [] and len(tab.project.store.answers()) == 1
    assert tab("answer", 1, 2) == [1]
    tab.draw()
    [ask] = read_agenda(tab.project).asks
    assert (ask.item, ask.disputed) == (1, (1, 2))
    tab("answer", 1, 1, turn=ask.turn)
    tab("undo", 1, turn=ask.turn)
    assert read_agenda(tab.project).asks == [ask]
    tab("answer", 1, 2, turn=ask.turn)
    assert tab.labels() == {1: 2}


def test_a_new_class_comes_with_its_answer_or_not_at_all(tab):
    tab("answer", 1, "Crème brûlée")
    tab("answer", 2, "crème  BRÛLÉE")
    for item, label in [(ITEMS + 1, "lost"), (3, "?"), (3, 99)]:
        with pytest.raises(InputError):
            tab("answer", item, label)
    assert tab.labels() == {1: 4, 2: 4} and len(State.of(tab.project).classes.names) == 4


@pytest.mark.parametrize("kind", ["change", "correct"])
def test_a_label_that_the_person_has_not_seen_is_left_alone(tab, kind):
    record_and_judge(tab.project, [Answer(1, 1), Answer(2, 3), Answer(3, 1), Answer(3, 3, "ann")], False, "")
    assert apply_act(tab.project, Act("a", kind, [1, 2, 3], 2, shown=[[1]] * 3)) == [2, 3]
    assert tab.labels() == {1: 2, 2: 3}


def test_undo_restores_a_conflict_and_leaves_later_answers(tab):
    record_and_judge(tab.project, [Answer(1, 1, "ann"), Answer(1, 2, "bob")], False, "")
    tab("correct", 1, 3, shown=[[1, 2]])
    tab("answer", 2, 1)
    record_and_judge(tab.project, [Answer(2, 2)], True, "")
    for item in (1, 2):
        tab("undo", item)
    assert State.of(tab.project).answers == {1: {"ann": 1, "bob": 2}, 2: {"": 2}}


def test_undo_gives_a_check_no_fresh_first_answer(tab):
    first, second, *_ = tab.until_the_check()
    tab("answer", first, tab.wrong(first))
    tab("answer", second, None)
    for item in (first, second):
        tab("undo", item)
        assert item not in tab.labels()
    tab.finish()
    assert ballots_of(tab.project)[first].votes == [tab.wrong(first), tab.right(first), tab.right(first)]
    assert deliveries_of(tab.project)[0].checks[0].wrong[:3].tolist() == [False, True, False]


def test_an_undone_answer_is_asked_for_again_and_worsens_the_bound_until_then(tab):
    first, *_ = tab.until_the_check()
    before = tab.finish()
    tab("undo", first)
    assert deliveries_of(tab.project)[0].checks[0].wrong[0] and not read_agenda(tab.project).is_done
    assert read_agenda(tab.project).asks[0].item == first
    assert tab.finish() == before


def test_undone_answers_come_first_and_finish_the_folder_again(tab):
    tab.person.ahead = 50
    before = tab.finish()
    undone = list(tab.names)[-6:]
    for item in undone:
        tab("undo", item)
        tab.draw()
    for _ in undone:
        item = read_agenda(tab.project).asks[0].item
        tab("answer", item, tab.right(item))
    assert read_agenda(tab.project).is_done and tab.person.export(tab.project, TARGET) == before


def test_an_image_that_was_answered_during_a_draw_gets_no_model_label_by_undo(tab):
    tab.finish(Target(0.2))
    item = int(deliveries_of(tab.project)[0].open_items[0])
    tab("answer", item, 1)
    assert tab.finish().labels
    tab("undo", item)
    assert f"{item}/0" not in tab.person.export(tab.project, TARGET).labels
    assert f"{item}/0" in tab.person.export(tab.project, Target(0.2)).labels


def test_a_question_tells_nothing_of_a_blind_guess_or_of_its_own_first_answer(tab):
    items = tab.until_the_check()
    assert all(ask.suggestion is None for ask in read_agenda(tab.project).asks)
    add_classes(tab.project, ["rare"])
    tab("answer", items[0], 4)
    assert not read_agenda(tab.project).examples.get(4)


def test_a_new_class_ends_the_questions_of_a_check(tab):
    items = tab.until_the_check()
    tab("answer", items[0], "rare")
    assert not read_agenda(tab.project).asks and tab.draw().kind == "query"
