"""What the page may ask of the server. Each route calls a `Session`."""

from collections.abc import Iterable
from itertools import count
from typing import TYPE_CHECKING, Annotated, Literal

from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field

from cpal.cli.sentences.page import describe_gallery, describe_overtaken
from cpal.cli.server.planner import Planner
from cpal.cli.server.view import View
from cpal.errors import CpalError, InputError
from cpal.labelling.acts import Act
from cpal.labelling.project import FolderChanged
from cpal.labelling.rendering import render_page
from cpal.labelling.session import Session

if TYPE_CHECKING:
    from cpal.labelling.gallery import Gallery

SIDES = {"small": 256, "large": 1600}
KEPT_GALLERIES = 4
"""One for each tab."""
MOST_TILES = 2000
TILE_FIELDS = ("item", "path", "label", "source", "others")
Place = Annotated[int, Body(ge=0)]
Text = Annotated[str, Body()]


class Question(BaseModel):
    item: int
    turn: int


class Sync(BaseModel):
    acts: list[Act] = Field(default_factory=list)
    showing: Question | None = None


def make_app(session: Session, planner: Planner) -> FastAPI:
    """The session is for what must be quick, so it is another than the planner's."""
    app = FastAPI(openapi_url=None)
    view = View(session, planner)
    galleries: dict[int, Gallery] = {}
    gallery_numbers = count(1)

    @app.exception_handler(CpalError)
    @app.exception_handler(OSError)
    def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, FolderChanged):
            planner.notice_change()
        return JSONResponse({"problem": str(error)}, status_code=400 if isinstance(error, InputError) else 503)

    @app.get("/")
    def page() -> Response:
        data = {"code": session.state().code, "view": view.read()}
        html = render_page(session.folder.resolve().name, data, is_sheet=False)
        return HTMLResponse(html, headers={"Cache-Control": "no-store"})

    @app.post("/sync")
    def sync(body: Sync) -> Response:
        """The acts are on the disk before the reply is sent."""
        notices, not_taken = _apply(session, body.acts)
        is_open = not body.showing or session.is_open(body.showing.item, body.showing.turn)
        return JSONResponse({"notices": notices, "not_taken": not_taken, "is_open": is_open, "view": view.read()})

    @app.get("/pictures/{item}")
    def picture(item: int, size: Literal["small", "large", "original"] = "large") -> Response:
        file = session.picture(item)
        content, media_type = file.original() if size == "original" else (file.jpeg(SIDES[size]), "image/jpeg")
        return Response(content, media_type=media_type, headers={"Cache-Control": "private, max-age=86400"})

    @app.post("/galleries")
    def open_gallery() -> Response:
        gallery = planner.session.gallery()
        number = next(gallery_numbers)
        galleries[number] = gallery
        galleries.pop(number - KEPT_GALLERIES, None)
        counts = {group: len(tiles) for group, tiles in gallery.groups.items()}
        return JSONResponse({"number": number, "counts": counts, "note": describe_gallery(gallery.hidden)})

    @app.post("/galleries/{number}")
    def tiles(number: int, group: Text, start: Place, end: Place) -> Response:
        if number not in galleries:
            raise InputError("This review is out of date. Open it again.")
        chosen = galleries[number].groups.get(group, [])[start : min(end, start + MOST_TILES)]
        session.note_shown(chosen)
        return JSONResponse([{field: getattr(tile, field) for field in TILE_FIELDS} for tile in chosen])

    @app.post("/rename")
    def rename(old: Text, new: Text, merge: Annotated[bool, Body()] = False) -> Response:
        session.rename(old, new, merge)
        return JSONResponse({})

    @app.get("/export")
    def export() -> Response:
        if not planner.export.latest or not (file := planner.export.latest[1].out).is_file():
            raise HTTPException(404)
        return FileResponse(file, filename=file.name, headers={"Cache-Control": "no-store"})

    return app


def _apply(session: Session, acts: Iterable[Act]) -> tuple[list[str], list[int]]:
    """What to tell the person, and the items whose label is not as they gave it. A refused act blocks no later one."""
    notices = []
    not_taken = []
    for act in acts:
        try:
            if overtaken := session.act(act):
                notices.append(describe_overtaken(act, len(overtaken)))
                not_taken += overtaken
        except InputError as error:
            notices.append(f"{error} That answer was not saved.")
            not_taken += act.items
    return notices, not_taken
