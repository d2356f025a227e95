"""Finds where a daemon reads its demand, and measures how its machines follow that."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from simkit.scaffold.draft import Draft, Source
from simkit.scaffold.needs import meet_later_needs, meet_needs
from simkit.scaffold.shapes import Shape
from simkit.scaffold.trials import CRON_PERIOD_S, LONGEST_WAIT_S, Trial, Trials

_HIGH = {"number": 100_000, "repeated": 1_000}
_QUIET_S, _LEAST_SETTLE_S, _FEW_EVENTS = 1800, 3600, 300
_SMALL_FLEET = 3


def find_demand(trials: Trials, draft: Draft, first: Trial) -> Draft | None:
    """A file is tried in place of the project's copy, and only if no request holds the demand."""
    files = [it for it in first.reads_s if not it.method and it.place not in trials.written]
    files.sort(key=lambda it: -len(first.reads_s[it]))
    found = _best_amount(trials, draft, first)
    for file in files[:8] if found is None else ():
        if found := _best_amount(trials, *_with_file(trials, draft, file)):
            break
    return found


def _with_file(trials: Trials, draft: Draft, file: Source) -> tuple[Draft, Trial]:
    other = replace(
        draft,
        environment=dict(draft.environment),
        sources={**draft.sources, file: Shape()},
        files=[it for it in draft.files if it != file.place],
    )
    return other, meet_needs(trials, other)


def _best_amount(trials: Trials, draft: Draft, first: Trial) -> Draft | None:
    """The one that adds most machines. Of equals, that which is read most often."""
    sources = sorted(draft.sources, key=lambda it: -len(first.reads_s.get(it, ())))
    amounts = [amount for it in sources for amount in draft.sources[it].amounts()]
    best, most = None, 0
    for filler in (0, 1, _SMALL_FLEET) if len(amounts) > 1 else (0,):
        for amount in amounts:
            tried = replace(draft, demand=amount, filler=filler)
            low, high = (
                _last(trials.run(tried, [it], LONGEST_WAIT_S, most_events=_FEW_EVENTS))
                for it in (0, _HIGH[amount.kind])
            )
            if high - low > most:
                best, most = tried, high - low
        if most > 1:
            break
    return best


def _last(trial: Trial) -> int:
    return trial.machines[-1] if trial.machines else 0


def shrinks(trials: Trials, draft: Draft) -> bool:
    assert draft.demand is not None
    trial = trials.run(draft, [_HIGH[draft.demand.kind], 0], LONGEST_WAIT_S)
    return _last(trial) < max(trial.machines, default=0)


def measure(trials: Trials, draft: Draft) -> None:
    """Fill in the subject's settings, or say why they would have a correct daemon fail."""
    assert draft.demand is not None and draft.demand_source is not None
    high = _HIGH[draft.demand.kind]
    meet_later_needs(trials, draft, [high, 0])
    idle = trials.run(draft, [0], LONGEST_WAIT_S, most_events=10 * _FEW_EVENTS)
    reads_s = idle.reads_s.get(draft.demand_source, [])
    gaps_s = [later - earlier for earlier, later in itertools.pairwise(reads_s)]
    is_cron = idle.has_exited and not idle.problem
    period_s = CRON_PERIOD_S if is_cron else max(round(max(gaps_s, default=0)), 1)
    quiet_s = max(_QUIET_S, 3 * period_s)
    full = _at_full_demand(trials, draft, high, quiet_s)
    least, most = _last(idle), _last(full)
    draft.settings |= {"scales": "pods"} if full.kind == "pod" else {}
    draft.settings |= {"min_machines": least} if least else {}
    draft.settings |= {"max_machines": most, "period_s": period_s}
    draft.settings |= {"restart_s": period_s} if is_cron else {}
    if not gaps_s:
        draft.unfinished = f"it reads {draft.demand_source} only once"
    elif not least < most <= trials.most_machines:
        draft.unfinished = (
            f"it shows no maximum of {trials.most_machines} or less, which is all that the "
            "model's account holds. Give it a lower one, or a --model with a higher quota"
        )
    else:
        enough_s = 2 * max(full.waits_s, default=0) + 2 * period_s
        count = functools.cache(lambda it: _last(trials.run(draft, [it], enough_s)))
        first = _threshold(count, least + 1, high)
        step = _threshold(count, least + 2, high) - first if most > least + 1 else first
        _fit(trials, draft, (least, most), first, step, quiet_s)


def _at_full_demand(trials: Trials, draft: Draft, high: int, quiet_s: float) -> Trial:
    """If a variable sets a maximum that the model has no room for, it is lowered."""
    full = trials.run(draft, [high], quiet_s)
    for name, default in list(trials.variables.items()):
        if _last(full) > trials.most_machines and str(default).isdecimal():
            lowered = replace(draft, environment={name: str(_SMALL_FLEET)} | draft.environment)
            if _last(tried := trials.run(lowered, [high], quiet_s)) == _SMALL_FLEET:
                draft.environment, full = lowered.environment, tried
    return full


def _threshold(count: Callable[[int], int], machines: int, high: int) -> int:
    """The least demand that gets so many."""
    top = next((2**n for n in range(high.bit_length()) if count(2**n) >= machines), high)
    return bisect.bisect_left(range(top), machines, top // 2, key=count)


def _fit(
    trials: Trials, draft: Draft, limits: tuple[int, int], first: int, step: int, quiet_s: float
) -> None:
    """A round formula is tried first. Then the least demands, which more daemons shrink to."""
    least, most = limits
    low, offset = least + 1, first - step * (least + 1)
    times = "machines" if step == 1 else f"{step} * machines"
    demands = [low, most, most + 2, low, 0]
    expected = [min(max(it, least), most) for it in demands]
    for amount in (times, f"max({times} + {offset}, 0)".replace("+ -", "- ")):
        draft.amount = amount
        rise = trials.run(draft, demands[:3], quiet_s)
        whole = trials.run(draft, demands, LONGEST_WAIT_S, expected=expected)
        made = [kind for kind, _ in rise.made].count(rise.kind)
        kept = whole.machines if rise.machines == expected[:3] else rise.machines
        if kept == expected and made <= most:
            needed_s = 3 * most * max(whole.waits_s, default=0)
            draft.settings["settle_s"] = _LEAST_SETTLE_S * math.ceil(needed_s / _LEAST_SETTLE_S)
            return
    seen = f"kept {kept} machines where {expected} were meant"
    if made > most:
        seen = f"made {made} machines in order to keep {most}"
    draft.amount = times if step else "machines"
    draft.unfinished = (
        f"with no fault, it {seen}. That is a bug, or a guess is wrong. {whole.problem}".strip()
    )
