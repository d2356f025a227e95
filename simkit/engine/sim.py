"""What a scenario is handed."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import simpy

from simkit.engine import misuse, prepared_disks
from simkit.engine.expectations import Expectations
from simkit.engine.rules import Rules
from simkit.engine.targeted_faults import TargetedFaults
from simkit.errors import InputError
from simkit.fakes.inventory import Resource
from simkit.fakes.model import Model
from simkit.fakes.programs.table import ProgramTable
from simkit.fakes.services import Services
from simkit.faults.injector import Injector
from simkit.faults.link import Link
from simkit.faults.proxy import AsyncProxy, BlockingProxy
from simkit.invariants.base import Invariant
from simkit.kernel import commands, environment, sources
from simkit.kernel.context import running
from simkit.kernel.disk import disk_of
from simkit.kernel.history import Event, Violation, broken, error_behind
from simkit.kernel.modules import PrivateModules
from simkit.kernel.net.cuts import How
from simkit.kernel.net.disconnecting import disconnect
from simkit.kernel.process import Process, handles_of
from simkit.kernel.waits import who_waits
from simkit.kernel.watch import is_used, watched
from simkit.wire import Vendor
from simkit.wire.intercept.hosts import Hosts
from simkit.wire.intercept.network import Network

if TYPE_CHECKING:
    from simkit.fakes.redis.server import RedisServer

T = TypeVar("T")
V = TypeVar("V", bound=Vendor)
_FIRST_POLL_S = 0.01
_POLLS_PER_DEADLINE = 600
_SUBJECT_USED = "any use of the subject"


class Sim:
    """One simulated run: its clock, disk, processes, services, faults and rules."""

    def __init__(
        self, injector: Injector, model: Model, subject: type | None, has_inputs: bool = False
    ) -> None:
        self._kernel = injector.kernel
        self._injector = injector
        self._given_subject = subject
        self._services = Services(injector, model)
        self._network = self._kernel.network = Network(self._services)
        self._kernel.outside = Hosts(self._services, self._network)
        self._programs = self._kernel.programs = ProgramTable(self._services)
        self._dummy_keys: dict[str, str] = {}  # Of the vendors that the scenario has added.
        self._marks: dict[str, bool] = {}
        self._expectations = expectations = Expectations(self._kernel)
        self._targeted_faults = TargetedFaults(self._services, expectations, has_inputs)
        self._rules = Rules(self._kernel, expectations, subject is not None)
        if subject is not None:
            expectations.expect(_SUBJECT_USED, "The scenario makes no driver for it")

    @property
    def subject(self) -> type | None:
        """The class that `--subject` names, or else the scenario's own."""
        self._expectations.meet(_SUBJECT_USED)
        return self._given_subject

    def _caveats(self, violation: Violation) -> list[str]:
        """What else a reader of the finding should know."""
        dropped = [line for line in self._expectations.unawaited() if line != violation.message]
        hints = environment.hints(violation.__cause__)
        hints += sources.installed_traceback(error_behind(violation, self._kernel.history))
        return dropped + hints + self._network.assumptions(violation.invariant)

    @property
    def now(self) -> float:
        """Virtual seconds since the run began."""
        return self._kernel.clock.now

    @property
    def dir(self) -> Path:
        """The run's disk. It starts empty, and is each process's home and working directory."""
        return Path(self._kernel.root)

    @property
    def env(self) -> simpy.Environment:
        """SimPy processes started here share the run's clock."""
        return self._kernel.clock.env

    @property
    def model(self) -> Model:
        return self._services.model

    @property
    def history(self) -> Sequence[Event]:
        return self._kernel.history

    async def prepare_disk(self, set_up: Callable[[Sim], Awaitable[object]]) -> None:
        """Start from the files that `set_up(sim)` leaves. It runs once, with no faults."""
        await prepared_disks.start_from(set_up)

    def watch(self, shared: T) -> T:
        """A proxy whose use tells the search that the object is shared, and lets threads switch."""
        proxy = watched(shared)
        self._expectations.judge_at_end(
            f"a use of what sim.watch{sources.called_at()} returned",
            lambda: None if is_used(proxy) else "Use it in place of the object",
        )
        return cast(T, proxy)

    def spawn(
        self,
        main: Callable[..., Any] | str | Sequence[str | os.PathLike[str]],
        *args: Any,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] = ".",
        daemon: bool = False,
        restart: bool = False,
        modules: Sequence[str] | None = None,
    ) -> Process:
        """Start a process that runs `main(*args)`, which may be sync, async or "module:function".

        A list is a command, such as ["python", "-m", "app"], with `args` as further words.
        The run waits for it unless it is a `daemon`. With `restart`, it starts again a second
        after it is killed or raises. It gets its own copy of the `modules` named; with none named,
        a function shares all your modules, and anything else gets its own copy of them.
        """
        is_command = isinstance(main, list | tuple) and len(main) > 0
        if not (callable(main) or is_command or (isinstance(main, str) and ":" in main)):
            if inspect.iscoroutine(main):
                main.close()
            raise InputError(
                "sim.spawn takes a function or 'module:function', or a command as a list of words, "
                f"not {main!r}"
            )
        folder = os.path.normpath(self.dir / cwd)
        if not disk_of(self._kernel).holds(folder):
            raise InputError(f"a process must work inside sim.dir, and {cwd} is outside it")
        if folder != self._kernel.root:
            os.makedirs(folder, exist_ok=True)
        listed = [modules] if isinstance(modules, str) else modules
        env = {**self._dummy_keys, **(env or {})}
        private = functools.partial(PrivateModules, listed, main if isinstance(main, str) else None)
        if not (callable(main) or isinstance(main, str)):
            command = commands.for_scenario([*main, *args], folder, env)
            main, args, private = command.run, (), functools.partial(command.modules, listed)
        return Process(
            main,
            args,
            name=name or f"p{len(handles_of(self._kernel)) + 1}",
            env=env,
            cwd=folder,
            daemon=daemon,
            restart=restart,
            modules=private,
            where=sources.called_at(),
        )

    def port(self, protocol: Callable[..., T]) -> T:
        """The run's service for a port, such as `EndpointPort`, with latency and faults."""
        return cast(T, AsyncProxy(self._hand_out(protocol)))

    def blocking_port(self, protocol: Callable[..., object]) -> Any:
        """The same service for synchronous code: the same methods, with no `await`."""
        return BlockingProxy(self._hand_out(protocol))

    def _hand_out(self, protocol: Callable[..., object]) -> Link:
        link = self._services.link(protocol)
        self._rules.ports_handed_out.add(link.name)
        return link

    def truth(self, protocol: Callable[..., object]) -> Any:
        """What is really so behind a port. Looking takes no time and meets no fault."""
        return self._services.truth(protocol)

    def inventory(self) -> Sequence[Resource]:
        """Every resource that exists, of any kind, oldest first. Looking takes no time."""
        return self._services.inventory.resources()

    def bill_usd(self) -> float:
        """What the run's resources have cost so far, those that are gone included."""
        return self._services.inventory.bill_usd()

    def vendor(self, vendor: type[V]) -> V:
        """Serve a vendor at its URLs, and return it. Those that ship with simkit need no call."""
        served = self._network.vendor(vendor)
        self._dummy_keys |= vendor.dummy_keys
        for name, key in vendor.dummy_keys.items():
            os.environ.setdefault(name, key)
        return cast(V, served)

    def stub(self, method: str, url: str, answer: object = None, faults: bool = True) -> None:
        """Answer requests for `url`, in which `*` matches anything.

        `answer` is a value for JSON, a `Response`, None for a 204, or a function that takes the
        `Request` and returns one of those. The latest stub comes first, and before any vendor.
        Its requests meet the scenario's faults, unless `faults` is False.
        """
        stub = self._network.stub(method, url, answer, faults)
        what = f"a request for the stub {stub.method} {url}{sources.called_at()}"
        self._expectations.judge_at_end(what, lambda: self._network.sign_of_misspelling(stub))

    def program(self, name: str, answer: object, faults: bool = True) -> None:
        """Say what a program does when a process runs it. No real one ever runs.

        `answer` is its standard output, a `subprocess.CompletedProcess`, None if it is not
        installed, or a function of argv that returns output or a `CompletedProcess`. The function
        runs as the child, so it may sleep, print and read `sys.stdin`.
        """
        self._programs.add(name, answer, faults)

    def redis(self, url: str = "redis://localhost:6379", *, persistent: bool = True) -> RedisServer:
        """Start a Redis server at that address. Unless it is `persistent`, a restart empties it."""
        try:
            from simkit.fakes.redis.server import RedisServer
        except ImportError as error:
            raise InputError(
                f"sim.redis{sources.called_at()} needs an extra ({error}): "
                "pip install 'fleet-simkit[redis]'"
            ) from None
        return RedisServer(self._injector, url, persistent=persistent)

    def credential(self, lifetime_s: float) -> str:
        """A key or token that every vendor accepts for this long, and then refuses."""
        if not isinstance(lifetime_s, int | float) or not lifetime_s > 0:
            misuse.refuse(f"sim.credential takes a number of seconds above 0, not {lifetime_s!r}")
        return self._injector.credentials.issue(lifetime_s)

    def mount(self, router: object) -> None:
        """Let a `respx.Router` answer what its routes match, for any HTTP library, with faults."""
        self._network.mount(router)

    def disconnect(
        self, address: str, how: How = "partition", seconds: float | None = None
    ) -> None:
        """Cut the way to "HOST" or "HOST:PORT", which may be a vendor, a machine or a process.

        A "partition" holds back all traffic and "refuse" turns it away, for `seconds` or for good.
        "reset" and "silence" strike the connections that are open, and spare new ones.
        """
        disconnect(self._kernel, address, how, seconds)

    def check(self, *invariants: Invariant) -> None:
        """Hold the run to these rules, from now on."""
        for invariant in invariants:
            self._rules.check(invariant)

    def always(self, name: str, holds: Callable[[], object]) -> None:
        """A rule of your own, tested after every event, before time moves on, and at the end."""
        self._rules.always(name, holds)

    def sometimes(self, mark: str, happened: object = True) -> None:
        """Unless `happened` is true in some run, the verdict is inconclusive and not a pass."""
        misuse.check_name(mark, "sim.sometimes")
        has_happened = misuse.truth_of(happened, "the condition of sim.sometimes")
        self._marks[mark] = self._marks.get(mark, False) or has_happened

    def note(self, text: str) -> None:
        """Add a line to the story of a failure."""
        kernel = self._kernel
        kernel.record(running().process.name, "note", kernel.portable(text), None, kernel.where())

    def inject(
        self,
        fault: str,
        *,
        at: str = "",
        seconds: float | None = None,
        target: str | None = None,
        optional: bool = False,
    ) -> None:
        """Inject a fault into the next call of `at`, such as "endpoints.create" or "disk.write".

        A change on the server needs no `at`: it happens now, to the resource `target` if given.
        Unless it is `optional`, one that strikes in no run makes the verdict inconclusive.
        """
        self._targeted_faults.inject(fault, at, seconds, target, optional)

    def calm(self) -> None:
        """End the stormy phase: no more faults, and a fair schedule."""
        if not self._injector.calm:
            self._injector.begin_calm()
            self._kernel.record("scenario", "calm", "the faults stop")

    async def eventually(self, predicate: Callable[[], object], within_s: float = 600) -> None:
        """Wait for `predicate`, sync or async, to be true, and fail the run if it never is.

        Only the calm phase is held to the deadline: if a fault has struck and the time runs out,
        the faults stop and the wait begins once more.
        """
        misuse.check_predicate(predicate, "sim.eventually", may_be_async=True)
        where = sources.called_at() or misuse.defined_at(predicate)
        ending = f"an end to sim.eventually{where}"
        self._expectations.expect(ending, "The run ended first: await it")
        try:
            came_true = await self._comes_true(predicate, within_s)
            if not came_true and self._injector.has_struck and not self._injector.calm:
                self.calm()
                came_true = await self._comes_true(predicate, within_s)
        finally:
            if not self._kernel.ending:
                self._expectations.meet(ending)
        if came_true:
            return
        lines = [f"the condition{where} was still false after {within_s:g} s"]
        self._kernel.fail(broken("eventually", "\n".join(lines + who_waits(self._kernel))))
        running()

    async def _comes_true(self, predicate: Callable[[], object], within_s: float) -> bool:
        deadline_s, poll_s = round(self.now + within_s, 6), _FIRST_POLL_S
        while True:
            answer = predicate()
            answer = await answer if inspect.isawaitable(answer) else answer
            if misuse.truth_of(answer, "the answer of sim.eventually's predicate"):
                return True
            if self.now >= deadline_s:
                return False
            await asyncio.sleep(min(poll_s, deadline_s - self.now))
            poll_s = min(2 * poll_s, max(within_s / _POLLS_PER_DEADLINE, _FIRST_POLL_S))
