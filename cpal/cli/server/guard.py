"""Admit only the requests of the person who started the server."""

import re
import secrets

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""Any other name may be a foreign site's, pointed at this machine. A tunnel may change the port."""
REFUSAL = "Open the whole address that cpal label printed. It changes each time that the command is started."


class Guard:
    """Wraps the application. The key is in each address, since a cookie would go to every port of this machine."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.key = secrets.token_urlsafe(24)
        self.ticket = secrets.token_urlsafe(24)
        """It leads to the key, once. So a browser's command line, which other users can read, need not hold that."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._turned_away(Request(scope)) or self._app)(scope, receive, send)

    def _turned_away(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin", f"http://{host}")
        if OWN_HOST.fullmatch(host) and origin == f"http://{host}":
            if _matches(request, "key", self.key):
                return None
            if _matches(request, "ticket", self.ticket):
                self.ticket = secrets.token_urlsafe(24)
                return RedirectResponse(f"/?key={self.key}")
        return PlainTextResponse(REFUSAL, status_code=403)


def _matches(request: Request, name: str, secret: str) -> bool:
    return secrets.compare_digest(request.query_params.get(name, "").encode(), secret.encode())
