"""The errors that cpal shows to a person without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class CpalError(Exception):
    """A failure whose message names its cause and its remedy."""


class InputError(CpalError, ValueError):
    """An argument, a setting or a file cannot be used."""


class SolverError(CpalError, RuntimeError):
    """No method brought a quadratic programme to its optimum."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_positive(settings: object, *names: str) -> None:
    """Raise `InputError` for the first of the named attributes that is not above 0."""
    for name in names:
        require(getattr(settings, name) > 0, f"{name} must be above 0, got {getattr(settings, name)}.")


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence that offers the nearest option, or all of them.

    >>> suggest("trails", ["seed", "trials"])
    'Did you mean trials?'
    """
    known = sorted(options)
    nearest = get_close_matches(word, known, n=1)
    if not nearest and len(known) > 30:
        return f"The nearest is {get_close_matches(word, known, n=1, cutoff=0)[0]}."
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."
