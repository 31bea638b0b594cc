"""The routes and their guard, on a server that these tests start."""

import http.client
import io
import json
import shutil
import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn
from PIL import Image

from cpal.cli.server.export_file import ExportFile
from cpal.cli.server.guard import Guard
from cpal.cli.server.planner import Planner
from cpal.cli.server.routes import make_app
from cpal.cli.server.serving import listen, server_config
from cpal.cli.server.view import View
from cpal.errors import InputError
from cpal.labelling.acts import Act
from cpal.labelling.certificates import Target
from cpal.labelling.session import Session
from tests.labelling.conftest import Desk

ROUTES = [
    ("GET", "/"),
    ("GET", "/pictures/1"),
    ("GET", "/export"),
    ("POST", "/sync"),
    ("POST", "/galleries"),
    ("POST", "/galleries/1"),
    ("POST", "/rename"),
]
ACT = {"name": "a", "kind": "answer", "items": [1], "label": 1}


@pytest.fixture(scope="module")
def server(template, tmp_path_factory):
    desk = Desk(shutil.copytree(template, tmp_path_factory.mktemp("served") / "desk"))
    with Session(desk.project) as session, listen("code", None) as listener:
        session.aim_at(None)
        guard = Guard(make_app(session, Planner(session, None, print)))
        running = uvicorn.Server(server_config(guard))
        thread = threading.Thread(target=running.run, args=[[listener]])
        thread.start()
        host, port = listener.getsockname()

        def ask(method, path, query=None, body=None, **headers):
            connection = http.client.HTTPConnection(host, port)
            address = f"{path}?{f'key={guard.key}' if query is None else query}"
            connection.request(method, address, json.dumps(body or {}), {"Content-Type": "application/json", **headers})
            reply = connection.getresponse()
            return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())

        yield SimpleNamespace(ask=ask, guard=guard, host=host, port=port, desk=desk)
        running.should_exit = True
        thread.join()


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_strangers_are_refused(server, method, path):
    body = {"acts": [ACT], "old": "red", "new": "pink"}
    for query in ("", "key=", "key=%C3%A9", f"key={server.guard.key[:-1]}", f"key={server.guard.ticket}"):
        assert server.ask(method, path, query, body).status == 403
    for origin in ("http://other.example", "null", f"http://127.0.0.1:{server.port + 1}"):
        assert server.ask(method, path, body=body, Origin=origin).status == 403
    for host in (f"other.example:{server.port}", "127.0.0.1.other.example", ""):
        assert server.ask(method, path, body=body, Host=host, Origin=f"http://{host}").status == 403
    state = server.desk.state()
    assert not state.answers and state.classes.find_current("red")


def test_it_listens_on_loopback_and_admits_a_tunnel(server):
    assert server.host == "127.0.0.1"
    assert server.ask("POST", "/sync", Host="localhost:9", Origin="http://localhost:9").status == 200
    assert "frame-ancestors 'none'" in server.ask("GET", "/").headers["Content-Security-Policy"]


def test_a_browsers_ticket_works_once(server):
    ticket = f"ticket={server.guard.ticket}"
    assert server.ask("GET", "/", ticket).headers["Location"] == f"/?key={server.guard.key}"
    assert server.ask("GET", "/", ticket).status == 403


def test_it_serves_only_the_projects_images_and_by_id(server):
    (server.desk.root / "private.txt").write_text("private")
    outside = ["../private.txt", "..%2Fprivate.txt", str(server.desk.root / "private.txt"), "red_000.png"]
    paths = [f"{start}{name}" for start in ("/", "/pictures/", "/export/") for name in outside]
    for path in [*paths, "/project.sqlite", "/docs", "/export", "/pictures/0", "/pictures/-1", f"/pictures/{10**30}"]:
        reply = server.ask("GET", path)
        assert reply.status in (400, 404, 422) and reply.body != b"private"
    file = server.desk.images / server.desk.state().paths[1]
    assert Image.open(io.BytesIO(server.ask("GET", "/pictures/1").body)).size == (16, 12)
    assert server.ask("GET", "/pictures/1", f"key={server.guard.key}&size=original").body == file.read_bytes()
    file.unlink()
    file.symlink_to(server.desk.root / "private.txt")
    assert b"has changed" in server.ask("GET", "/pictures/1", f"key={server.guard.key}&size=original").body


def test_a_refused_act_says_why_and_blocks_no_other(server):
    acts = [ACT | {"label": "a" * 300}, ACT | {"name": "b", "kind": "undo"}]
    reply = json.loads(server.ask("POST", "/sync", body={"acts": acts}).body)
    assert reply["not_taken"] == [1] and len(reply["notices"]) == 1 and "cannot be a class" in reply["notices"][0]


def test_the_finish_line_does_not_tell_on_a_single_answer(desk):
    with Session(desk.project) as session:
        while (batch := session.finishing_batch(Target(0.1)).batch).kind != "check":
            desk.say([(session.state().id(item), colour(session, item)) for item in batch.suggestions])
        view = View(session, Planner(session, None, print))
        lines = []
        for number, item in enumerate(list(batch.suggestions)[:5]):
            session.act(Act(str(number), "answer", [item], colour(session, item) if number else None))
            lines.append(view.read()["line"]["details"])
    assert len(set(lines[:4])) == 1 and lines[4] != lines[0]


def test_a_finished_export_follows_corrections_or_says_that_it_cannot(desk):
    def correct(name, items, label):
        session.act(Act(name, "correct", items, label, shown=[[1, 2, 3]] * len(items)))
        export.update(session.agenda())
        return {row["path"]: row["label"] for row in desk.read(desk.project / "labels.csv")}

    with Session(desk.project) as session:
        export = ExportFile(session, None, print)
        while drawn := session.finishing_batch(Target(0.2)):
            export.update(session.agenda())
            assert not (desk.project / "labels.csv").exists()
            checked = list(drawn.batch.suggestions)
            desk.say([(session.state().id(item), colour(session, item)) for item in checked])
        export.update(session.agenda())
        item = session.state().pool[0]
        labels = correct("a", [item], "mauve")
        assert labels[session.state().paths[item]] == "mauve" and all(labels.values()) and not export.warning
        assert correct("b", checked, "mauve") == labels and "out of date" in export.warning


def colour(session, item):
    return session.state().paths[item].split("_")[0]


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(server):
    with listen("code", None) as other:
        assert isinstance(other, socket.socket) and other.getsockname()[1] != server.port
    with pytest.raises(InputError, match="--port"):
        listen("code", server.port)
