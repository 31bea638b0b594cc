"""Put the labelling page together as one file: with a server behind it, or as a sheet that holds its own pictures."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader

PARTS = ("search", "stage", "picker", "name_start", "answering", "grid", "gallery", "main")


def render_page(title: str, data: dict[str, Any], is_sheet: bool) -> str:
    """Its policy lets only its own script run, and lets nothing come from outside."""
    folder = files("cpal.labelling") / "page"
    names = ["tools", "sheet" if is_sheet else "server", *PARTS]
    script = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in names)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    sources = "img-src data:" if is_sheet else "img-src data: 'self'; connect-src 'self'"
    policy = f"default-src 'none'; {sources}; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
    template = Environment(loader=PackageLoader("cpal.labelling", "page"), autoescape=True).get_template("page.html")
    return template.render(title=title, data=data, is_sheet=is_sheet, script=script, policy=policy)
