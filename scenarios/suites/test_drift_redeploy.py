"""drift-redeploy: the cloud ends up matching the config, with no write more than that takes."""

from collections.abc import Sequence

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from resource_steps import (
    FIELDS,
    NAMES,
    Aimed,
    Crash,
    Deploy,
    DropVariable,
    OnServer,
    Restart,
    Step,
    Together,
    Undeploy,
    Upgrade,
    names,
    play,
    processes,
    waits,
    ways,
)

import simkit
from simkit.faults import ALL
from simkit.subjects import ManagerSubject

crash_points = st.sampled_from(("endpoints.create", "endpoints.update", "disk.write"))
meddling = st.sampled_from(("server-change", "server-delete"))


class Lifecycle(RuleBasedStateMachine):
    """Writes a list of steps. It knows only which names it has asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.deployed: list[str] = []

    def pick(self, which: int) -> str:
        return self.deployed[which % len(self.deployed)]

    def add(self, step: Deploy | Crash) -> None:
        self.steps.append(step)
        self.deployed += [step.name] * (step.name not in self.deployed)

    @initialize()
    def first_deploy(self) -> None:
        self.add(Deploy())

    @rule(name=names, process=processes, wait_s=waits)
    def deploy(self, name: str, process: str, wait_s: float) -> None:
        self.add(Deploy(name, process, wait_s=wait_s))

    @rule(name=names, process=processes, at=crash_points)
    def crash(self, name: str, process: str, at: str) -> None:
        self.add(Crash(name, process, at))

    @rule(process=processes, wait_s=waits)
    def restart(self, process: str, wait_s: float) -> None:
        self.steps.append(Restart(process, wait_s=wait_s))

    @precondition(lambda self: self.deployed)
    @rule(which=st.integers(0, 2), process=processes, field=st.sampled_from(FIELDS), wait_s=waits)
    def change(self, which: int, process: str, field: str, wait_s: float) -> None:
        self.add(Deploy(self.pick(which), process, field, wait_s=wait_s))

    @precondition(lambda self: self.deployed)
    @rule(which=st.integers(0, 2), process=processes, way=ways, wait_s=waits)
    def undeploy(self, which: int, process: str, way: int, wait_s: float) -> None:
        self.steps.append(Undeploy(self.pick(which), process, way, wait_s=wait_s))
        self.deployed.remove(self.pick(which))

    @precondition(lambda self: self.deployed)
    @rule(which=st.integers(0, 2), what=meddling, wait_s=waits)
    def change_on_server(self, which: int, what: str, wait_s: float) -> None:
        self.steps.append(OnServer(self.pick(which), what, wait_s=wait_s))


@simkit.scenario(
    runs=160, faults=ALL, subject=ManagerSubject, needs=("virtual-time", "kill"), steps=Lifecycle
)
async def test_lifecycle(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


def change_and_repeat(field: str, restart: bool) -> list[Step]:
    return [Deploy(), Deploy(change=field), *[Restart()] * restart, Deploy()]


@simkit.scenario(
    runs=64,
    subject=ManagerSubject,
    needs="virtual-time",
    steps=st.builds(change_and_repeat, st.sampled_from(FIELDS), st.booleans()),
)
async def test_each_field_changes_once(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


# Nothing that is left in the config differs from what is live, so only a record can tell.
@simkit.scenario(runs=2, subject=ManagerSubject, needs="virtual-time")
async def test_a_dropped_variable_goes(sim: simkit.Sim) -> None:
    await play(sim, [Deploy(change="env"), DropVariable()])


@simkit.scenario(
    runs=16,
    subject=ManagerSubject,
    needs="virtual-time",
    steps=st.lists(st.builds(Deploy, names), min_size=2, max_size=4).map(
        lambda before: [*before, Upgrade()]
    ),
)
async def test_an_upgrade_changes_nothing(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


def fill_a_page_then_crash(order: Sequence[str]) -> list[Step]:
    *earlier, last = order
    return [*map(Deploy, earlier), Crash(last), Deploy(last)]


# The endpoint that the crash leaves behind is on the second page of the default model's listing.
@simkit.scenario(
    runs=24,
    faults="empty-list|shifted-page|reordered-list",
    subject=ManagerSubject,
    needs=("virtual-time", "kill"),
    steps=st.permutations(NAMES).map(fill_a_page_then_crash),
)
async def test_listings_can_mislead(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


# Short and in one process, so that a bug that needs no fault cannot crowd out those that do.
second_steps = st.one_of(
    st.builds(Deploy, names, retry=st.booleans(), wait_s=waits),
    st.builds(Deploy, change=st.sampled_from(("image", "region")), wait_s=waits),
    st.builds(Undeploy, way=ways, wait_s=waits),
)


@simkit.scenario(
    runs=400,
    faults=ALL,
    every_pair=True,
    subject=ManagerSubject,
    needs=("virtual-time", "kill"),
    steps=st.lists(second_steps, min_size=1, max_size=2).map(
        lambda rest: [Deploy(retry=True), *rest]
    ),
)
async def test_every_call_can_fail(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


# These four wait for nothing but the service, so they also run live, on top of an adapter.
DEPLOY, UNDEPLOY = Deploy(wait_s=0), Undeploy(wait_s=0)
RETUNE = Deploy(change="idle_timeout_s", retry=True, wait_s=0)


@simkit.scenario(runs=4, subject=ManagerSubject)
async def test_concurrency(sim: simkit.Sim) -> None:
    """Two processes apply one change at once, and the endpoint ends up with it."""
    changes = (Deploy(change="env", wait_s=0), Deploy(process="b", wait_s=0))
    await play(sim, [DEPLOY, Together(changes)])


@simkit.scenario(runs=2, subject=ManagerSubject)
async def test_lost_reply(sim: simkit.Sim) -> None:
    """The replies to an update and a delete are lost, and both still take effect."""
    lost = [
        Aimed("lost-reply@endpoints.update", RETUNE),
        Aimed("lost-reply@endpoints.delete", UNDEPLOY),
    ]
    # A controller may report the lost reply as a failure, and then a person asks again.
    await play(sim, [DEPLOY, *lost, UNDEPLOY])


@simkit.scenario(runs=2, subject=ManagerSubject)
async def test_cancellation(sim: simkit.Sim) -> None:
    """An update and a delete are cancelled in flight, and asking again finishes them."""
    cancelled = [
        Aimed("cancel@endpoints.update", RETUNE),
        Aimed("cancel@endpoints.delete", UNDEPLOY),
    ]
    await play(sim, [DEPLOY, *cancelled, UNDEPLOY])


@simkit.scenario(runs=2, subject=ManagerSubject)
async def test_restart(sim: simkit.Sim) -> None:
    """A restarted process sends no write for an unchanged config, and can undeploy it."""
    await play(sim, [DEPLOY, Restart(wait_s=0), DEPLOY, UNDEPLOY])
