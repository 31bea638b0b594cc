"""A batch as Label Studio tasks, with their labelling config."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote
from xml.etree import ElementTree

from cpal.labelling.classes import CANT_TELL

CONTROL = "label"
"""The name of the Choices tag in the config, under which exports give the answer."""
ID_KEY = "cpal_id"
"""The key of a task's data that holds the item's id."""
BATCH_KEY = "cpal_batch"
"""The key that holds the batch's number, if it asks again about answered items."""
BROWSER_TYPES = {".jpg": "image/jpeg"} | {f".{kind}": f"image/{kind}" for kind in ("jpeg", "png", "gif", "webp", "bmp")}
"""The media type of each suffix that every browser shows."""


@dataclass(frozen=True)
class Question:
    """One image as a person is shown it."""

    id: str
    path: str
    """Empty if it would give an answer away."""
    jpeg: bytes
    suggestion: str | None
    confidence: float | None = None
    """The model's probability of the suggestion."""


def data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def config_xml(classes: Sequence[str]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", maxHeight="70vh")
    choices = ElementTree.SubElement(view, "Choices", name=CONTROL, toName="image", choice="single", required="true")
    choices.set("showInline", "true")
    for name in [*classes, CANT_TELL]:
        ElementTree.SubElement(choices, "Choice", value=_literal(name))
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def tasks_json(questions: Sequence[Question], folder_name: str, batch: int | None = None) -> str:
    """One task for each question, with its suggestion as a prediction. `batch` is a number to write into each.

    Label Studio serves the files, with the image folder's parent as its document root. A format that a browser
    cannot show goes into the task as a thumbnail, as does a question without a path.
    """
    tasks = []
    for question in questions:
        if PurePosixPath(question.path).suffix.lower() in BROWSER_TYPES:
            image = "/data/local-files/?d=" + quote(f"{folder_name}/{question.path}")
        else:
            image = data_url(question.jpeg)
        data: dict[str, object] = {"image": image, ID_KEY: question.id}
        if batch:
            data[BATCH_KEY] = str(batch)
        task: dict[str, object] = {"data": data}
        if question.suggestion:
            task["predictions"] = [_prediction(question.suggestion, question.confidence)]
        tasks.append(task)
    return json.dumps(tasks, indent=1) + "\n"


def _prediction(name: str, confidence: float | None) -> dict[str, object]:
    result = {"from_name": CONTROL, "to_name": "image", "type": "choices", "value": {"choices": [_literal(name)]}}
    prediction: dict[str, object] = {"model_version": "cpal", "result": [result]}
    if confidence is not None:
        prediction["score"] = round(confidence, 4)
    return prediction


def _literal(name: str) -> str:
    """Label Studio reads `$word` as a variable. A full-width dollar sign stays text, and matches the class again."""
    return name.replace("$", "\uff04")
