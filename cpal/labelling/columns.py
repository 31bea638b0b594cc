"""Which column of a table holds which field of a `Row`."""

import re
from collections.abc import Sequence

from cpal.errors import require
from cpal.labelling.classes import canonical
from cpal.labelling.label_studio import BATCH_KEY, CONTROL, ID_KEY

BATCH_COLUMN = "batch"
SHEET_COLUMN = "cpal_sheet"
COLUMNS = {
    "id": (ID_KEY, "id"),
    "path": ("path", "file", "filename", "file_name", "file_path", "filepath", "image"),
    "label": ("label", "labels", "class", "category"),
    "source": ("source",),
    "suggestions": ("suggestions",),
    "annotator": ("annotator",),
    "created": ("created_at",),
    "time": ("updated_at",),
    "batch": (BATCH_KEY, BATCH_COLUMN),
    "sheet": (SHEET_COLUMN,),
}
"""The headers that each field is read from, in order of preference."""
LABEL_STUDIOS_OWN = {"annotation_id", "lead_time", "agreement", "history", "state"}
"""The other columns that Label Studio adds to a flat export."""
USUAL_CONTROL = "choice"
"""The name of the Choices tag in Label Studio's own template."""
IMAGE_ADDRESS = re.compile(r"/data/(local-files|upload)/|.*\.(jpe?g|png|webp|tiff?|bmp|gif|avif)(\?|$)", re.IGNORECASE)


def find_columns(cells: Sequence[str], next_row: Sequence[str] = ()) -> dict[str, int] | None:
    """The column of each field, if these cells are a header."""
    headers = [header_name(cell) for cell in cells]
    header_of_field = {}
    for field, options in COLUMNS.items():
        present = [option for option in options if option in headers]
        if present:
            header_of_field[field] = present[0]
    if {"annotation_id", "annotator"} <= set(headers):
        header_of_field |= _names_of_another_config(headers, next_row, header_of_field)
    label = header_of_field.get("label")
    names_items = "id" in header_of_field or "path" in header_of_field
    from_label_studio = header_of_field.get("id") == ID_KEY  # its export has no label column until one is given
    is_header = from_label_studio or (label and names_items)
    if not is_header:
        return None
    if label:
        require(headers.count(label) == 1, f"two columns are named {label}. Keep one.")
    return {field: headers.index(header) for field, header in header_of_field.items()}


def _names_of_another_config(headers: list[str], row: Sequence[str], known: dict[str, str]) -> dict[str, str]:
    """The headers of the image and the label in a Label Studio export, where they are not the usual ones."""
    taken = {*LABEL_STUDIOS_OWN, *known.values(), "id", ""}
    others = [header for header in headers if header not in taken]
    found = {}
    images = [header for header, cell in zip(headers, row, strict=False) if header in others and is_image(cell)]
    if "path" not in known and len(images) == 1:
        found["path"] = images[0]
    controls = [header for header in others if header not in images]
    if USUAL_CONTROL in controls:
        controls = [USUAL_CONTROL]
    if "label" not in known and controls:
        require(len(controls) == 1, f"the label may be in {' or '.join(controls)}. Rename the right one to {CONTROL}.")
        found["label"] = controls[0]
    return found


def is_image(value: object) -> bool:
    return isinstance(value, str) and bool(IMAGE_ADDRESS.match(value))


def header_name(cell: str) -> str:
    """As `COLUMNS` spells it.

    >>> header_name("*File name:")
    'file_name'
    """
    start = cell[:40]  # longer than any header, while a cell may hold a whole picture
    return re.sub(r"[ -]", "_", canonical(start).strip("*:#' "))
