"""deploy-pipeline: a run ends once and truthfully, stops when told, and leaves no bill behind."""

import asyncio
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from pipeline_steps import Meanwhile, Provision, Release, Restart, RunSteps, Step, Team, play

import simkit
from simkit.faults import ALL
from simkit.subjects import PipelineDriver, RegistrySubject, ScriptedStep

HOUR_S = 3600.0
CRASH = "kill-after@machines.create"
TROUBLES = (
    *("failed", "stuck", "no-address", "no-ssh"),
    *("bootstrap-fails", "bootstrap-hangs", "training-fails"),
)
MISHAPS: tuple[Any, ...] = ("fail", "hang", "garble", "missing")

scripted_steps = st.builds(
    ScriptedStep,
    st.sampled_from(("succeed", "succeed", "resist", *MISHAPS)),
    st.booleans(),
    st.sampled_from((None, None, 0, 1)),
)
# Before the first step, inside it, about where it ends, and inside the second.
step_cancels = st.sampled_from((None, None, 0.0, 10.0, 20.2, 30.0))
step_runs = st.builds(
    RunSteps, st.lists(scripted_steps, min_size=2, max_size=4).map(tuple), step_cancels
)
stages = st.sampled_from(("up", "bootstrapped", "trained"))
processes = st.sampled_from(("a", "b"))
# During the create, the boot, the SSH probe and the bootstrap.
provision_cancels = st.sampled_from((0.03, 15.0, 50.0, 150.0))
crashes = st.sampled_from((CRASH, "kill-after@commands.start"))


class Workday(RuleBasedStateMachine):
    """Writes a list of steps. It knows only how many machines it may have."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.machines = 0

    @initialize(until=stages)
    def first_provision(self, until: Any) -> None:
        self.provision(until, "a")

    @rule(until=stages, process=processes)
    def provision(self, until: Any, process: str) -> None:
        self.steps.append(Provision(until, process=process))
        self.machines += 1

    @rule(trouble=st.sampled_from(TROUBLES), keep=st.booleans(), again=st.booleans())
    def get_a_bad_machine(self, trouble: str, keep: bool, again: bool) -> None:
        self.steps.append(Provision("trained", trouble, keep=keep, run_again=again))
        self.machines += keep or again

    @rule(after_s=provision_cancels, keep=st.booleans())
    def cancel_a_provision(self, after_s: float, keep: bool) -> None:
        self.steps.append(Provision("bootstrapped", cancel_after_s=after_s, keep=keep))
        self.machines += keep

    @rule(crash=crashes, again=st.booleans())
    def die(self, crash: str, again: bool) -> None:
        self.steps.append(Provision("bootstrapped", faults=(crash,), run_again=again))
        self.machines += again

    @rule(step=step_runs)
    def run_steps(self, step: Step) -> None:
        self.steps.append(step)

    @rule(process=processes, after_s=st.sampled_from((0.2, 20.0)))
    def restart_in_mid_run(self, process: str, after_s: float) -> None:
        self.steps.append(Meanwhile(Provision(), Restart(process), after_s))

    @precondition(lambda self: self.machines)
    @rule(process=processes)
    def release(self, process: str) -> None:
        self.steps.append(Release(process))
        self.machines -= 1


@simkit.scenario(
    runs=32, faults=ALL, subject=RegistrySubject, needs=("virtual-time", "kill"), steps=Workday
)
async def test_workday(sim: simkit.Sim, steps: list[Step]) -> None:
    _, endings = await play(sim, steps)
    sim.sometimes("a run ends", set(endings) != {None})


@simkit.scenario(
    runs=64,
    faults=ALL,
    subject=RegistrySubject,
    needs=("virtual-time", "kill", "fake"),
    steps=st.tuples(step_runs),
)
async def test_steps(sim: simkit.Sim, steps: list[Step]) -> None:
    driver, endings = await play(sim, steps)
    if driver.runs_steps:
        sim.sometimes("a run is cancelled", "cancelled" in endings)


# Short, so that the faults reach every call, those of the clean-up included.
one_provision = st.sampled_from(
    (
        [Provision(), Release()],
        [Provision("bootstrapped", run_again=True)],
        [Provision(trouble="failed")],
        [Provision("bootstrapped", cancel_after_s=15.0)],
        [Provision(faults=(CRASH,))],
        [Provision(faults=(CRASH,), run_again=True)],
    )
)


@simkit.scenario(
    runs=96,
    faults=ALL,
    every_pair=True,
    subject=RegistrySubject,
    needs=("virtual-time", "kill"),
    steps=one_provision,
)
async def test_every_call_can_fail(sim: simkit.Sim, steps: list[Step]) -> None:
    driver, endings = await play(sim, steps)
    for ending in ("succeeded", "failed", "cancelled", "killed") * driver.provisions:
        sim.sometimes(f"a provision is {ending}", ending in endings)
    if driver.releases:
        sim.sometimes("a machine is released", "released" in endings)


# One story for each way in which a run can go wrong without any help from the network.
STORIES: tuple[Step, ...] = (
    *(Provision("trained", trouble) for trouble in TROUBLES),
    *(Provision("bootstrapped", cancel_after_s=after_s) for after_s in (0.03, 15.0, 50.0, 150.0)),
    Provision("bootstrapped", "bootstrap-fails", keep=True),
    Meanwhile(Provision(), Restart("b")),
    RunSteps((ScriptedStep(), ScriptedStep(only_if=1))),
    RunSteps((ScriptedStep("fail", allow_failure=True), ScriptedStep(only_if=1))),
    RunSteps(cancel_after_s=0.0),
    RunSteps((ScriptedStep(allow_failure=True), ScriptedStep()), cancel_after_s=10.0),
    RunSteps((ScriptedStep("resist"), ScriptedStep()), cancel_after_s=10.0),
    *(RunSteps((ScriptedStep(does), ScriptedStep())) for does in MISHAPS),
)


@simkit.scenario(
    runs=4 * len(STORIES),
    subject=RegistrySubject,
    needs="virtual-time",
    steps=st.tuples(st.sampled_from(STORIES)),
)
async def test_each_ending(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


# The create's reply is lost, and the cloud is then down for longer than most controllers retry.
IN_DOUBT = ("lost-reply@machines.create", "outage@machines.list")
# The faults by which machines have most often been lost. No seed should miss them.
LOSSES = (
    Provision(faults=("lost-reply@machines.create",)),
    Provision(faults=("late-request@machines.create",)),
    Provision(faults=(CRASH,)),
    Provision(faults=(CRASH,), run_again=True),
    Provision(faults=(CRASH, "empty-list@machines.list")),
    Provision(faults=("error@machines.destroy",), trouble="failed"),
    Provision(faults=IN_DOUBT),
    Meanwhile(Provision(faults=IN_DOUBT, keep=True), Restart(), after_s=40.0),
    Provision(faults=(CRASH,), run_again=True, new_image=True),
)


@simkit.scenario(
    runs=4 * len(LOSSES),
    subject=RegistrySubject,
    needs=("virtual-time", "kill"),
    steps=st.tuples(st.sampled_from(LOSSES)),
)
async def test_each_way_to_lose_a_machine(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@dataclass(frozen=True)
class Arrival:
    """Someone comes along, `after_h` hours after the last person did."""

    step: Step
    after_h: float = 1.0


arrivals = st.builds(
    Arrival,
    st.one_of(
        st.just(Provision("trained")),
        st.builds(Provision, st.just("trained"), st.sampled_from(TROUBLES), process=processes),
        st.builds(Provision, st.just("trained"), cancel_after_s=st.just(HOUR_S)),
        st.builds(Release, processes),
        st.builds(Restart, processes),
        step_runs,
    ),
    st.sampled_from((1.0, 0.01, 0.5, 14.0)),
)


@simkit.scenario(
    runs=16,
    faults=ALL,
    subject=RegistrySubject,
    needs=("virtual-time", "kill"),
    steps=st.lists(arrivals, min_size=2, max_size=4).map(
        lambda later: [Arrival(Provision("trained")), *later, Arrival(Release(), after_h=24.0)]
    ),
)
async def test_days_of_training(sim: simkit.Sim, steps: list[Arrival]) -> None:
    """People arrive on the clock, whatever is going on, so runs of several hours overlap."""
    team = Team(sim, PipelineDriver(sim))
    due: asyncio.Queue[Step] = asyncio.Queue()

    def people() -> Generator[Any, None, None]:
        for arrival in steps:
            yield sim.env.timeout(arrival.after_h * HOUR_S)
            due.put_nowait(arrival.step)

    sim.env.process(people())
    began = [asyncio.create_task((await due.get()).take(team)) for _ in range(len(steps))]
    endings = [await task for task in began]
    await team.driver.audit()
    await team.driver.settle()
    if team.driver.provisions:
        sim.sometimes("hours of training succeed", "succeeded" in endings[:1])


# These four wait for nothing but the service, so they also run live, on top of an adapter.
@simkit.scenario(runs=2, subject=RegistrySubject)
async def test_concurrency(sim: simkit.Sim) -> None:
    """Two processes provision at once, and each gets a machine of its own."""
    await play(sim, [Meanwhile(Provision(), Provision(process="b"), after_s=0)])


@simkit.scenario(runs=2, subject=RegistrySubject)
async def test_lost_reply(sim: simkit.Sim) -> None:
    """The reply to a create is lost, and the machine is found and not made again."""
    await play(sim, [Provision(faults=("lost-reply@machines.create",))])


@simkit.scenario(runs=2, subject=RegistrySubject)
async def test_cancellation(sim: simkit.Sim) -> None:
    """A run is cancelled while its machine is being made, and leaves no bill."""
    driver, endings = await play(sim, [Provision("bootstrapped", cancel_after_s=0.03)])
    if driver.provisions:
        sim.sometimes("a provision is cancelled", "cancelled" in endings)


@simkit.scenario(runs=2, subject=RegistrySubject)
async def test_restart(sim: simkit.Sim) -> None:
    """A restarted process still knows its machine, and can destroy it."""
    await play(sim, [Provision(), Restart(), Release()])
