import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cpal.errors import InputError
from cpal.labelling.exporting import ExportOptions
from cpal.labelling.recording import Answer, Recorded
from cpal.labelling.session import Session
from cpal.labelling.setup import ScanOptions
from cpal.labelling.store import Store
from cpal.learners.pool_graphs import PoolGraphs

RED, GREEN, BLUE = 1, 2, 3


@pytest.fixture
def session(desk):
    with Session(desk.project) as session:
        yield session


def count_calls(monkeypatch, owner, name):
    calls = []
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or original(*arguments))
    return calls


def answer_a_batch(session, size=6):
    items = list(session.next_batch(size, new=True).batch.suggestions)
    state = session.state()
    session.record(Answer(item, state.classes.find(state.paths[item].split("_")[0])) for item in items)
    return items


def test_answers_are_recorded_as_data(session):
    answers = [Answer(np.int64(1), RED, "Ann"), Answer(2, None, "Ann"), Answer(3, RED, "Ann"), Answer(3, BLUE, "Ann")]
    assert session.record(answers) == Recorded(new=2, cant_tell=1)
    again = [Answer(1, RED, "ANN"), Answer(2, GREEN, "ann"), Answer(3, RED, "Bo")]
    assert session.record(again) == Recorded(new=1, corrected=1, already_known=1, conflicts=frozenset({3}))
    assert session.record([Answer(3, GREEN)], resolve=True) == Recorded(corrected=1)
    assert session.state().labels == {1: RED, 2: GREEN, 3: GREEN}
    assert session.status().labels_by_class == {"red": 1, "green": 2, "blue": 0}


@pytest.mark.parametrize(
    "bad, message",
    [
        (Answer(301, RED), "no item 301"),
        (Answer("2", RED), "no item '2'"),
        (Answer(2, 0), "no class"),
        (Answer(2, "red"), "no class"),
        (Answer(1, BLUE, "another"), "disagree"),
    ],
)
def test_one_bad_answer_refuses_all(session, bad, message):
    with pytest.raises(InputError, match=message):
        session.record([Answer(1, RED), bad], resolve=True)
    assert not session.state().answers


def test_a_refused_file_adds_no_class(desk, session):
    rows = [("id", "label"), (session.state().id(1), "pink"), (session.state().id(1), "red")]
    with pytest.raises(InputError, match="differently"):
        session.record_file(desk.write(rows), new_classes=True)
    assert len(session.state().classes.names) == 3


def test_the_state_is_read_again_only_after_a_change(desk, session):
    before = session.state()
    session.status()
    assert session.state() is before
    subprocess.run([sys.executable, "-m", "cpal.cli", "rename", desk.project, "red", "blue", "--merge"], check=True)
    session.record([Answer(1, RED)])
    assert session.state().labels == {1: BLUE} and not before.labels


def test_the_graph_and_the_features_outlast_any_change_of_labels_or_classes(desk, session, monkeypatch):
    graphs = count_calls(monkeypatch, PoolGraphs, "of")
    reads = count_calls(monkeypatch, Store, "vectors")
    first, second, *_ = answer_a_batch(session)
    answer_a_batch(session)
    session.record([Answer(first, None), Answer(second, RED, "another"), Answer(second, BLUE, "a third")])
    answer_a_batch(session)
    session.add_classes(["pink"])
    answer_a_batch(session)
    session.rename("pink", "red", merge=True)
    session.scan()
    session.export(ExportOptions(desk.root / "out.csv"))
    assert len(graphs) == len(reads) == 1


@pytest.mark.parametrize("change", ["label", "withdrawal", "class", "new image", "lost image", "features"])
def test_a_session_draws_what_a_new_one_would_after_another_changed_the_project(desk, session, change):
    first, *_ = answer_a_batch(session, 9)
    session.next_batch(6)
    with Session(desk.project) as other:
        if change == "label":
            answer_a_batch(other)
        elif change == "withdrawal":
            other.record([Answer(first, None)])
        elif change == "class":
            other.add_classes(["pink"])
            other.record([Answer(first, 4)])
        elif change == "new image":
            desk.paint(desk.images / "red_new.png", "red", 999)
        elif change == "lost image":
            (desk.images / other.state().paths[first]).unlink()
        other.scan(ScanOptions(image_size=48 if change == "features" else None))
    with Session(shutil.copytree(desk.project, desk.root / "copy")) as new:
        assert session.next_batch(20, new=True) == new.next_batch(20, new=True)
        assert session.status() == new.status()


@pytest.mark.parametrize("is_shared", [True, False])
def test_threads_lose_nothing(desk, session, is_shared):
    def answer(own, items):
        for item in items:
            assert own.record([Answer(item, 1 + item % 3)]).new == 1 and item in own.state().labels

    def draw(own):
        return [own.next_batch(3, new=True).batch.number for _ in range(4)]

    with Session(desk.project) as second, Session(desk.project) as third, ThreadPoolExecutor(3) as threads:
        jobs = [
            threads.submit(answer, session, range(1, 21)),
            threads.submit(answer, session if is_shared else second, range(21, 41)),
            threads.submit(draw, session if is_shared else third),
        ]
        assert [job.result() for job in jobs] == [None, None, [1, 2, 3, 4]]
        assert session.state() == second.state() == third.state() and len(session.state().labels) == 40


def test_two_sessions_that_draw_at_once_get_one_batch(desk, session):
    with Session(desk.project) as other, ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda own: own.next_batch(5), [session, other])
    assert first.batch == second.batch and first.is_new != second.is_new


def test_a_closed_session_is_not_taken_for_a_damaged_project(session):
    session.close()
    with pytest.raises(InputError, match="closed"):
        session.status()


def test_a_status_and_an_answer_load_no_torch(desk):
    code = (
        "import sys, pathlib, cpal.cli\n"
        "from cpal.labelling.session import Answer, Session\n"
        "assert Session(pathlib.Path(sys.argv[2])).record([Answer(1, 1)]).new\n"
        "try: cpal.cli.main()\n"
        "finally: assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code, "status", desk.project], capture_output=True, text=True)
    assert "1 labelled" in done.stdout and not done.returncode, done.stderr
