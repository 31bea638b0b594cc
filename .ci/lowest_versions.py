"""Print a pip constraint for each lower bound in pyproject.toml, so that exactly that version is installed."""

import re
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if bound := re.match(r"([\w.-]+)[^;]*>=\s*([\w.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
