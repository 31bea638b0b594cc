"""An answer, and where it comes from."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Origin:
    """What speaks in a row of a file, and may speak again: the file, one browser's sheet, or one annotation."""

    name: str
    version: str = ""
    """It sorts later in a later save of a sheet or an annotation. A plain file has none."""
    wording: str = ""
    """The label as it was written, in `canonical` form."""
    is_sheet: bool = False
    """Then a new origin is another browser, and never a copy."""
    was_added: bool = False
    """The very same file has been added before, under any name."""


@dataclass(frozen=True)
class Answer:
    """What one person says of an item."""

    item: int
    label: int | None
    """The id of a class; None is "can't tell"."""
    person: str = ""
    batch: int | None = None
    """The number of the batch that asked, if it is known."""
    blind: bool = True
    """False if it was given in an export, beside the model's labels."""
    origin: Origin | None = field(default=None, compare=False)
    """None for an answer that is given as data."""
