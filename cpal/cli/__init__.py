"""The `cpal` command. A sub-command imports what it needs only when it runs, so that the quick ones stay quick.

Typer shows each sub-command's docstring and the `help` of its arguments as its `--help`.
"""

import io
import os
import sys

import typer

from cpal.cli import experiments, labelling
from cpal.errors import CpalError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(labelling.app)
app.add_typer(experiments.app)


@app.callback()
def _commands() -> None:
    """Label a few of your images, and let a model label the rest at an error rate that you choose.

    \b
    cpal label PROJECT --images FOLDER     one page, from the first image to the export

    \b
    Or batch by batch, with files that can be mailed:
    1. cpal init PROJECT --images FOLDER --classes cat,dog
    2. cpal next PROJECT --max-error 0.05     then label its sheet.html, and save the CSV
    3. cpal add PROJECT FILE                  repeat 2 and 3 until the folder is done
    4. cpal export PROJECT labels.csv --max-error 0.05

    Experiments start with `python -m cpal.train`.
    """


def _allow_any_name() -> None:
    """Under an ASCII locale Python can neither read an accent in an argument, nor open a file that has one."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal cannot show


def main() -> None:
    _allow_any_name()
    try:
        app()
    except (CpalError, OSError) as error:
        sys.exit(f"error: {error}")
