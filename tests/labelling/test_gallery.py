import pytest

from cpal.labelling.acts import Act
from cpal.labelling.answer import Answer
from cpal.labelling.certificates import Target
from cpal.labelling.checks import deliveries_of
from cpal.labelling.project import open_project
from cpal.labelling.session import Session
from tests.labelling.conftest import COLOURS


@pytest.fixture
def session(desk):
    with Session(desk.project) as session:
        yield session


def right(session, item):
    return COLOURS.index(session.state().paths[item].split("_")[0]) + 1


def answer(session, batch):
    session.record(Answer(item, right(session, item), batch=batch.number) for item in batch.suggestions)


def tiles(session):
    return [tile for name, group in session.gallery().groups.items() if name != "suspects" for tile in group]


def test_the_least_sure_come_first_with_suspects_and_conflicts(session):
    items = range(1, 301, 4)
    session.record(Answer(item, right(session, item)) for item in items)
    other = right(session, 1) % 3 + 1
    session.record([Answer(1, other), Answer(5, other, "ann"), Answer(9, None)])
    gallery = session.gallery()
    [suspect] = gallery.groups["suspects"]
    assert (suspect.item, suspect.others) == (1, (right(session, 1),)) and gallery.groups[f"class {other}"][
        0
    ] == suspect
    assert [tile.item for name in ("conflicts", "skipped") for tile in gallery.groups[name]] == [5, 9]
    assert gallery.hidden == 300 - len(items)
    session.act(Act("a", "correct", [1], other, shown=[[other]]))
    assert "suspects" not in session.gallery().groups


def test_it_hides_the_answers_of_an_open_audit(session):
    answer(session, session.next_batch(20).batch)
    *first, last = session.audit_batch(10).batch.suggestions
    session.record(Answer(item, right(session, item)) for item in first)
    assert len(tiles(session)) == 20
    session.record([Answer(last, right(session, last))])
    assert len(tiles(session)) >= 30


def test_it_shows_no_guess_that_must_stay_blind(desk, session):
    target = Target(0.2)
    while (batch := session.finishing_batch(target).batch).kind != "check":
        answer(session, batch)
    first, *_ = batch.suggestions
    session.record([Answer(first, right(session, first) % 3 + 1)])  # and so it will be asked again
    assert {tile.item for tile in tiles(session)} == session.state().labels.keys() - {first}
    while drawn := session.finishing_batch(target):
        answer(session, drawn.batch)
    by_model = [tile for tile in tiles(session) if tile.source == "model"]
    assert len(by_model) > 150 and all(tile.label == right(session, tile.item) for tile in by_model)

    session.note_shown(by_model[:100])
    session.add_classes(["mauve"])
    while drawn := session.finishing_batch(target):
        answer(session, drawn.batch)
    with open_project(desk.project) as project:
        _, second = deliveries_of(project)[0].checks
    assert not {tile.item for tile in by_model[:100]} & set(second.items)
