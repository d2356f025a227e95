"""Axes and marks as inline SVG, in the page's own colours, which follow light and dark.

A plotting library would take longer to load than most what-ifs take to run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from simkit.report.terminal import printable
from simkit.whatif.kind import Unit
from simkit.whatif.output.formatting import amount, time_unit

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 96, 24, 12, 46
_TIME_TICKS_S = (0, 1, 10, 60, 600, 3600, 21_600, 86_400, 604_800, 2_592_000)
# Each is about 2 across, around the origin.
_MARKERS = {
    "diamond": "M0-1.2 1.2 0 0 1.2-1.2 0z",
    "circle": "M-1 0a1 1 0 0 0 2 0a1 1 0 0 0-2 0",
    "square": "M-.9-.9h1.8v1.8h-1.8z",
    "cross": "M-1-.7-.7-1 0-.3.7-1 1-.7.3 0 1 .7.7 1 0 .3-.7 1-1 .7-.3 0z",
    "tick": "M-.15-1h.3v2h-.3z",
    "line": "M-2-.2h4v.4h-4z",
}
_CHARACTER_WIDTH, _LINE_HEIGHT = 7.2, 14


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    warp: Callable[[float], float] = float

    def share(self, value: float) -> float:
        low, high = self.warp(self.low), self.warp(self.high)
        return min(1.0, max(0.0, (self.warp(value) - low) / (high - low)))


def axis_for(
    label: str,
    values: Sequence[float],
    unit: Unit,
    *,
    whole: bool = False,
    margin: float = 0.1,
    may_warp: bool = True,
) -> Axis:
    """Times that span orders of magnitude get a logarithmic scale, which still has a zero."""
    least, most = min(values, default=0.0), max(values, default=0.0)
    if (
        may_warp
        and unit == "s"
        and most > 60
        and most > 10 * max(float(np.percentile(values, 20)), 1)
    ):
        low, high = -0.3 if least < 3 else least / 2, most * 2
        ticks = {
            float(at_s): amount(at_s, "s", like=at_s * 10 if at_s in (60, 3600, 86_400) else at_s)
            for at_s in _TIME_TICKS_S
            if low <= at_s <= high
        }
        return Axis(label, low, high, ticks, math.asinh)
    room = margin * (most - least) if most - least > 1e-6 * most else max(most / 5, 1)
    low, high = max(least - room, -room / 3), most + room
    size = time_unit(most)[1] if unit == "s" else 1
    power = 10 ** math.floor(math.log10((high - low) / size / 8))
    step = next(power * m for m in (1, 2, 5, 10) if power * m * 8 >= (high - low) / size) * size
    step = max(step, 1) if whole else step
    places = range(math.ceil(max(low, 0) / step), math.floor(high / step) + 1)
    return Axis(label, low, high, {n * step: amount(n * step, unit, like=most) for n in places})


def _marker(shape: str, colour: str, x: float, y: float, size: float, title: str = "") -> Markup:
    return Markup(
        '<path d="{}" transform="translate({:.1f} {:.1f})scale({})" '
        'style="fill:var(--{})">{}</path>'
    ).format(
        *(_MARKERS[shape], x, y, size, colour),
        Markup("<title>{}</title>").format(printable(title)) if title else "",
    )


def legend(entries: Iterable[tuple[str, str, str]]) -> Markup:
    """Each is a label, a shape and a colour."""
    entry = Markup('<span><svg viewBox="-10 -7 20 14" aria-hidden="true">{}</svg>{}</span>')
    items = [entry.format(_marker(s, c, 0, 0, 5), printable(text)[:80]) for text, s, c in entries]
    return Markup('<p class="legend">{}</p>').format(Markup("").join(items))


class Plot:
    """Later marks lie over earlier ones."""

    def __init__(self, x: Axis, y: Axis, height: int = 300) -> None:
        self._x, self._y, self._height = x, y, height
        self._parts: list[Markup] = []
        self._labels: list[tuple[float, float, float]] = []  # The left, right and foot of each.
        foot = height - _BOTTOM
        for at, text in x.ticks.items():
            self.line([(at, y.low), (at, y.high)], "line", 0.6)
            self._text(self._at(at, y.low)[0], foot + 18, text, "middle")
        for at, text in y.ticks.items():
            self.line([(x.low, at), (x.high, at)], "line", 0.6)
            self._text(_LEFT - 8, self._at(x.low, at)[1] + 4, text, "end")
        self.line([(x.low, y.high), (x.low, y.low), (x.high, y.low)], "line", 1)
        self._text((_LEFT + _WIDTH - _RIGHT) / 2, height - 6, x.label, "middle")
        self._text(-(foot + _TOP) / 2, 13, y.label, "middle", turn=-90)

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across, up = _WIDTH - _LEFT - _RIGHT, self._height - _TOP - _BOTTOM
        return _LEFT + across * self._x.share(x), _TOP + up * (1 - self._y.share(y))

    def _path(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join("{:.1f},{:.1f}".format(*self._at(x, y)) for x, y in points)

    def _text(
        self, x: float, y: float, text: str, anchor: str, colour: str = "muted", turn: int = 0
    ) -> None:
        element = Markup(
            '<text x="{:.1f}" y="{:.1f}" text-anchor="{}" transform="rotate({})" '
            'style="fill:var(--{})">{}</text>'
        )
        self._parts.append(element.format(x, y, anchor, turn, colour, printable(text)))

    def line(
        self, points: Iterable[tuple[float, float]], colour: str, width: float = 1.6, dash: int = 0
    ) -> None:
        element = Markup(
            '<polyline points="{}" stroke-width="{}" stroke-dasharray="{}" '
            'style="fill:none;stroke:var(--{})"/>'
        )
        self._parts.append(element.format(self._path(points), width, dash, colour))

    def rule(self, y: float, colour: str) -> None:
        self.line([(self._x.low, y), (self._x.high, y)], colour, 1.2, dash=5)

    def area(self, points: Iterable[tuple[float, float]], colour: str) -> None:
        element = Markup('<polygon points="{}" opacity=".18" style="fill:var(--{})"/>')
        self._parts.append(element.format(self._path(points), colour))

    def mark(
        self, x: float, y: float, shape: str, colour: str, size: float, title: str = ""
    ) -> None:
        """The title is shown when the pointer rests on it."""
        self._parts.append(_marker(shape, colour, *self._at(x, y), size, title))

    def label(self, x: float, y: float, text: str) -> None:
        """It takes the first free corner beside its point, or is left out."""
        (across, down), width = self._at(x, y), _CHARACTER_WIDTH * len(text)
        for foot in (down - 9, down + 19):
            for left in (across + 8, across - 8 - width):
                is_inside = left > _LEFT and left + width < _WIDTH and 10 < foot < self._height - 48
                if is_inside and not any(
                    left < end and start < left + width and abs(foot - other) < _LINE_HEIGHT
                    for start, end, other in self._labels
                ):
                    self._labels.append((left, left + width, foot))
                    is_right = left > across
                    anchor = "start" if is_right else "end"
                    self._text(left if is_right else left + width, foot, text, anchor, "ink")
                    return

    def svg(self) -> Markup:
        name = printable(f"{self._y.label} against {self._x.label}")
        element = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
        return element.format(_WIDTH, self._height, name, Markup("\n").join(self._parts))
