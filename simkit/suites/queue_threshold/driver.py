"""Drives a queue subject as its operators would, under the seven submitter invariants."""

import asyncio
import copy
from collections.abc import Callable, Collection, Sized

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.fakes.tasks.queue import FakeTasks
from simkit.invariants.base import Invariant, SubjectRequest
from simkit.kernel.context import real_world
from simkit.kernel.history import Event
from simkit.ports.tasks import TaskPort
from simkit.suites.host import Host, invoke
from simkit.suites.queue_threshold import rules
from simkit.suites.queue_threshold.overhearing import overhear_output
from simkit.suites.queue_threshold.proposals import BANNED_WORD, KINDS, RETIRED_GPU, Proposals
from simkit.suites.queue_threshold.secret_rules import NoSecretLeak
from simkit.suites.queue_threshold.subject import QueueOrder, QueueSubject

_STRATEGY_ID = "00000000-0000-4000-8000-000000000001"
_ATTEMPT_SHARE = 0.25
# The waits, as shares of `calm_s`, after calm cycles in a row that queue nothing eligible.
_WAIT_SHARES = (0.0, 0.02, 0.23, 0.75)
_DAMAGE = b'["acme/model-1", "acme/mo'


class _Tripwire(Invariant):
    """Judges nothing: it lets the driver act at the moment when a call is sent."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Callable[[], None]]] = {}

    def on_send(self, event: Event) -> None:
        for action in self.actions.pop(event.data.operation, ()):
            action()


class QueueDriver:
    candidate_kinds = KINDS

    def __init__(self, sim: Sim, *, threshold: int = 3, cycle_cap: int = 2) -> None:
        if threshold < 1 or cycle_cap < 1:
            raise InputError("the threshold and the cycle cap must be at least 1")
        if "vllm" not in sim.model.tasks.frameworks:
            raise InputError("the suite's candidates need vllm among the model's tasks.frameworks")
        self._sim = sim
        self._host = Host(sim, QueueSubject)  # type: ignore[type-abstract]
        self.subject = self._host.kind
        self.threshold, self.cycle_cap = threshold, cycle_cap
        self._queue: FakeTasks = sim.truth(TaskPort)
        self.adds_are_real = self._queue.adds_are_real
        self._proposals = Proposals(sim.model.tasks)
        self._gate_is_open = True
        self._tripwire = _Tripwire()
        self._liveness = rules.NoLostCandidate(self._queue, self._proposals.eligible)
        self._secrets = NoSecretLeak(self._queue.token, sim.dir)
        overhear_output(self._secrets.overhear)
        sim.check(
            self._secrets,
            rules.BannedNeverSent(self._proposals.barred),
            rules.FailClosed(self._queue, rechecks_gate=self.subject.rechecks_gate),
            rules.AtMostOnce(self._queue),
            rules.CycleCap(self._queue, cycle_cap),
            rules.ThresholdRespected(
                self._queue, threshold, counts_running=self.subject.counts_running
            ),
            self._liveness,
            self._tripwire,
        )

    def depth(self) -> int:
        return self._queue.depth()

    def unsent(self) -> list[str]:
        """The eligible models that have no task yet."""
        return self._liveness.missing()

    def propose(self, kind: str = "plain") -> str:
        """Put a candidate of one of `candidate_kinds` on the list, and return its address."""
        if kind == "next-gpu" and not self.subject.tries_next_gpu:
            kind = "plain"
        return self._proposals.add(kind)

    def stranger_adds(self, address: str | None = None) -> None:
        self._host.record("stranger", "note", f"adds {self._queue.add_as_stranger(address)}")

    def set_gate(self, *, is_open: bool) -> None:
        if is_open != self._gate_is_open:
            self._gate_is_open = is_open
            text = f"{'opens' if is_open else 'closes'} the gate"
            self._host.record("operator", "gate", text, is_open)

    def at_next_add(self, action: Callable[[], None]) -> None:
        """Call `action`, which must not wait, while the next add is on its way."""
        self._tripwire.actions.setdefault("tasks.add", []).append(action)

    def at_next_listing(self, action: Callable[[], None]) -> None:
        self._tripwire.actions.setdefault("tasks.list", []).append(action)

    def restart(self, process: str = "a") -> None:
        """End the process. The next cycle starts a new one on the same disk."""
        self._host.restart(process)

    async def cycle(self, process: str = "a", only: Collection[str] | None = None) -> int:
        """Run a cycle over the list, or `only` these addresses, and count the tasks made."""
        before = len(self._queue.tasks)
        await self._cycle(process, only)
        return sum(not task.by_stranger for task in self._queue.tasks[before:])

    async def cycle_with_damaged_state(self, process: str = "a") -> None:
        """Cut the state file short for one cycle. Call it while no other cycle is running."""
        if self.subject.state_file is None:
            return
        path = self._sim.dir / self.subject.state_file
        # A process that has its state in memory need not notice.
        self._host.stop_all()
        with real_world():
            intact = path.read_bytes() if path.exists() else None
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_DAMAGE)
        self._host.record("operator", "state", f"damages {self.subject.state_file}", "damaged")
        await self._cycle(process)
        self._host.stop_all()
        with real_world():
            overwritten = path.exists() and path.read_bytes() != _DAMAGE
            path.unlink(missing_ok=True)
            if intact is not None:
                path.write_bytes(intact)
        if overwritten:
            self._host.record("operator", "state", "finds the file overwritten", "overwritten")
        self._host.record("operator", "state", "puts the state back as it was", "repaired")

    async def settle(self) -> None:
        """The calm phase: cycle until every eligible model is queued, then see that none recurs."""
        self._sim.calm()
        self._queue.next_reply = None
        self._tripwire.actions.clear()
        self.set_gate(is_open=True)
        platform = self._queue.capabilities
        await asyncio.sleep(platform.late_apply_s + platform.visibility_delay_s + 1)
        waits = list(_WAIT_SHARES)
        while unsent := self.unsent():
            request = await self._cycle_when_drained("a")
            if self.unsent() != unsent:
                waits = list(_WAIT_SHARES)
            elif waits:
                await asyncio.sleep(waits.pop(0) * self._sim.model.bounds.calm_s)
            else:
                self._host.record(request.process, "stuck", "makes no more progress", request)
        # Time to learn the outcome of every add, while the listing still has them all.
        await asyncio.sleep(self._sim.model.bounds.calm_s)
        await self._cycle_when_drained("a")
        if self._sim.model.tasks.archives_finished:
            self._queue.archive()
            self._host.record("tasks", "note", "drops finished tasks from its listings")
            self._host.stop_all()
            await self._cycle_when_drained("a")

    async def _cycle_when_drained(self, process: str) -> SubjectRequest:
        delay_s = self._queue.capabilities.visibility_delay_s
        await asyncio.sleep(self._queue.drained_at_s() + delay_s - self._sim.now + 1)
        # Behind an adapter, that time is only a guess.
        while self._queue.depth():
            await asyncio.sleep(self._queue.drained_at_s() + delay_s - self._sim.now + 1)
        return await self._cycle(process)

    async def _cycle(self, process: str, only: Collection[str] | None = None) -> SubjectRequest:
        entries = [e for e in self._proposals.entries if only is None or e["model_address"] in only]
        order = QueueOrder(
            [{name: copy.copy(v) for name, v in e.items()} for e in entries],
            self.threshold,
            self.cycle_cap,
            (BANNED_WORD,),
            (*self._sim.model.tasks.gpus, RETIRED_GPU),
            lambda: self._gate_is_open,
            _STRATEGY_ID,
            self._queue.token,
        )

        async def work(subject: QueueSubject) -> str:
            result = await invoke(subject.cycle, order)
            self._secrets.overhear("what a cycle returned", repr(result))
            is_list = isinstance(result, Sized) and not isinstance(result, str)
            return f"{len(result)} decision(s)" if is_list else "from its cycle"

        within_s = _ATTEMPT_SHARE * self._sim.model.bounds.calm_s
        text = f"run a cycle over {len(order.candidates)} candidate(s)"
        request = SubjectRequest("cycle", process)
        return await self._host.request_in_turn(request, text, work, within_s)
