"""Tables in plain text."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> str:
    """Rows as indented text, with the first column aligned to the left and the others to the right."""
    texts = [list(map(str, row)) for row in rows]
    first_width, *other_widths = (max(map(len, column)) for column in zip(*texts, strict=True))
    lines = []
    for first, *others in texts:
        cells = [first.ljust(first_width)]
        cells += [cell.rjust(width) for cell, width in zip(others, other_widths, strict=True)]
        lines.append("  " + "  ".join(cells))
    return "\n".join(lines)
