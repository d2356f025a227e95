"""lease-cleanup: ranks install exact weights under a lease, and leave nothing behind."""

import asyncio
from collections.abc import Generator
from dataclasses import dataclass

import simpy
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from weight_steps import ENDINGS, RANKS, Overlap, Publish, Retire, Step, Update, UseSources, play

import simkit
from simkit.faults import ALL
from simkit.subjects import UpdaterSubject, WeightDriver

ranks = st.sampled_from(RANKS)
orders = st.integers(0, 3)
holds = st.sampled_from((0.0, 0.0, 0.5, 1.2))
endings = st.sampled_from(("apply", "apply", *ENDINGS))
moments = st.sampled_from((0.0, 0.3, 3.0, 8.0))


class Rollouts(RuleBasedStateMachine):
    """Writes a list of steps. It knows only how many versions it has asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.versions = 1

    @initialize(order=orders)
    def first_version(self, order: int) -> None:
        self.steps += [UseSources(order), Update()]

    @rule(full=st.booleans())
    def publish(self, full: bool) -> None:
        self.steps.append(Publish(full))
        self.versions += 1

    @rule(rank=ranks, age=st.integers(0, 2), hold=holds, ending=endings)
    def update(self, rank: str, age: int, hold: float, ending: str) -> None:
        self.steps.append(Update(rank, age % self.versions, hold, ending))

    @rule(first=endings, second=endings, publish_s=moments)
    def two_ranks_while_publishing(self, first: str, second: str, publish_s: float) -> None:
        updates = (Update("a", ending=first), Update("b", ending=second))
        self.steps.append(Overlap((Publish(after_s=publish_s), *updates)))
        self.versions += 1

    @precondition(lambda self: self.versions > 1)
    @rule(rank=ranks, age=st.integers(0, 1), retire_s=moments, hold=holds)
    def retire_during_update(self, rank: str, age: int, retire_s: float, hold: float) -> None:
        trainer = (Retire(age, retire_s), Publish(after_s=retire_s + 1))
        self.steps.append(Overlap((Update(rank, hold=hold), *trainer)))
        self.versions += 1


@simkit.scenario(
    runs=48, faults=ALL, subject=UpdaterSubject, needs=("virtual-time", "kill"), steps=Rollouts
)
async def test_rollouts(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


INSTALL_FAILS = "device-error@engine.install"
FILL_FAILS = "device-error@engine.fill"
RETURN_FAILS = "outage@registry.return_lease"
SERVING_AN_OLDER_ONE = (Update(), Publish(full=True))
FROM_TRAINERS = UseSources(1)
# Each takes two things going wrong at once, or a long wait, which a search is slow to arrange.
EPISODES: list[list[Step]] = [
    [Update(ending="everything twice", staged=(INSTALL_FAILS,))],
    [*SERVING_AN_OLDER_ONE, Update(staged=(RETURN_FAILS,))],
    [*SERVING_AN_OLDER_ONE, Update(staged=(INSTALL_FAILS, RETURN_FAILS))],
    [*SERVING_AN_OLDER_ONE, Update(ending="close", staged=(RETURN_FAILS,))],
    [Update(staging=(FILL_FAILS,))],
    [Update(staging=(FILL_FAILS, "device-error@engine.discard"))],
    [Update(staging=("cancel@engine.fill",))],
    [Update(staged=("cancel@engine.install",))],
    [Update(ending="crash")],
    [Update(ending="apply too late")],
    [Update(hold=0.45, evicted=True)],
    [Update(hold=1.2, staged=("outage@registry.lease",))],
    [Update(hold=3.0)],
    [Update(staging=("corruption@storage.get",))],
    [Publish(), Publish(), Update(ending="abandon", staged=(RETURN_FAILS,))],
    [Publish(), Publish(), Overlap((Update(), Retire(after_s=0.4)))],
    [Update(), Update("b", staged=("device-error@engine.pull",))],
    [Update(), Update("b", staged=("corruption@engine.pull",))],
    [Update(), Update("c", staging=("corruption@transfer.read_peer",))],
    [FROM_TRAINERS, Update(staging=("corruption@transfer.read_shard",))],
    [FROM_TRAINERS, Update(staging=("preemption@transfer.read_shard",))],
]


# Enough for every episode to be played: once as written, then seven times with more faults.
@simkit.scenario(
    runs=8 * len(EPISODES),
    faults=ALL,
    subject=UpdaterSubject,
    needs=("virtual-time", "kill"),
    steps=st.sampled_from(EPISODES),
)
async def test_mishaps(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


def short_job(order: int, rank: str, ending: str) -> list[Step]:
    return [UseSources(order), Publish(), Update(), Update(rank, ending=ending)]


@simkit.scenario(
    runs=136,
    faults=ALL,
    every_pair=True,
    subject=UpdaterSubject,
    needs=("virtual-time", "kill"),
    steps=st.builds(short_job, orders, ranks, endings),
)
async def test_every_call_can_fail(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@dataclass(frozen=True)
class Train(Step):
    """A trainer publishes on its own clock and keeps a few versions. The ranks follow, unevenly."""

    versions: int = 1
    hours_apart: float = 2.0
    kept: int = 2

    def trainer(self, sim: simkit.Sim, driver: WeightDriver) -> Generator[simpy.Event, None, None]:
        for number in range(self.versions):
            driver.publish(full=number % self.kept == 0)
            if number >= self.kept:
                driver.retire(driver.version_id(self.kept))
            yield sim.env.timeout(3600 * self.hours_apart)

    async def follow(self, sim: simkit.Sim, driver: WeightDriver, rank: str, every: int) -> None:
        for _ in range(0, self.versions, every):
            await asyncio.sleep(10 * every)
            next_s = sim.now + 3600 * self.hours_apart * every
            await Update(rank, hold=0.4 * (every - 1)).take(sim, driver)
            driver.audit()
            await asyncio.sleep(max(0, next_s - sim.now))

    async def take(self, sim: simkit.Sim, driver: WeightDriver) -> None:
        sim.env.process(self.trainer(sim, driver))
        await asyncio.gather(
            *(self.follow(sim, driver, rank, every) for every, rank in enumerate(RANKS, 1))
        )


days = st.builds(Train, st.integers(3, 4), st.sampled_from((8.0, 12.0)))


@simkit.scenario(
    runs=16,
    faults=ALL,
    subject=UpdaterSubject,
    needs=("virtual-time", "kill"),
    steps=st.tuples(st.builds(UseSources, orders), days).map(list),
)
async def test_a_day_of_training(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


# These four wait for nothing but the service, so they also run live, on top of an adapter.
@simkit.scenario(runs=2, subject=UpdaterSubject)
async def test_concurrency(sim: simkit.Sim) -> None:
    """Three ranks fetch a checkpoint and its delta at once, and install the exact weights."""
    await play(sim, [Publish(), Publish(), Overlap(tuple(map(Update, RANKS)))])


@simkit.scenario(runs=2, subject=UpdaterSubject)
async def test_lost_reply(sim: simkit.Sim) -> None:
    """Replies about a lease are lost and a download fails, and no lease is left."""
    lost = ("lost-reply@registry.lease", "lost-reply@registry.return_lease", "error@storage.get")
    # A controller need not retry, and then each fault costs one update.
    await play(sim, [Update(staging=lost), *[Update()] * len(lost)])


@simkit.scenario(runs=2, subject=UpdaterSubject)
async def test_cancellation(sim: simkit.Sim) -> None:
    """Updates are cancelled as they take a lease and as they download, and leave nothing."""
    places = ("registry.lease", "storage.get")
    await play(sim, [Update(staging=(f"cancel@{place}",)) for place in places])


@simkit.scenario(runs=2, subject=UpdaterSubject)
async def test_restart(sim: simkit.Sim) -> None:
    """A rank shuts down with a version staged, and after its restart updates from trainers."""
    await play(sim, [Update(ending="close"), FROM_TRAINERS, Update()])
