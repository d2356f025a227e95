"""The runner-pool what-if."""

from simkit.whatif.kind import WAIT_METRICS, Metric, Sample, WhatIfKind
from simkit.whatif.pool.billing import over_one_period
from simkit.whatif.pool.cautions import assumptions
from simkit.whatif.pool.measuring import Extra, measure
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.pool.spec import PoolSpec, defaults
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs

_METRICS = {
    "jobs": Metric("jobs", "count"),
    "finished": Metric("finished", "count"),
    "unfinished": Metric("unfinished", "count"),
    "rejected": Metric("rejected", "count"),
    "rejected_share": Metric("share rejected", "share"),
    "waited": Metric("jobs that waited", "count"),
    "waited_share": Metric("share that waited", "share"),
    **WAIT_METRICS,
    "wait_total_s": Metric("total wait", "s"),
    "wait_full_s": Metric("pool full", "s"),
    "wait_boot_s": Metric("boot", "s"),
    "wait_outage_s": Metric("outage", "s"),
    "wait_preemption_s": Metric("preemption", "s"),
    "preemptions": Metric("preemptions", "count"),
    "utilisation": Metric("utilisation", "share"),
    "runners_mean": Metric("mean runners", "count"),
    "runners_max": Metric("most runners", "count"),
    "queue_max": Metric("most jobs waiting", "count"),
    "span_s": Metric("time measured", "s"),
    "cost_usd": Metric("cost", "usd"),
    "cost_busy_usd": Metric("busy", "usd"),
    "cost_idle_usd": Metric("idle", "usd"),
    "cost_booting_usd": Metric("booting", "usd"),
    "cost_per_month_usd": Metric("cost a month", "usd"),
    "displaced": Metric("displaced", "count"),
    "interruptions": Metric("jobs interrupted", "count"),
    "boots": Metric("cold starts", "count"),
    "gpus_paid_mean": Metric("mean GPUs paid for", "count"),
    "gpu_hours": Metric("GPU-hours", "count"),
    "gpu_hours_done": Metric("GPU-hours done", "count"),
    "gpu_hours_running": Metric("GPU-hours still running", "count"),
    "gpu_hours_waiting": Metric("GPU-hours still waiting", "count"),
    "gpu_hours_dropped": Metric("GPU-hours dropped", "count"),
    "gpu_hours_redone": Metric("GPU-hours redone", "count"),
}


def simulate(
    spec: PoolSpec, jobs: Jobs | None, streams: Streams, extra: Extra | None = None
) -> Sample:
    assert jobs is not None

    def measured(simulation: PoolSimulation) -> Sample:
        return measure(simulation, not streams.replication, extra)

    if spec.policy.name:
        # The sandbox and the kernel take longer to load than most what-ifs take to run.
        from simkit.whatif.pool.policy.confined import simulate_confined

        return simulate_confined(spec, jobs, streams, measured)
    simulation = PoolSimulation(spec, jobs, streams)
    simulation.run()
    return measured(simulation)


RUNNER_POOL = WhatIfKind(
    "runner-pool",
    PoolSpec,
    simulate,
    defaults,
    _METRICS,
    tables={
        "Cases": ("wait_mean_s", "wait_p95_s", "utilisation", "cost_usd"),
        "Waits": (
            *("wait_p50_s", "wait_p99_s", "waited_share"),
            *("unfinished", "rejected", "displaced", "interruptions"),
        ),
        "Mean wait by cause": ("wait_full_s", "wait_boot_s", "wait_outage_s", "wait_preemption_s"),
        "Cost": ("cost_busy_usd", "cost_idle_usd", "cost_booting_usd", "cost_per_month_usd"),
        "Work at the period's end": tuple(name for name in _METRICS if "gpu_hours_" in name),
    },
    cost="cost_usd",
    service="wait_p95_s",
    lost=("unfinished", "rejected", "displaced"),
    curve=("wait", "jobs"),
    faults=("capacity outage", "preemption"),
    sizing="pool.size",
    capacity="gpus_paid_mean",
    assumptions=assumptions,
    aligned=over_one_period,
)
