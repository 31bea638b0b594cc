"""Save figures that hold users' names, in whatever script those are written."""

from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from cpal.writing import atomic


def save_figure(figure: Figure, path: Path) -> None:
    """Save in the format of the path's suffix, with every character of its text legible."""
    for text in figure.findobj(Text):
        _make_legible(text)
    with matplotlib.rc_context({"pdf.fonttype": 42}), atomic(path) as scratch:  # journals refuse Type 3 fonts
        figure.savefig(scratch, dpi=130)


def _make_legible(text: Text) -> None:
    """Take each character that the text's font lacks from another installed font, or else spell it as its code."""
    text.set_parse_math(False)  # a $ in a name is no formula
    font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    for character in dict.fromkeys(text.get_text().replace("\n", "")):
        if font.get_char_index(ord(character)):
            continue
        family = _family_with(character)
        if family is None:
            code = character.encode("unicode_escape").decode()
            text.set_text(text.get_text().replace(character, code))
        elif family not in text.get_fontfamily():
            text.set_fontfamily([*text.get_fontfamily(), family])


@cache
def _family_with(character: str) -> str | None:
    """The first installed font family that has the character."""
    if not character.isprintable():
        return None
    regular = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    # A last-resort font has every character, as a box.
    families = {font.name for font in regular if "lastresort" not in font.name.lower().replace(" ", "")}
    for family in sorted(families):
        file = font_manager.findfont(font_manager.FontProperties(family=[family]))
        if font_manager.get_font(file).get_char_index(ord(character)):
            return family
    return None
