"""State machines whose rules run in the simulation."""

import asyncio
import contextlib

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, consumes, initialize, invariant, precondition, rule

import simkit
from simkit.engine.inputs import InputSpace
from simkit.ports import EndpointConfig, EndpointPort, PortError
from tests.outcomes import complaint, fails, in_one_process, passes


def scenario_of(machine, **options):
    @simkit.scenario(steps=machine, **options)
    async def scenario(sim, steps):
        await machine(sim).run(steps)

    return scenario


class Endpoints(simkit.StateMachine):
    ids = Bundle("ids")
    live = st.runner().flatmap(lambda self: st.sampled_from([it.id for it in self.truth.live()]))

    @initialize()
    def connect(self):
        self.cloud, self.truth = self.sim.port(EndpointPort), self.sim.truth(EndpointPort)
        self.count = 0

    @rule(target=ids, name=st.sampled_from("abc"))
    async def create(self, name):
        endpoint = await self.cloud.create(EndpointConfig(name, "image"))
        self.count += 1
        return endpoint.id

    @rule(id=consumes(ids))
    async def delete(self, id):
        await self.cloud.delete(id)
        self.count -= 1

    @precondition(lambda self: self.truth.live())
    @rule(id=live, idle_s=st.integers(1, 1000))
    async def scale(self, id, idle_s):
        await self.cloud.update(id, EndpointConfig("a", "image", idle_timeout_s=idle_s))

    @invariant()
    async def counted(self):
        await asyncio.sleep(1)
        assert len(self.truth.live()) == self.count


class Crowded(Endpoints):
    @invariant()
    def is_thrifty(self):
        live = self.truth.live()
        assert len(live) < 2 or max(it.config.idle_timeout_s or 0 for it in live) < 100


class Forgetful(simkit.StateMachine):
    count = 0

    @rule()
    async def create(self):
        with contextlib.suppress(PortError):
            await self.sim.port(EndpointPort).create(EndpointConfig("a", "image"))
            self.count += 1

    async def teardown(self):
        assert len(self.sim.truth(EndpointPort).live()) == self.count


@in_one_process
def test_rules_see_the_running_system_and_shrink_to_the_fewest_and_plainest():
    passes(scenario_of(Endpoints), runs=12)
    (steps,) = fails(scenario_of(Crowded)).inputs
    assert (steps.count("create(name='a')"), steps.count("(")) == (2, 4)
    assert "idle_s=100)" in steps


def test_faults_strike_the_calls_that_rules_make():
    finding = fails(scenario_of(Forgetful, faults="lost-reply", max_steps=4))
    assert finding.inputs == ("steps = [create()]",)


class Long(simkit.StateMachine):
    count = 0

    @rule()
    def tick(self):
        self.count += 1
        assert self.count < 30


@in_one_process
def test_the_step_limit_grows_with_the_search_unless_it_is_set():
    assert [InputSpace(steps=Long).step_limit(it) for it in (0, 3, 15, 10**6)] == [24, 48, 96, 384]
    passes(scenario_of(Long), runs=20)
    fails(scenario_of(Long), runs=700)
    fails(scenario_of(Long, max_steps=60), runs=4)
    assert InputSpace(steps=Long, max_steps=5).step_limit(100) == 5


@pytest.mark.parametrize("options", [{"max_steps": 0}, {"max_steps": "9"}, {"steps": st.just([])}])
def test_a_bad_step_limit_is_refused(options):
    with pytest.raises(simkit.InputError, match="max_steps"):
        simkit.scenario(**{"steps": Long, "max_steps": 3} | options)(lambda sim, steps: None)


class NeverEnabled(Long):
    @precondition(lambda self: self.count < 0)
    @rule()
    def undo(self):
        raise AssertionError


class Answers(Long):
    @invariant()
    def small(self):
        return self.count < 0


class Draws(Long):
    @rule(data=st.data())
    def draw(self, data):
        pass


@in_one_process
def test_a_machine_that_could_not_object_is_no_pass():
    assert "a moment at which undo (" in complaint(scenario_of(NeverEnabled))
    assert "returned False, which nothing reads" in complaint(scenario_of(Answers))
    assert "cannot take data()" in complaint(scenario_of(Draws))
