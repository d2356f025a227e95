"""Whole numbers in text that a program wrote, such as an id in a path."""


def whole_number(text: str, max_digits: int = 18) -> int | None:
    """None unless it is plain digits. `int` also takes signs, spaces and other scripts' digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= max_digits else None
