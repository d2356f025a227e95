"""Runs a replication that has the user's code in it in a confined process of its own."""

from collections.abc import Callable

from simkit.sandbox import child
from simkit.whatif.kind import Sample
from simkit.whatif.pool.policy.function import run_with_function
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs


def simulate_confined(
    spec: PoolSpec, jobs: Jobs, streams: Streams, measure: Callable[[PoolSimulation], Sample]
) -> Sample:
    """The code is imported there too, so each replication finds it fresh."""
    if spec.policy.function:
        return child.run(lambda: measure(run_with_function(spec, jobs, streams)), "the policy")
    from simkit.whatif.pool.policy.daemon import run_with_daemon

    return child.run(lambda: measure(run_with_daemon(spec, jobs, streams)), "the daemon")
