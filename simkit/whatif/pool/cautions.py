"""What a reader of a cluster's figures should be told."""

from collections.abc import Iterator, Mapping

import numpy as np

from simkit.whatif.pool.demand import offers, priority_rule
from simkit.whatif.pool.nodes import WHOLE
from simkit.whatif.pool.outcome import Outcome
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.pool.spec import Pool, PoolSpec
from simkit.whatif.stability import offered_load, why_unstable
from simkit.whatif.statistics import mean_of
from simkit.wording import listed

# A pool that starts empty takes about this many mean durations to fill.
_FILLING_DURATIONS = 3
_MOST_PUT_OFF = 0.1


def instability(simulation: PoolSimulation, outcome: Outcome) -> str | None:
    """Of the whole cluster, and of each set of pools to which some jobs are confined."""
    spec, queue, jobs = simulation.spec, simulation.scheduler.queue, simulation.jobs
    if spec.pool.queue_limit is not None:
        return None
    sizes, lines = np.asarray(queue.size) / WHOLE, np.asarray(queue.line)
    found_a_queue = np.frombuffer(simulation.log.found_a_queue, np.uint8).astype(float)
    noun = {None: "GPUs", 1: "runners"}.get(spec.concurrency, "places")
    everywhere = tuple(simulation.fleets)
    for fleets in dict.fromkeys(
        [everywhere, *(line.fleets for line in queue.lines if line.fleets)]
    ):
        is_confined = [bool(each.fleets) and {*each.fleets} <= {*fleets} for each in queue.lines]
        chosen = np.array(is_confined, bool)[lines]
        capacity = sum(fleet.limits.max * fleet.node_room for fleet in fleets) // WHOLE
        timed, load = chosen & outcome.is_timed, offered_load(jobs, sizes * chosen)
        where = "" if fleets == everywhere else f" in {listed([f.pool.name for f in fleets])}"
        if chosen.any() and (
            why := why_unstable(
                load, capacity, noun + where, outcome.waits_s[timed], found_a_queue[timed]
            )
        ):
            return why
    for name, team in zip(spec.teams, queue.quotas[1:], strict=True):
        chosen = np.array([line.quota is team and bool(line.fleets) for line in queue.lines])[lines]
        if team and chosen.any() and (offered_load(jobs, sizes * chosen) or 0) >= team.most / WHOLE:
            return f"the work of team {name} needs all that its quota allows"
    return None


def cautions(
    simulation: PoolSimulation, values: Mapping[str, float], is_unstable: bool
) -> Iterator[str]:
    spec, jobs = simulation.spec, simulation.jobs
    yield from _rejections(simulation)
    if simulation.log.displaced:
        yield "Some jobs that were running when the window opened found no room."
    if simulation.is_given_up:
        yield "The policy left jobs waiting with no machine for them, so the run was ended."
    if values["gpu_hours_waiting"] > _MOST_PUT_OFF * values["gpu_hours"] and not is_unstable:
        yield "Over a tenth of the work still waits when the period ends, and is not in the cost."
    if spec.concurrency and spec.kind == "runner-pool" and (jobs.gpus > 1).any():
        yield "Each job takes one runner, whatever its GPUs; pool.gpus_per_node packs them."
    is_packed = not spec.concurrency and any(fleet.pool.gpus > 1 for fleet in simulation.fleets)
    if is_packed and spec.workload.trace and (jobs.gpus == 1).all():
        yield "Every job has one GPU. If a column says otherwise, name it as workload.gpus."
    is_steady = jobs.nominal_load is not None and spec.workload.warmup_s is None
    if is_steady and jobs.warmup_s < _FILLING_DURATIONS * mean_of(jobs.duration_s):
        yield (
            "The warm-up is too short for the pool to fill, so waits and utilisation are low. "
            "Simulate more jobs, or set workload.warmup_s."
        )
    teams = {name.casefold() for name in jobs.teams.used()} if jobs.teams else set()
    if unused := [name for name in spec.teams if name.casefold() not in teams]:
        yield f"No job belongs to the team {listed(unused)}, which has a quota."
    if len({fleet.pool.gpu_types for fleet in simulation.fleets}) > 1 and not jobs.gpu_types:
        yield "The jobs name no GPU type, so each runs on any. Name a column as workload.gpu_type."
    faults, is_spot = spec.faults, any(pool.spot for pool in spec.pools.values())
    has_faults = faults.preemptions_per_hour or faults.outages or faults.outages_per_day
    if spec.pools and has_faults and not is_spot:
        yield "The faults strike only pools with spot = true, and there is none."
    for fleet in simulation.fleets:
        if spec.pools and spec.pools[fleet.pool.name].spot and not fleet.pool.preemptions_per_hour:
            yield f"The spot pool {fleet.pool.name} is never preempted: give preemptions_per_hour."


def _rejections(simulation: PoolSimulation) -> Iterator[str]:
    queue, types = simulation.scheduler.queue, simulation.jobs.gpu_types
    has_no_pool = np.array([not line.fleets for line in queue.lines], bool)[np.asarray(queue.line)]
    lacking = [
        name
        for name in (types.used() if types else ())
        if not any(offers(fleet, name) for fleet in simulation.fleets)
    ]
    if types and lacking:
        yield f"Jobs that ask for {listed(lacking)} were rejected, since no pool has that gpu_type."
        has_no_pool &= ~np.isin(types.codes, [types.names.index(name) for name in lacking])
    if queue.over_quota.any():
        yield "Jobs that need more GPUs than their team may use were rejected."
    if (has_no_pool & ~queue.over_quota).any():
        yield "Jobs that need more GPUs than the whole pool has were rejected."


def assumptions(spec: PoolSpec) -> list[str]:
    policy, rule = spec.policy, priority_rule(spec)
    sentences = [_describe(spec, pool) for pool in spec.all_pools()]
    is_unpriced = any(pool.machines.usd_per_gpu_hour is None for pool in spec.all_pools())
    if is_unpriced and spec.has_default_prices and (spec.states_prices or not policy.subject):
        price = spec.prices.burst_usd_per_gpu_hour
        sentences.append(f"${price:,.2f} is simkit's default price. Give your own under [prices].")
    if len(spec.pools) > 1:
        sentences.append("A job takes room that is paid for, or else the first pool that can grow.")
    if policy.name:
        sentences.append(f"{policy.name} decides how many machines to keep.")
    order = "in order of arrival" if rule == "ignore" else "by priority, then in order of arrival"
    fills = spec.pool.scheduling == "backfill"
    sentences.append(f"Jobs start {order}{', with backfill that knows every duration' * fills}.")
    if fills:
        sentences.append("A real scheduler has only estimates, so its waits may be longer.")
    if spec.scheduler.preempt:
        sentences.append("A more urgent job stops less urgent ones, which start again later.")
    if spec.teams:
        lending = "may borrow idle GPUs" if spec.scheduler.borrowing else "may not borrow"
        taking = ", which their owners take back at once" * spec.scheduler.reclaim
        sentences.append(f"Teams have quotas, and {lending}{taking * spec.scheduler.borrowing}.")
    return sentences


def _describe(spec: PoolSpec, pool: Pool) -> str:
    machines = pool.machines
    who = f"In {pool.name}, a" if spec.pools else "A"
    kind = f"{machines.gpu_type} " if machines.gpu_type else ""
    text = f"{who} machine has {pool.gpus} {kind}GPU{'s' * (pool.gpus > 1)}"
    if spec.concurrency and spec.kind == "runner-pool":
        text = f"{who} machine has as many {kind}GPUs as the average job"
    if spec.policy.subject and not spec.states_prices:
        return f"{text}, and boots and is billed as the daemon's cloud has it."
    text += f", boots in {machines.boot_s:g} s and costs ${pool.usd_per_gpu_hour:,.2f} a GPU-hour"
    if machines.reserved is not None:
        text += f"; one that is reserved costs ${pool.reserved_usd_per_gpu_hour:,.2f}, used or not"
    elif pool.reserved_usd_per_gpu_hour != pool.usd_per_gpu_hour:
        text += f"; one that is always on costs ${pool.reserved_usd_per_gpu_hour:,.2f}"
    if pool.preemptions_per_hour:
        text += f"; a spot one is preempted every {1 / pool.preemptions_per_hour:.3g} h on average"
    return f"{text}."
