"""What the page sends, applied to a project whose model is fixed."""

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

    def __call__(self, kind, item, label=None, sender="tab", **fields):
        return apply_act(self.project, Act(sender, next(self.numbers), kind, [item], label, **fields))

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
    acts = [Act("tab", 1, "answer", [1], 1), Act("tab", 2, "change", [1], 2)]
    for act in [*acts, *acts, acts[0]]:
        assert apply_act(tab.project, act) == []
    assert tab.labels() == {1: 2} and len(tab.project.store.answers()) == 2


def test_a_second_tab_overwrites_nothing_and_loses_nothing(tab):
    tab("answer", 1, 1)
    assert tab("answer", 1, 1, sender="other") == [] and len(tab.project.store.answers()) == 1
    assert tab("answer", 1, 2, sender="other") == [1]
    tab.draw()
    [ask] = read_agenda(tab.project).asks
    assert (ask.item, ask.disputed) == (1, (1, 2))
    tab("answer", 1, 2, turn=ask.turn)
    assert tab.labels() == {1: 2}


def test_a_new_class_comes_with_its_answer_or_not_at_all(tab):
    tab("answer", 1, "Crème brûlée")
    tab("answer", 2, "crème  BRÛLÉE")
    for item, label in [(ITEMS + 1, "lost"), (3, "?"), (3, 99)]:
        with pytest.raises(InputError):
            tab("answer", item, label)
    assert tab.labels() == {1: 4, 2: 4} and len(State.of(tab.project).classes.names) == 4


def test_a_correction_leaves_a_label_that_the_person_has_not_seen(tab):
    record_and_judge(tab.project, [Answer(1, 1, "ann"), Answer(2, 3, "ann")], False, "")
    assert apply_act(tab.project, Act("tab", 1, "correct", [1, 2], 2, shown=[1, 1])) == [2]
    assert tab.labels() == {1: 2, 2: 3}


def test_undo_leaves_other_peoples_answers(tab):
    record_and_judge(tab.project, [Answer(1, 1, "ann")], False, "")
    for item in (1, 2):
        tab("change", item, 2)
        tab("undo", item)
    assert State.of(tab.project).answers == {1: {"ann": 1}}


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


def test_an_image_that_was_answered_during_a_draw_gets_no_model_label_by_undo(tab):
    tab.finish(Target(0.2))
    item = int(deliveries_of(tab.project)[0].open_items[0])
    tab("change", item, 1)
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
