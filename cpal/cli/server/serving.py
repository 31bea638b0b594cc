"""Run the page's server on this machine alone, until it is stopped."""

import socket
import threading
import webbrowser
import zlib
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import uvicorn

from cpal.cli.server.guard import Guard
from cpal.cli.server.planner import Planner
from cpal.cli.server.routes import make_app
from cpal.errors import InputError
from cpal.labelling.session import Session

LOOPBACK = "127.0.0.1"
USUAL_PORTS = range(20000, 30000)
HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
say = partial(print, flush=True)


def serve(session: Session, device: str, out: Path | None, port: int | None, opens_browser: bool) -> None:
    with listen(session.state().code, port) as listener, Session(session.folder, device) as background:
        planner = Planner(background, out, say)
        guard = Guard(make_app(session, planner))
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        say(f"Label at {address}?key={guard.key}\nEach answer is saved as you give it. Ctrl+C stops the server.")
        if opens_browser:
            threading.Thread(target=webbrowser.open, args=[f"{address}?ticket={guard.ticket}"], daemon=True).start()
        import_module("cpal.labelling.pictures")  # before the planner, which would slow the first picture down
        planner.start()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(server_config(guard)).run([listener])
        planner.stop()


def server_config(guard: Guard) -> uvicorn.Config:
    return uvicorn.Config(
        guard,
        headers=list(HEADERS.items()),
        log_config=None,
        log_level="error",  # its log of requests would hold the key
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )


def listen(code: str, port: int | None) -> socket.socket:
    """A project keeps its port if it can: a browser holds unsent answers for the address that they were given at."""
    try:
        return socket.create_server((LOOPBACK, port or USUAL_PORTS[zlib.crc32(code.encode()) % len(USUAL_PORTS)]))
    except OSError as error:
        if port:
            raise InputError(f"Port {port} cannot be used ({error.strerror}). Choose another --port.") from None
        return socket.create_server((LOOPBACK, 0))
