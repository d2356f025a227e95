"""Runs a cluster on jobs given as records, with no trace file in between."""

import random
from typing import NamedTuple

import numpy as np

from simkit.fakes.model import load_model
from simkit.files.toml import convert, merged
from simkit.whatif.loading import KINDS
from simkit.whatif.pool.outcome import Outcome
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs, Labels


class Job(NamedTuple):
    arrival_s: float
    duration_s: float
    gpus: float = 1
    types: str = ""
    team: str = ""
    priority: int = 0


def some_jobs(seed, count, gap_s, mean_s, gpus=(1,), types=("",), teams=("",), priorities=(0,)):
    """No two things happen at one moment, so the order of ties does not matter."""
    rng, at_s, jobs = random.Random(seed), 0.0, []
    for _ in range(count):
        labels = map(rng.choice, (gpus, types, teams, priorities))
        jobs.append(Job(at_s, rng.expovariate(1 / mean_s), *labels))
        at_s += rng.expovariate(1 / gap_s)
    return jobs


def arrays(jobs, **fields):
    arrival_s, duration_s, gpus, types, teams, priorities = zip(*jobs, strict=True)
    return Jobs(
        *(np.array(column, float) for column in (arrival_s, duration_s, gpus)),
        gpu_types=Labels.of(types),
        teams=Labels.of(teams),
        priorities=Labels.of(map(str, priorities)),
        **fields,
    )


def spec_of(kind="runner-pool", **sections):
    content = {"kind": kind, "workload": {"trace": "unread.csv"}, **sections}
    defaults = KINDS[kind].defaults(load_model("default"), False)
    return convert(merged(defaults, content), KINDS[kind].spec, "test")


def sample_of(jobs, kind="runner-pool", fields=None, **sections):
    spec = spec_of(kind, **sections)
    return KINDS[kind].simulate(spec, arrays(jobs, **fields or {}), Streams(0, 0))


def waits_of(jobs, kind="runner-pool", **sections):
    simulation = PoolSimulation(spec_of(kind, **sections), arrays(jobs), Streams(0, 0))
    simulation.run()
    return Outcome(simulation).waits_s.tolist()
