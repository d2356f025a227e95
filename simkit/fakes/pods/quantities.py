"""Resource quantities such as "500m" and "4Gi": their values, and how the server writes them."""

import functools
import math
import re
from fractions import Fraction

from simkit.ports import InvalidRequest

_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?=\.?[0-9])(?P<whole>[0-9]{0,30})(?:\.(?P<part>[0-9]{0,30}))?"
    r"(?P<unit>[numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2}|)"
)
_DECIMAL_UNITS = {3 * place - 9: unit for place, unit in enumerate([*"num", "", *"kMGTPE"])}
_POWERS_OF_TEN = {unit: power for power, unit in _DECIMAL_UNITS.items()}
_BINARY_UNITS = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


@functools.lru_cache(maxsize=256)
def value_of(text: str) -> Fraction:
    """Rounded up to a thousandth, as the server does for a pod."""
    exact = _exact(_parsed(text))
    return Fraction(math.ceil(abs(exact) * 1000), -1000 if exact < 0 else 1000)


@functools.lru_cache(maxsize=256)
def canonical(text: str) -> str:
    """So "0.5" comes back as "500m", and "1024Mi" as "1Gi"."""
    match, value = _parsed(text), value_of(text)
    unit = match["unit"]
    if value == 0:
        return "0"
    if value == _exact(match) and _is_kept_as_written(match):
        return match[0]
    if unit.endswith("i") and abs(value) >= 1024 and value.denominator == 1:
        place = max(p for p in range(len(_BINARY_UNITS)) if value % 1024**p == 0)
        return _parsed(f"{value / 1024**place}{_BINARY_UNITS[place]}")[0]
    power = max(p for p in _DECIMAL_UNITS if value % Fraction(10) ** p == 0)
    is_exponent = unit not in _POWERS_OF_TEN and unit not in _BINARY_UNITS
    suffix = f"e{power}" if is_exponent and power else _DECIMAL_UNITS[power]
    # One that has too many digits to be read back is refused here, before it is stored.
    return _parsed(f"{value / Fraction(10) ** power}{suffix}")[0]


def _parsed(text: str) -> re.Match[str]:
    if match := _QUANTITY.fullmatch(str(text)):
        return match
    raise InvalidRequest(f"{text!r} is not a quantity")


def _exact(match: re.Match[str]) -> Fraction:
    number = Fraction(f"{match['sign']}0{match['whole']}.{match['part'] or 0}")
    if match["unit"].endswith("i"):
        return number * Fraction(1024) ** _BINARY_UNITS.index(match["unit"])
    return number * Fraction(10) ** _power_of_ten(match["unit"])


def _power_of_ten(unit: str) -> int:
    return _POWERS_OF_TEN[unit] if unit in _POWERS_OF_TEN else int(unit[1:])


def _is_kept_as_written(match: re.Match[str]) -> bool:
    """The server's parser takes these for canonical already, even "+1" and "1.500"."""
    whole, part = match["whole"].lstrip("0"), match["part"] or ""
    if not whole:
        return False
    if match["unit"].endswith("i"):
        return not part and int(whole) % 8 != 0
    power = _power_of_ten(match["unit"]) - len(part)
    return power % 3 == 0 and not (whole + part).endswith("000")
