"""Measure and save figures' text, which holds users' names in whatever script those are written."""

import re
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib import font_manager, style
from matplotlib.figure import Figure
from matplotlib.text import Text

from cpal.writing import atomic

FONT = "DejaVu Sans"
"""It comes with matplotlib, so text has the same width on every machine."""
DPI = 200
POINTS_PER_INCH = 72
SAVING: dict[Any, Any] = {
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.hinting": "none",  # hinting would change the measured widths
}
BREAK_AFTER = r"(?<=[ _/\\])"


def save_figure(figure: Figure, path: Path) -> None:
    """Save in the format of the path's suffix."""
    with atomic(path) as scratch:
        scratch.write_bytes(rendered(figure, path.suffix.removeprefix(".")))


def rendered(figure: Figure, file_format: str) -> bytes:
    """The content of a "png" or "pdf" file, with every character of the figure's text legible."""
    for text in figure.findobj(Text):
        _make_legible(text)
    content = BytesIO()
    with style.context(["default", SAVING]):
        figure.savefig(content, format=file_format, dpi=DPI)
    return content.getvalue()


def text_width(text: str, size: float) -> float:
    """The width in inches of one line, in a font of `size` points."""
    return sum(map(_width_in_figure, text)) * size / POINTS_PER_INCH


def wrapped(text: str, width: float, size: float) -> str:
    """The text in lines of at most `width` inches. Only a word that is wider than a line is broken.

    >>> wrapped("cpal_lr eta_scale=0.5 lam=1", width=1.3, size=8).splitlines()
    ['cpal_lr eta_scale=0.5', 'lam=1']
    """
    lines = [""]
    for word in re.findall(r"\S+ ?", " ".join(text.split())):
        for piece in _pieces(word, width, size):
            if text_width((lines[-1] + piece).rstrip(), size) > width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def code_of(character: str) -> str:
    r"""What stands for a character that cannot be shown.

    >>> print(code_of("照"))
    \u7167
    """
    return character.encode("unicode_escape").decode()


@cache
def character_width(character: str, family: str) -> float | None:
    """In ems. None if the font lacks the character."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    if not font.get_char_index(ord(character)):
        return None
    font.set_size(100, POINTS_PER_INCH)
    return font.load_char(ord(character)).linearHoriAdvance / 2**16 / 100  # FreeType's 16.16 fixed point


def _pieces(word: str, width: float, size: float) -> list[str]:
    """The word, or else its parts, or else their characters: the largest pieces that fit on a line."""
    if len(word) == 1 or text_width(word.rstrip(), size) <= width:
        return [word]
    parts = [part for part in re.split(BREAK_AFTER, word) if part]
    if len(parts) == 1:
        return list(word)
    return [piece for part in parts for piece in _pieces(part, width, size)]


@cache
def _width_in_figure(character: str) -> float:
    family = _family_with(character)
    if family is None:
        return sum(map(_width_in_figure, code_of(character)))
    return character_width(character, family) or 0


def _make_legible(text: Text) -> None:
    """Take each character that the font lacks from another installed font, or else spell it as its code."""
    text.set_parse_math(False)  # a $ in a name is no formula
    for character in dict.fromkeys(text.get_text().replace("\n", "")):
        family = _family_with(character)
        if family is None:
            text.set_text(text.get_text().replace(character, code_of(character)))
        elif family not in (FONT, *text.get_fontfamily()):
            text.set_fontfamily([*text.get_fontfamily(), family])


@cache
def _family_with(character: str) -> str | None:
    """`FONT`, or else the first installed font family that has the character."""
    if not character.isprintable():
        return None
    regular = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    # A last-resort font has every character, as a box.
    families = {font.name for font in regular if "lastresort" not in font.name.lower().replace(" ", "")}
    return next(
        (family for family in (FONT, *sorted(families)) if character_width(character, family) is not None), None
    )
