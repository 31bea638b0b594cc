"""The loop with a model whose predictions are fixed, and whose errors are known."""

import numpy as np
import pytest

from cpal.errors import InputError
from cpal.labelling.answer import Answer
from cpal.labelling.ballots import ballots_of, split_ballots
from cpal.labelling.certificates import Target, keep_certificates
from cpal.labelling.checks import deliveries_of
from cpal.labelling.finishing import finishing_batch
from cpal.labelling.judging import record_and_judge
from cpal.labelling.querying import audit_batch
from cpal.labelling.state import State
from cpal.labelling.status import read_status
from scripts.simulated_projects import FrozenModel, Person, new_project, set_files

ITEMS = 1200


def folder(chances_by_margin, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(1, 5, ITEMS)
    margins = rng.uniform(0, 2, ITEMS)
    is_wrong = rng.random(ITEMS) < chances_by_margin(margins)
    return FrozenModel(np.where(is_wrong, truth % 4 + 1, truth), margins), truth


def finish(model, person, copies=(1,) * ITEMS, seed=0):
    with new_project(4, seed) as project:
        set_files(project, copies)
        return person.finish(project, model, Target())


def test_doubtful_images_go_to_the_person_and_sure_ones_stay_with_the_model():
    model, truth = folder(lambda margins: 0.6 * (margins < 0.4))
    person = Person(truth)
    export = finish(model, person)
    assert 150 < person.answers < 450 and len(export.wrong) <= 0.05 * len(export.labels)


def test_a_model_that_is_often_sure_and_wrong_gets_no_label():
    model, truth = folder(lambda margins: 0.2)
    assert not finish(model, Person(truth)).labels


def test_slips_do_not_block_the_end():
    answers = []
    for seed in range(3):
        model, truth = folder(lambda margins: 0.5 * (margins < 0.02), seed)
        person = Person(truth, slip_rate=0.1, rng=np.random.default_rng(seed))
        assert len(finish(model, person, seed=seed).labels) > ITEMS / 2
        answers.append(person.answers)
    assert np.median(answers) < 300


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_picture_with_many_copies_is_found(seed):
    model, truth = folder(lambda margins: margins == margins.max())
    export = finish(model, Person(truth), np.where(model.labels != truth, 150, 1), seed)
    assert len(export.labels) > 900 and not export.wrong


def test_a_model_that_has_much_improved_is_frozen_anew_with_less_risk():
    poor, truth = folder(lambda margins: 0.25 * (margins > 1))
    person = Person(truth)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        person.answer(project, first_check(project, poor, person))
        export = person.finish(project, FrozenModel(truth, poor.margins), Target())
        risks = [check.risk for check in deliveries_of(project)[0].checks]
    assert risks == pytest.approx([0.08, 0.01]) and len(export.labels) > 600 and not export.wrong


def test_an_item_that_was_away_during_a_draw_gets_no_model_label():
    model, truth = folder(lambda margins: 0)
    person = Person(truth)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        while not deliveries_of(project)[0].checks:
            person.answer(project, finishing_batch(project, model, Target(), 20, False).batch)
        set_files(project, [0] * 10 + [1] * (ITEMS - 10))
        person.answer(project, finishing_batch(project, model, Target(), 20, False).batch)
        set_files(project, [1] * ITEMS)
        export = person.finish(project, model, Target())
    assert len(export.labels) > 1000 and not {f"{item}/0" for item in range(1, 11)} & export.labels.keys()


def first_check(project, model, person):
    """Its first batch, without answers."""
    while (batch := finishing_batch(project, model, Target(), None, False).batch).kind != "check":
        person.answer(project, batch)
    return batch


def audit(project, model, person, size=199):
    """After two batches."""
    while person.batches < 2:
        person.answer(project, finishing_batch(project, model, Target(), None, False).batch)
    return audit_batch(project, model, size).batch


@pytest.mark.parametrize("overall", [False, True])
def test_files_that_leave_and_return_are_not_certified_for_it(overall):
    model, truth = folder(lambda margins: 0.2 * (margins > 0.3))
    person = Person(truth)
    target = Target(overall=overall)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        person.answer(project, first_check(project, model, person))
        copies = [int(item in State.of(project).answers) for item in range(1, ITEMS + 1)]
        set_files(project, np.maximum(copies, np.arange(ITEMS) < 3))
        keep_certificates(project, target)
        set_files(project, [1] * ITEMS)
        with pytest.raises(InputError, match="So far"):
            person.export(project, target)


def test_an_audit_under_overall_counts_no_file_twice():
    model, truth = folder(lambda margins: 0)
    person = Person(truth)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        person.answer(project, audit(project, model, person))
        record_and_judge(project, [Answer(item, truth[item - 1]) for item in State.of(project).pool[:400]], False, "")
        [bound] = person.export(project, Target(overall=True)).guarantee.bounds
    assert bound.denominator == ITEMS


def test_an_audit_stays_finished_when_a_drawn_file_returns():
    model, truth = folder(lambda margins: 0.15)
    person = Person(truth)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        *answered, away = audit(project, model, person).suggestions
        set_files(project, np.arange(1, ITEMS + 1) != away)
        record_and_judge(project, [Answer(item, truth[item - 1]) for item in answered], False, "")
        set_files(project, [1] * ITEMS)
        record_and_judge(project, [Answer(item, model.labels[item - 1]) for item in [*answered, away]], False, "")
        assert not person.export(project, Target()).labels


def test_a_second_audit_keeps_what_the_first_certified():
    model, truth = folder(lambda margins: 0.3 * (margins < 0.5))
    person = Person(truth)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        person.answer(project, audit(project, model, person, size=120))
        before = person.export(project, Target()).labels
        person.answer(project, audit(project, FrozenModel(truth, model.margins[::-1]), person, size=400))
        after = person.export(project, Target()).labels
        answered = {f"{item}/0" for item in State.of(project).labels}
    assert len(before) > 300 and {each for each in before.items() if each[0] not in answered} < after.items()


def test_naming_an_image_that_one_could_not_tell_keeps_the_bound():
    model, truth = folder(lambda margins: 0)
    person = Person(truth)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        batch = first_check(project, model, person)
        item = next(iter(batch.suggestions))
        record_and_judge(project, [Answer(item, None)], False, "")
        record_and_judge(project, [Answer(each, truth[each - 1]) for each in list(batch.suggestions)[1:]], False, "")
        before = person.finish(project, model, Target())
        record_and_judge(project, [Answer(item, truth[item - 1])], False, "")
        assert person.export(project, Target()).guarantee.bounds == before.guarantee.bounds


def test_one_question_at_a_time_settles_slips_too():
    model, truth = folder(lambda margins: 0)
    person = Person(truth, slip_rate=0.05)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * 400)
        while drawn := finishing_batch(project, model, Target(0.1), 1, False):
            assert len(drawn.batch.suggestions) == 1
            person.answer(project, drawn.batch)
        assert person.answers < 150 and not split_ballots(project)


@pytest.mark.parametrize("chances", [lambda margins: 0.6 * (margins < 0.1), lambda margins: 0.5 * (margins < 1)])
def test_a_forecast_is_near_the_truth_or_says_that_it_is_the_least(chances):
    model, truth = folder(chances)
    person = Person(truth)
    totals = []
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        while batch := person.next_batch(project, model, Target()):
            progress = read_status(project).progress
            totals.append((person.answers + progress.answers_left, progress.is_least))
            person.answer(project, batch)
    assert all(total < 1.6 * person.answers for total, _ in totals)
    assert all(total > person.answers / 1.6 for total, is_least in totals if not is_least)


@pytest.mark.parametrize("seed", range(3))
def test_drawing_ahead_carries_the_open_questions_and_asks_none_twice(seed):
    model, truth = folder(lambda margins: 0.6 * (margins < 0.1), seed)
    person = Person(truth, slip_rate=0.05, rng=np.random.default_rng(seed), ahead=6)
    with new_project(4, seed) as project:
        set_files(project, [1] * ITEMS)
        left_open = []
        while batch := person.next_batch(project, model, Target()):
            assert State.of(project).waiting(batch)[: len(left_open)] == left_open
            person.answer(project, batch)
            left_open = State.of(project).waiting(State.of(project).latest_batch)
        export = person.export(project, Target())
        votes = [len(ballot.votes) for ballot in ballots_of(project).values()]
        assert person.answers == len(State.of(project).answers) + sum(votes) - len(votes)
    assert person.answers < 400 and len(export.wrong) <= 0.05 * len(export.labels)


@pytest.mark.parametrize("seed", range(3))
def test_after_a_partial_audit_each_batch_stays_open_until_it_is_answered(seed):
    model, truth = folder(lambda margins: 0.3 * (margins < 0.5), seed)
    person = Person(truth)
    with new_project(4, seed) as project:
        set_files(project, [1] * ITEMS)
        person.answer(project, audit(project, model, person, size=120))
        while drawn := finishing_batch(project, model, Target(), 3, False):
            assert not finishing_batch(project, model, Target(), 3, False).is_new
            person.answer(project, drawn.batch)
            if person.batches > 25:
                break


def test_a_check_that_is_given_up_comes_again_within_the_size():
    model, truth = folder(lambda margins: 0)
    person = Person(truth)
    with new_project(4, seed=0) as project:
        set_files(project, [1] * ITEMS)
        batch = first_check(project, model, person)
        again = finishing_batch(project, model, Target(), 10, True).batch
    assert list(again.suggestions) == list(batch.suggestions)[:10]
