import ast
import re
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import cpal
from cpal.errors import CpalError
from cpal.labelling.project import open_project
from cpal.labelling.session import Session
from cpal.labelling.state import State
from tests.labelling.conftest import Desk

PACKAGE = Path(cpal.__file__).parent
RELEASED = Path(__file__).parent.parent / "released" / "05bdb35"
SQL = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE FROM|PRAGMA|(CREATE|ALTER|DROP) TABLE)\b")
CONNECTION = {"db", "_db", "execute", "executemany", "executescript", "cursor"}


def touches_sql(node):
    match node:
        case ast.Constant(value=str(text)):
            return bool(SQL.search(text))
        case ast.Call(func=ast.Attribute(attr="rows")):
            return True
        case ast.Attribute(attr=name, value=ast.Attribute(attr="store") | ast.Name(id="store")):
            return name.startswith("_") or name in CONNECTION
        case ast.Attribute(attr=name):
            return name in CONNECTION
    return False


def test_only_the_store_speaks_sql():
    files = [*PACKAGE.glob("labelling/**/*.py"), *PACKAGE.glob("cli/**/*.py")]
    with_sql = {file.name for file in files if any(map(touches_sql, ast.walk(ast.parse(file.read_bytes()))))}
    assert with_sql == {"store.py", "checksums.py"}


@pytest.fixture
def released(tmp_path):
    """A project of format 1."""
    desk = Desk(tmp_path)
    shutil.copytree(RELEASED / "audited", desk.project)
    return desk


def make_read_only(monkeypatch):
    connect = sqlite3.connect  # file modes would not stop a test that runs as root
    monkeypatch.setattr(sqlite3, "connect", lambda path, **more: connect(f"{path.as_uri()}?mode=ro", uri=True, **more))


def schema(desk):
    with open_project(desk.project) as project:
        return project.store._rows("SELECT name, sql FROM sqlite_master ORDER BY name")


def test_format_1_gets_the_tables_of_a_new_project_and_keeps_its_rows(released, desk):
    with closing(sqlite3.connect(released.project / "project.sqlite")) as store:
        queries = []
        tables = {name for (name,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        for table in tables - {"audits", "frozen", "predictions", "settings"}:  # audits become checks
            columns = [name for (name,) in store.execute("SELECT name FROM pragma_table_info(?)", [table])]
            queries.append(f"SELECT {', '.join(columns)} FROM {table}")
        before = [store.execute(query).fetchall() for query in queries]
    assert schema(released) == schema(desk)
    with open_project(released.project) as project:
        assert [project.store._rows(query) for query in queries] == before


def test_format_1_is_read_as_format_2_where_it_cannot_be_written(released, monkeypatch):
    stored = (released.project / "project.sqlite").read_bytes()
    with monkeypatch.context() as patch:
        make_read_only(patch)
        seen = (released("status"), released.state(), schema(released))
        with pytest.raises(CpalError, match="can be written"):
            released.say([(released.state().id(1), "?")], "--by", "another")
    assert (released.project / "project.sqlite").read_bytes() == stored
    assert seen == (released("status"), released.state(), schema(released))


def test_a_session_that_cannot_write_sees_what_others_do(released, monkeypatch):
    with monkeypatch.context() as patch:
        make_read_only(patch)
        session = Session(released.project)
    with session:
        name, *_ = session.status().labels_by_class
        released("rename", name, "another")
        assert "another" in session.status().labels_by_class


def test_a_change_that_is_undone_leaves_no_state_behind(desk):
    with open_project(desk.project) as project:
        with pytest.raises(KeyboardInterrupt), project.transaction():
            project.store.add_answers([(1, 1, "", None)], final=False, source="")
            assert State.of(project).labels
            raise KeyboardInterrupt
        assert not State.of(project).labels


def test_format_1_is_read_on_a_full_disk(released):
    size = (released.project / "project.sqlite").stat().st_size
    done = subprocess.run(
        [sys.executable, "-m", "cpal.cli", "status", released.project],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert (released.project / "project.sqlite").stat().st_size == size
    assert done.stdout == released("status"), done.stderr
