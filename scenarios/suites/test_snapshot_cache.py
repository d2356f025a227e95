"""snapshot-cache: readers share fetches, and get nothing too old, overwritten or not theirs."""

from dataclasses import replace

from cache_steps import DAY_S, LIMITS, ORGS, Get, Look, Restart, Rush, Step, Wait, Write, play
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import simkit
from simkit.faults import ALL
from simkit.subjects import SnapshotCacheSubject

WRITES = ("set", "clear", "clear-all")

orgs = st.sampled_from(ORGS)
writes = st.sampled_from(WRITES)
gaps = st.sampled_from(("fetch", "mid-fetch", "none", "stale", "expired"))
troubles = st.sampled_from(("late-reply", "error", "bad-reply", "rate-limit"))

EMPTY: list[Step] = [Wait(then="lull"), Write("clear-all")]
STALE: list[Step] = [Wait(then="lull"), Get(), Wait(then="stale")]

# Each puts the cache in one awkward spot, and then asks what it has.
RACES: list[list[Step]] = [
    *(
        [*before, Get(then="mid-fetch"), Write(how), Look(), Get()]
        for before in (EMPTY, STALE)
        for how in WRITES
    ),
    [*EMPTY, Get(trouble="late-reply"), Write("clear"), Get(then="late-reply"), Get()],
    [*EMPTY, Get(then="mid-fetch"), Write("clear", then="none"), Get(readers=3), Get()],
]
CROWDS: list[list[Step]] = [
    [*EMPTY, Get(readers=4), Get()],
    [*STALE, Get(readers=3), Get()],
    [*EMPTY, Get(readers=2, trouble="cancel"), Get()],
    [*EMPTY, *(Get(org, then="none") for org in ORGS), Wait(), Write("clear", None), Get()],
    [*EMPTY, Get(None), Get("default"), Write("set", None), Get("default")],
]
AGES: list[list[Step]] = [
    *(
        [*STALE, Get(trouble=trouble, then="backoff"), Get(), Get()]
        for trouble in ("error", "bad-reply")
    ),
    [*STALE, Get(trouble="error", then="expired"), Look(), Get(trouble="error"), Get()],
    [*STALE, Get(limits="strict"), Get(limits="uncached")],
    [*EMPTY, Get(), Get(None, trouble="clock-step", then="expired"), Get()],
]


def in_any_order(episodes: list[list[Step]]) -> st.SearchStrategy[list[Step]]:
    return st.permutations(episodes).map(lambda order: [step for one in order for step in one])


@simkit.scenario(runs=16, faults=ALL, subject=SnapshotCacheSubject, steps=in_any_order(RACES))
async def test_writes_overtake_fetches(sim: simkit.Sim, steps: list[Step]) -> None:
    driver = await play(sim, steps)
    if any(driver.can(write) for write in ("set", "clear", "clear_all")):
        sim.sometimes("a write overtakes a fetch", driver.overtaken())


@simkit.scenario(runs=16, faults=ALL, subject=SnapshotCacheSubject, steps=in_any_order(CROWDS))
async def test_readers_arrive_together(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(runs=16, faults=ALL, subject=SnapshotCacheSubject, steps=in_any_order(AGES))
async def test_entries_age(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


# No fault, so that nothing excuses a read that fails. Each kind of read meets each age.
OWN_LIMITS: list[list[Step]] = [
    [Wait(then="lull"), Get(), Wait(then=age), Get(limits=limits)]
    for age in ("nearly-stale", "expired")
    for limits in LIMITS
]
# And each kind of write meets an entry and then none, with no fetch under way.
OWN_LIMITS += [[Get(), Write(how), Look(), Write("clear"), Write(how), Look()] for how in WRITES]


@simkit.scenario(runs=4, subject=SnapshotCacheSubject, steps=in_any_order(OWN_LIMITS))
async def test_reads_bring_their_own_limits(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


class Traffic(RuleBasedStateMachine):
    """Writes a list of steps. It knows only which organisation it last read."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.last = Get()

    def read(self, step: Get) -> None:
        self.steps.append(step)
        self.last = step

    @initialize(org=orgs, then=gaps)
    def first_readers(self, org: str | None, then: str) -> None:
        self.read(Get(org, 2, then=then))

    @rule(org=orgs, readers=st.integers(1, 3), then=gaps)
    def get(self, org: str | None, readers: int, then: str) -> None:
        self.read(Get(org, readers, then=then))

    @rule(limits=st.sampled_from((None, *LIMITS)), trouble=st.none() | troubles, then=gaps)
    def get_again(self, limits: str | None, trouble: str | None, then: str) -> None:
        self.read(replace(self.last, limits=limits, trouble=trouble, then=then))

    @rule(how=writes, then=gaps)
    def write_and_read_back(self, how: str, then: str) -> None:
        self.steps += [Write(how, self.last.org, then=then), Get(self.last.org)]

    @rule(how=writes, org=orgs, then=gaps)
    def write(self, how: str, org: str | None, then: str) -> None:
        self.steps.append(Write(how, org, then=then))

    @rule(then=gaps)
    def look(self, then: str) -> None:
        self.steps.append(Look(self.last.org, then=then))

    @precondition(lambda self: not any(isinstance(step, Restart) for step in self.steps))
    @rule()
    def restart(self) -> None:
        self.steps.append(Restart())


@simkit.scenario(runs=64, faults=ALL, every_pair=True, subject=SnapshotCacheSubject, steps=Traffic)
async def test_traffic(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


rushes = st.builds(
    Rush,
    quiet_s=st.sampled_from((3600.0, 100.0, DAY_S / 4, DAY_S)),
    org=orgs,
    dashboards=st.integers(1, 2),
    polls=st.integers(2, 5),
    every_s=st.sampled_from((20.0, 35.0, 0.7, 80.0)),
    write=st.none() | st.builds(Write, writes, orgs),
    write_after_s=st.sampled_from((0.7, 0.0, 35.7, 40.7)),
)
days = st.lists(rushes, min_size=2, max_size=4).map(
    lambda later: [Rush(dashboards=2), *later, Rush(quiet_s=DAY_S)]
)


@simkit.scenario(runs=24, faults=ALL, subject=SnapshotCacheSubject, steps=days)
async def test_days_of_dashboards(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)
