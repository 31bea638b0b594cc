"""Save figures that hold users' names, in whatever script those are written."""

from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from cpal.writing import atomic


def save_figure(figure: Figure, path: Path) -> None:
    for text in figure.findobj(Text):
        _make_legible(text)
    with matplotlib.rc_context({"pdf.fonttype": 42}), atomic(path) as scratch:  # journals refuse Type 3 fonts
        figure.savefig(scratch, dpi=130)


def _make_legible(text: Text) -> None:
    """A character that its font lacks comes from another installed font, or else is spelt as its code."""
    text.set_parse_math(False)
    own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    for character in dict.fromkeys(text.get_text().replace("\n", "")):
        if own.get_char_index(ord(character)):
            continue
        if family := _family_with(character):
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), family])))
        else:
            text.set_text(text.get_text().replace(character, character.encode("unicode_escape").decode()))


@cache
def _family_with(character: str) -> str | None:
    if not character.isprintable():
        return None
    regular = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    # A last-resort font has every character, as a box.
    for family in sorted({font.name for font in regular if "lastresort" not in font.name.lower().replace(" ", "")}):
        file = font_manager.findfont(font_manager.FontProperties(family=[family]))
        if font_manager.get_font(file).get_char_index(ord(character)):
            return family
    return None
