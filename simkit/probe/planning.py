"""Which faults to try, given the calls that a command has been seen to make."""

from collections import Counter
from collections.abc import Iterator, Sequence

from simkit.faults.kinds import Fault, Injection, Point
from simkit.probe.cases import ProbeCase, sigint
from simkit.probe.stories import Story

_SIGNALS = (Fault.SIGTERM, sigint)
# Those that find the most come first, but for a failed boot, which takes the longest.
_AT_EVERY_CALL = (
    *(Fault.BOOT_FAILURE, Fault.LOST_REPLY, Fault.KILL_AFTER, Fault.ERROR, Fault.NO_CAPACITY),
    *(Fault.DISK_ERROR, Fault.POWER_FAILURE),
)
# For these, the first call of each operation will do.
FAULTS = (
    *_AT_EVERY_CALL,
    *(Fault.KILL, Fault.RATE_LIMIT, Fault.REFUSED, *_SIGNALS, Fault.STALE_READ, Fault.DISK_FULL),
)
# Before the first write there is nothing to clean up, and nothing to be stale about.
_AFTER_A_WRITE = (Fault.KILL, *_SIGNALS, Fault.STALE_READ, Fault.POWER_FAILURE)
_POLLS_WITH_FAULTS = 2


def of_first_runs(clean: Sequence[Point]) -> Iterator[ProbeCase]:
    return _cases(_singles(clean, 0), "again")


def of_second_runs(twice: Sequence[Point]) -> Iterator[ProbeCase]:
    """Here an error must not be read as "gone"."""
    return _cases(_singles(twice, 1), "again")


def of_teardowns(clean: Sequence[Point]) -> Iterator[ProbeCase]:
    return _cases(_singles(clean, 1), "down")


def of_abandoned_runs(clean: Sequence[Point]) -> Iterator[ProbeCase]:
    """`down` comes after a run that got half way."""
    halting = (Fault.LOST_REPLY, Fault.KILL_AFTER, sigint, Fault.ERROR, Fault.DISK_ERROR)
    for it in _singles(clean, 0):
        if it.fault in halting and _follows_a_write(it, _of_run(clean, 0)):
            yield ProbeCase(faults=(it,), story="abandoned", silence="504")


class Recoveries:
    """Aims a second fault at the calls that a first one led to."""

    def __init__(self, clean: Sequence[Point]) -> None:
        self._clean = clean
        self._enough_alone: set[tuple[Fault, str]] = set()

    def note_failure(self, case: ProbeCase) -> None:
        if len(case.faults) == 1:
            self._enough_alone.add((case.faults[0].fault, case.faults[0].operation))

    def is_needless(self, case: ProbeCase) -> bool:
        """Its second fault has been seen to break a rule with no first."""
        return any((it.fault, it.operation) in self._enough_alone for it in case.faults[1:])

    def after(self, case: ProbeCase, points: Sequence[Point]) -> Iterator[ProbeCase]:
        if len(case.faults) != 1 or case.story == "abandoned":
            return
        (first,) = case.faults
        places = [it.place for it in points]
        if (place := first.place) not in places:
            return
        struck, *later = points[places.index(place) :]
        is_in_doubt = first.fault in (Fault.LOST_REPLY, Fault.KILL_AFTER) and _writes(struck)
        usual = Counter(it.operation for it in _of_run(self._clean, int(case.story == "down")))
        written = _written_addresses(self._clean)
        for point in (it for it in _without_long_polls(later) if not _is_aside(it, written)):
            if point.step == first.step:
                is_new = point.nth >= usual[point.operation] and point.operation != first.operation
                is_retry = first.fault is Fault.ERROR and _writes(struck) and _writes(point)
                is_wanted = is_new or is_in_doubt or is_retry
            else:
                is_typical = first.fault is Fault.KILL_AFTER or case.silence == "504"
                is_wanted = is_in_doubt and is_typical and (case.story, point.step) == ("again", 1)
            for fault in _second_faults(point, first) if is_wanted else ():
                second = Injection(fault, point.step, point.operation, point.nth)
                yield ProbeCase(faults=(first, second), story=case.story, silence=case.silence)


def _second_faults(point: Point, first: Injection) -> list[Fault]:
    if Fault.NO_CAPACITY in point.possible:
        return [Fault.LOST_REPLY]
    wanted = [Fault.ERROR, Fault.DISK_ERROR] + [Fault.STALE_READ] * (point.step == first.step)
    return [fault for fault in wanted if fault in point.possible]


def _cases(singles: Sequence[Injection], story: Story) -> Iterator[ProbeCase]:
    for it in singles:
        yield ProbeCase(faults=(it,), story=story)
        if it.fault is Fault.LOST_REPLY:
            yield ProbeCase(faults=(it,), story=story, silence="504")


def _singles(whole: Sequence[Point], step: int) -> list[Injection]:
    """Each pairing of fault and operation has a turn before any has a second."""
    points = _of_run(whole, step)
    written = _written_addresses(whole)
    turns: Counter[tuple[Fault, str]] = Counter()
    found: list[tuple[int, int, int, Injection]] = []
    for point in _without_long_polls(points):
        is_aside = _is_aside(point, written)
        for rank, fault in enumerate([Fault.ERROR] if is_aside else FAULTS):
            single = Injection(fault, point.step, point.operation, point.nth)
            if fault in point.possible and _can_matter(single, point, points):
                turn = turns[fault, point.operation]
                turns[fault, point.operation] += 1
                is_at_each = fault in _AT_EVERY_CALL or (fault is Fault.KILL and _is_on_disk(point))
                if not turn or (is_at_each and not is_aside):
                    found.append((turn + is_aside, rank, len(found), single))
    return [it[-1] for it in sorted(found)]


def _written_addresses(points: Sequence[Point]) -> set[str]:
    return {it.operation.partition(" ")[2] for it in points if _writes(it)} - {""}


def _is_aside(point: Point, written: set[str]) -> bool:
    """A read of what the command never changes, such as a catalog. One error there will do."""
    _, is_request, address = point.operation.partition(" ")
    is_related = any(address.startswith(it) or it.startswith(address) for it in written)
    return bool(is_request) and not (is_related or _writes(point))


def _is_on_disk(point: Point) -> bool:
    return point.operation.startswith("disk.")


def _can_matter(single: Injection, point: Point, points: Sequence[Point]) -> bool:
    if single.fault is Fault.BOOT_FAILURE:
        return Fault.NO_CAPACITY in point.possible
    if single.fault is Fault.POWER_FAILURE and point.operation in ("disk.stat", "disk.list"):
        return False
    if single.fault is Fault.KILL and (_is_on_disk(point) or (point.step, point) == (0, points[0])):
        return True  # It may hold a lock, or have noted what it means to do.
    return single.fault not in _AFTER_A_WRITE or _follows_a_write(single, points)


def _without_long_polls(points: Sequence[Point]) -> Iterator[Point]:
    """Those of a real process count as one already, and are offered no pause."""
    repeats, previous = 0, None
    for point in points:
        is_poll = Fault.PAUSE in point.possible and not _writes(point)
        repeats = repeats + 1 if is_poll and (point.step, point.operation) == previous else 0
        previous = point.step, point.operation
        if repeats < _POLLS_WITH_FAULTS:
            yield point


def _of_run(points: Sequence[Point], step: int) -> list[Point]:
    return [it for it in points if it.step == step]


def _writes(point: Point) -> bool:
    is_request = " " in point.operation
    is_read = point.operation.startswith(("GET ", "HEAD "))
    return Fault.KILL_AFTER in point.possible or (
        is_request and not is_read and point.possible == {Fault.LOST_REPLY}
    )


def _follows_a_write(single: Injection, points: Sequence[Point]) -> bool:
    """Or is at one that takes effect."""
    has_written = False
    for point in points:
        if (point.operation, point.nth) == (single.operation, single.nth):
            return has_written or (_writes(point) and single.fault is not Fault.ERROR)
        has_written |= _writes(point)
    return False
