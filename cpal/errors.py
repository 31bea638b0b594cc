"""The errors that cpal shows to a person without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_OPTIONS_LISTED = 30


class CpalError(Exception):
    """The base of cpal's own errors. The commands print its message, and no traceback.

    Args:
        message: the cause and the remedy, in a sentence or two.

    Example:
        >>> issubclass(InputError, CpalError) and issubclass(SolverError, CpalError)
        True
    """


class InputError(CpalError, ValueError):
    """An argument, a setting or a file cannot be used. It is also a `ValueError`.

    Args:
        message: what was wrong, and what to give instead.

    Example:
        >>> import cpal
        >>> try:
        ...     cpal.set_metrics([True, False], labels=[0, 1])
        ... except cpal.errors.InputError as error:
        ...     print(error)
        sets must have the shape (items, classes), got (2,).
    """


class SolverError(CpalError, RuntimeError):
    """No method solved a quadratic programme to its tolerance. It is also a `RuntimeError`.

    Args:
        message: how far the best answer was from the optimum.

    Example:
        >>> import cpal, torch
        >>> try:
        ...     weights = cpal.solve_box_qp(torch.eye(2), torch.ones(2))
        ... except cpal.errors.SolverError:
        ...     weights = None
    """


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_positive(settings: object, *names: str) -> None:
    """Raise `InputError` for the first of the named attributes that is not above 0."""
    for name in names:
        value = getattr(settings, name)
        require(value > 0, f"{name} must be above 0, got {value}.")


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence that offers the option nearest to a misspelt word, or all of them if none is near.

    >>> suggest("trails", ["seed", "trials"])
    'Did you mean trials?'
    """
    known = sorted(options)
    nearest = get_close_matches(word, known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    if len(known) > MAX_OPTIONS_LISTED:
        [least_far] = get_close_matches(word, known, n=1, cutoff=0)
        return f"The nearest is {least_far}."
    return f"Choose from: {', '.join(known)}."
