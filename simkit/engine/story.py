"""Boils a failing run down to the few events that matter."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from simkit.engine import timeline
from simkit.engine.causes.listings import id_of, ids_in
from simkit.engine.outcome import StoryLine
from simkit.kernel.history import Event
from simkit.ports import Page

MAX_EVENTS = 15
_NEVER_TOLD = ("send", "reply", "stuck")
_DISK_CHANGES = ("create", "truncate", "write", "rename", "remove", "commit")
# What a driver sees of a run from outside. The last of them explain a rule that is about them.
_OBSERVED = ("status", "close", "callback", "logged")
# A thing that happens this often is a timer or a retry. Any fewer may be the bug itself.
_ROUTINE_TIMES = 4
_NEVER_FOLDED = ("disk", "process")
_WORD_WITH_A_DIGIT = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]+")
_WORD = re.compile(r"[\w.-]*\w")
_DATABASE = re.compile(r"\.(db|sqlite)\d?$")
# When a story is too long, lines go in this order. Essential lines are only ever elided.
_COLOUR, _READS, _DISK, _ESSENTIAL, _EVIDENCE = range(5)


@dataclass
class _Candidate:
    event: Event
    weight: int
    parts: list[str]
    alike_before: int = 0


def _weight(event: Event, has_faults: bool) -> int | None:
    if event.kind in _NEVER_TOLD:
        return None
    if event.kind == "disk":
        operation, path = event.data
        if operation not in (*_DISK_CHANGES, "read") or path.endswith(".lock"):
            return None
        return _READS if operation == "read" else _DISK
    if event.kind == "effect":
        return _ESSENTIAL if event.data.writes or event.data.error else _READS
    if event.kind in _OBSERVED:
        return _DISK
    if event.kind in ("request", "command"):
        return _COLOUR
    if event.kind == "end":
        return _COLOUR if event.data.status == "ok" else _DISK
    if event.kind == "calm":
        return _DISK if has_faults else None
    if event.kind == "start":
        return _COLOUR if event.text == "starts" else _DISK
    return None if event.kind == "audit" else _ESSENTIAL


def _database_chatter(history: Sequence[Event]) -> set[Event]:
    """A database's events tell of a race, of a crash, or of a run in which little else happens."""
    on_disk = [event for event in history if event.kind == "disk"]
    paths = {it.data[1] for it in on_disk if it.data[0] == "commit" or _DATABASE.search(it.data[1])}
    chatter = {event for event in on_disk if event.data[1] in paths}
    writers = {event.actor for event in chatter if event.data[0] == "commit"} - {"scenario"}
    if len(writers) > 1 or not any(event.kind in ("effect", "request") for event in history):
        return set()
    last_commit = None
    for event in history:
        if event.kind == "disk" and event.data[0] == "commit":
            last_commit = event
        elif event.kind == "process" and last_commit is not None:
            chatter.discard(last_commit)
    return chatter


def _lines(history: Sequence[Event], remarks: Mapping[Event, str]) -> list[_Candidate]:
    chatter = _database_chatter(history)
    observers = {event.actor for event in history if event.kind == "start" and not event.data}
    has_faults = any(event.kind == "fault" for event in history)
    lines: list[_Candidate] = []
    is_routine: dict[str, bool] = {}
    for event in history:
        weight = None if event in chatter else _weight(event, has_faults)
        if event is history[-1] or event in remarks:
            weight = _EVIDENCE if event in remarks else _ESSENTIAL
        if event.kind == "start" and weight == _DISK and is_routine.get(event.actor):
            weight = _COLOUR  # Its last run ended quietly, as a script under cron does.
        if event.kind in ("start", "process"):
            is_routine[event.actor] = event.kind == "start"
        elif event.kind == "fault":
            is_routine.clear()
        if event.kind == "stuck" or weight is None:
            continue
        if event.actor in observers and event is not history[-1]:
            continue
        last = lines[-1] if lines else None
        alike = last and (last.event.actor, last.event.kind) == (event.actor, event.kind)
        alike = alike and last and not (remarks.get(event) or remarks.get(last.event))
        if last and alike and (event.kind == "disk" or event.text == last.event.text):
            last.parts.append(event.text)
            if weight > last.weight:
                last.event, last.weight = event, weight
        else:
            lines.append(_Candidate(event, weight, [event.text]))
    return lines


def _fold_routine(lines: list[_Candidate], weight: int, message: str) -> list[_Candidate]:
    """Of many lines that differ only in numbers and ids, the first and the last stay.

    The commonest go first, until the story fits. An id that `message` names sets a line apart.
    """
    named = set(_WORD_WITH_A_DIGIT.findall(message))
    groups: dict[tuple[str, str, str], list[_Candidate]] = {}
    for line in lines:
        if line.weight == weight and (event := line.event).kind not in _NEVER_FOLDED:
            shape = _WORD_WITH_A_DIGIT.sub(lambda it: it[0] if it[0] in named else "", event.text)
            groups.setdefault((event.actor, event.kind, shape), []).append(line)
    folded: set[int] = set()
    for group in sorted(groups.values(), key=len, reverse=True):
        if len(group) >= _ROUTINE_TIMES and len(lines) - len(folded) > MAX_EVENTS:
            group[-1].alike_before = sum(len(line.parts) for line in group[1:-1])
            folded.update(map(id, group[1:-1]))
    return [line for line in lines if id(line) not in folded]


def _concerned(history: Sequence[Event], message: str) -> set[str]:
    """The ids of the resources that the message or any call names."""
    calls = (event for event in history if event.kind == "effect")
    return set(_WORD.findall(message)).union(*map(ids_in, calls))


def _without_bystanders(event: Event, concerned: set[str]) -> str:
    """In a listing they would crowd out the rows that matter."""
    page = event.data.result if event.kind == "effect" else None
    if not isinstance(page, Page) or not event.text.endswith(str(page)):
        return event.text
    rows = tuple(item for item in page.items if id_of(item) in concerned or not id_of(item))
    if not (others := len(page.items) - len(rows)):
        return event.text
    count = f"{others} other{'s' if others > 1 else ''}"
    shown = str(Page(rows))[:-1] + f" and {count}]" if rows else f"[{count}]"
    more = " and another page" if page.next_cursor else ""
    return event.text.removesuffix(str(page)) + shown + more


def _told(line: _Candidate, remark: str, where: str, concerned: set[str]) -> StoryLine:
    event, parts = line.event, list(dict.fromkeys(line.parts))
    text = _without_bystanders(event, concerned)
    if len(line.parts) > 1:
        text += f" ({len(line.parts)} times)"
    if event.kind == "disk":
        text = ", ".join(_without_repeated_paths(parts))
    if line.alike_before:
        text += f" (after {line.alike_before} more like it)"
    return timeline.line_of(event, f"{text} ({remark})" if remark else text, where)


def _without_repeated_paths(parts: Sequence[str]) -> Iterator[str]:
    previous = None
    for part in parts:
        verb, _, path = part.replace("commits to ", "commits ", 1).partition(" ")
        source, arrow, target = path.partition(" to ")
        yield f"{verb} it{arrow}{target}" if source == previous else part
        previous = source


def tell(
    history: Sequence[Event],
    message: str,
    remarks: Mapping[Event, str] | None = None,
    place_of: timeline.Places = timeline.innermost_place,
) -> tuple[tuple[StoryLine, ...], int]:
    """At most MAX_EVENTS lines, and how many essential ones did not fit.

    The events in `remarks` are evidence, and are the last to go.
    """
    remarks = remarks or {}
    lines = _lines(history, remarks)
    for weight in (_COLOUR, _READS, _DISK):
        lines = _fold_routine(lines, weight, message)
        # Oldest first: what happened just before the failure explains it best.
        for line in [line for line in lines if line.weight == weight]:
            if len(lines) > MAX_EVENTS:
                lines.remove(line)
    lines = _fold_routine(lines, _ESSENTIAL, message)
    omitted = max(0, len(lines) - MAX_EVENTS)
    by_worth = sorted(lines[:-1], key=lambda line: (line.event.kind == "fault", line.weight))
    for line in by_worth[:omitted]:
        lines.remove(line)
    concerned = _concerned(history, message)
    told = (_told(it, remarks.get(it.event, ""), place_of(it.event), concerned) for it in lines)
    return tuple(told), omitted
