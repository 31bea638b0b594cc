"""The loop with a model whose predictions are fixed, and whose errors are known."""

import numpy as np
import pytest

from cpal.labelling.certificates import Target
from cpal.labelling.checks import deliveries_of
from cpal.labelling.finishing import finishing_batch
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
    model, truth = folder(lambda margins: 0.5 * (margins < 0.02))
    person = Person(truth, slip_rate=0.1)
    export = finish(model, person)
    assert person.answers < 300 and len(export.labels) > 900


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
        while not deliveries_of(project)[0].checks:
            person.answer(project, finishing_batch(project, poor, Target(), None, False).batch)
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
