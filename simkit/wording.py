"""Phrases that messages share."""

from collections.abc import Sequence


def listed(things: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(things) - most} more" if len(things) > most else ""
    return separator.join(map(str, things[:most])) + more
