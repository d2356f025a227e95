"""Errors that are about how simkit was used, or about simkit itself, and not findings."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A file, name, option or token cannot be used. The message says which and why."""


class KitError(Exception):
    """A fault in simkit itself."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest known word, or all of them."""
    options = sorted(map(str, known))
    by_lower_case = {option.lower(): option for option in options}
    close = [by_lower_case[w] for w in difflib.get_close_matches(word.lower(), by_lower_case, n=1)]
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(options)}."
