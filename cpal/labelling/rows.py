"""One row of a label file, whatever the file's format."""

from dataclasses import dataclass
from typing import Any

from cpal.labelling.classes import canonical
from cpal.labelling.project import ID


@dataclass(frozen=True)
class Row:
    """One answer as it was written. A blank label is no answer."""

    place: str
    """Where it is in the file, for error messages."""
    id: str = ""
    path: str = ""
    """Or Label Studio's URL of the image."""
    label: str = ""
    source: str = ""
    annotator: str = ""
    created: str = ""
    """When Label Studio's annotation was made."""
    time: str = ""
    """When it was last changed."""
    batch: str = ""
    sheet: str = ""
    """The mark that sheet.html gave it: see `origins.SHEET_MARK`."""
    is_exported: bool = False
    """It has the columns of cpal's exports, so its author may have seen the model's label."""

    @staticmethod
    def of(place: str, label: str, cells: dict[str, str]) -> Row:
        """From the other cells of a table's row, by the fields of `columns.COLUMNS`."""
        kept = {field: cell for field, cell in cells.items() if field != "suggestions"}
        return Row(place, label=label, is_exported="source" in cells or "suggestions" in cells, **kept)

    @property
    def cpal_id(self) -> tuple[str, int] | None:
        """The project's code and the item, unless the id is missing or another program's."""
        match = ID.fullmatch(canonical(self.id).lstrip("'"))
        return (match[1], int(match[2])) if match else None

    @property
    def is_answer(self) -> bool:
        """The model's own labels in an export must never come back as a person's."""
        return bool(self.label) and canonical(self.source) != "model"


def cell_text(value: Any) -> str:
    """A cell as a person typed it. A workbook stores the whole number 1 as 1.0."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
