"""What each job asks of the cluster: its size, its rank, its team and the pools that suit it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simkit.errors import InputError
from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.nodes import WHOLE
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.workloads.gpu_cells import BOTH
from simkit.whatif.workloads.jobs import Ints, Jobs, Labels, accepted_types
from simkit.wording import listed


@dataclass(eq=False)
class Quota:
    """A team's, in the units of a job's size."""

    own: float
    most: float  # With all that it may borrow.
    used: int = 0


def sizes_of(spec: PoolSpec, jobs: Jobs) -> Ints:
    """A fraction above one GPU takes whole ones."""
    if spec.concurrency:
        return np.full(len(jobs), WHOLE)
    thousandths = np.maximum(np.floor(jobs.gpus * WHOLE + 1e-6), 1).astype(np.int64)
    return np.where(thousandths < WHOLE, thousandths, -(-thousandths // WHOLE) * WHOLE)


def priority_rule(spec: PoolSpec) -> str | list[str]:
    """A column that merely exists does not reorder the queue."""
    if spec.scheduler.priorities is not None:
        return spec.scheduler.priorities
    is_meant = spec.scheduler.preempt or spec.workload.given("priority", "priority_mix")
    return "high-first" if is_meant and spec.workload.priority != "none" else "ignore"


def ranks_of(spec: PoolSpec, jobs: Jobs) -> Ints:
    """0 is served first. A job with no priority comes last."""
    if (rule := priority_rule(spec)) == "ignore":
        return np.zeros(len(jobs), np.int64)
    if jobs.priorities is None:
        raise InputError(
            "scheduler: the jobs have no priorities. Name their column as workload.priority, "
            "or give workload.priority_mix"
        )
    places = {name: _place(name, rule) for name in jobs.priorities.used()}
    if unknown := sorted(name for name, place in places.items() if math.isnan(place)):
        raise InputError(
            f"scheduler.priorities does not rank {listed(unknown)}. "
            'List every priority, the most urgent first, as in ["high", "low"]'
        )
    by_code = [places.get(name, math.inf) for name in jobs.priorities.names]
    return np.asarray(np.unique(by_code, return_inverse=True)[1][jobs.priorities.codes], np.int64)


def _place(name: str, rule: str | list[str]) -> float:
    if not name:
        return math.inf
    try:
        if isinstance(rule, list):
            return [each.casefold() for each in rule].index(name.casefold())
        return -float(name) if rule == "high-first" else float(name)
    except ValueError:
        return math.nan


def quotas_of(spec: PoolSpec, jobs: Jobs) -> tuple[list[Quota | None], Ints]:
    """The quotas, and each job's place among them. Teams that have none share one of 0."""
    if not spec.teams:
        return [None], np.zeros(len(jobs), np.int64)
    if jobs.teams is None:
        raise InputError(
            "teams: the jobs have no teams. Name their column as workload.team, "
            "or give workload.team_mix"
        )
    # A request holds its share of a replica's GPUs.
    unit = WHOLE * (spec.concurrency / spec.all_pools()[0].gpus if spec.concurrency else 1)
    quotas: list[Quota | None] = [Quota(0, math.inf)]
    for team in spec.teams.values():
        extra = math.inf if team.borrow_gpus is None else team.borrow_gpus
        most = team.quota_gpus + (extra if spec.scheduler.borrowing else 0)
        quotas.append(Quota(round(team.quota_gpus * unit, 6), round(most * unit, 6)))
    places = {name.casefold(): place for place, name in enumerate(spec.teams, 1)}
    by_code = np.array([places.get(name.casefold(), 0) for name in jobs.teams.names], np.int64)
    return quotas, by_code[jobs.teams.codes]


def suitable_pools(
    fleets: Sequence[Fleet], jobs: Jobs, sizes: Ints
) -> tuple[list[tuple[Fleet, ...]], Ints]:
    """Each set of pools that can run some job, and each job's place among those sets."""
    types = jobs.gpu_types or Labels(("",), np.zeros(len(jobs), np.int64))
    if not fleets[0].pool.gpu_types:
        _require_one_type(types)
    rooms = sorted({fleet.limits.max * fleet.node_room for fleet in fleets})
    kinds = types.codes * (len(rooms) + 1) + np.searchsorted(rooms, sizes)
    places: dict[tuple[Fleet, ...], int] = {}
    by_kind = np.zeros(kinds.max(initial=0) + 1, np.int64)
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        code, larger_than = divmod(kind, len(rooms) + 1)
        suited = tuple(
            fleet
            for fleet in fleets
            if fleet.limits.max * fleet.node_room in rooms[larger_than:]
            and offers(fleet, types.names[code])
        )
        by_kind[kind] = places.setdefault(suited, len(places))
    return list(places), by_kind[kinds]


def offers(fleet: Fleet, label: str) -> bool:
    wanted, has = accepted_types(label), fleet.pool.gpu_types
    return not wanted or not has or bool(wanted & has)


def _require_one_type(types: Labels) -> None:
    wanted = [each for each in map(accepted_types, types.used()) if each]
    if wanted and all(BOTH in name for name in frozenset.intersection(*wanted)):
        names = sorted({part for each in wanted for name in each for part in name.split(BOTH)})
        raise InputError(
            f"the jobs ask for different GPU types ({listed(names)}), and the pool has none. "
            f'Give each type a table such as [pools.first] with gpu_type = "{names[0]}", or set '
            'workload.gpu_type = "none" if any GPU will do'
        )
