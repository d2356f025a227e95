"""Runs a draft's subject with no faults, and notes what the program asks for and what it makes."""

import asyncio
import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from simkit.engine.executor import Case
from simkit.engine.job import Job
from simkit.engine.sim import Sim
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.errors import InputError
from simkit.fakes.model import LoadedModel
from simkit.kernel import sources
from simkit.kernel.history import Event
from simkit.kernel.net.names import is_local
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.run import SCENARIO, Simulator
from simkit.ports import MachinePort
from simkit.redaction import redact
from simkit.scaffold.draft import CLASS, FILE, Draft, Source
from simkit.scaffold.shapes import Spy
from simkit.suites.autoscaler.daemon import Daemon
from simkit.suites.launch_teardown.command import Command
from simkit.wire import Request, intercept
from simkit.wire.registry import dummy_keys

CRON_PERIOD_S = 300
LONGEST_WAIT_S = 4 * 3600
_LOOK_S = 30
_MACHINES_ADDRESS = re.compile(r"(?<=//)(?!127\.)[\d.]+(?=[:/]|$)")
_ID_IN_PATH = re.compile(r"(?<=[^/]/)(?!v\d+\b)[^/]*\d[^/]*")
_PLUMBING = ("os.", "collections.abc.", "_collections_abc.", "simkit.")
# It is for the author of a subject, and there is none yet.
_ADVICE = re.compile(r"\s(Check the subject's|Answer a URL with).*")
REQUIRED = object()


@dataclass
class Trial:
    machines: list[int] = field(default_factory=list)  # After each demand, or each command.
    waits_s: list[float] = field(default_factory=list)  # Before each change in that number.
    made: set[tuple[str, str]] = field(default_factory=set)  # The kind and id of each resource.
    has_called: bool = False  # A fake.
    has_exited: bool = False
    problem: str = ""
    output: str = ""
    reads_s: dict[Source, list[float]] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """Of the resources that are counted."""
        kinds = {kind for kind, _ in self.made}
        return next((it for it in ("machine", "pod") if it in kinds), "endpoint")


class Trials:
    """For use in a confined child."""

    def __init__(self, model: LoadedModel) -> None:
        # The variables that the user's code has read, with their defaults, and those of libraries.
        self.variables: dict[str, object] = {}
        self.library_variables: set[str] = set()
        self.written: set[str] = set()  # Files, in any run.
        self.most_machines = model.model.machines.quota - 2  # The suite adds two of someone else's.
        self.simulator = Simulator(intercept.install, self._install)
        self._model, self._dummy_keys = model, dummy_keys()
        self._spies: dict[Source, tuple[object, Spy]] = {}  # With the document that each replaces.
        self._unparsed: list[Source] = []

    def run(
        self,
        draft: Draft,
        demands: Sequence[int],
        quiet_s: float,
        *,
        expected: Sequence[int] = (),
        most_events: int = 20_000,
        spies: bool = False,
    ) -> Trial:
        """A demand lasts until the fleet is as `expected`, or has been quiet for long enough."""
        namespace: dict[str, Any] = {"__name__": "draft", "__file__": os.path.abspath(FILE)}
        exec(compile(draft.subject(), FILE, "exec"), namespace)
        sys.path[:] = dict.fromkeys(sys.path)
        kind, trial, output = namespace[CLASS], Trial(), io.StringIO()
        self._unparsed.clear()
        self._spies = {
            source: (shape.value(draft.filler), Spy(shape, draft.filler))
            for source, shape in (draft.sources.items() if spies else ())
            if source != draft.demand_source
        }

        async def hold(sim: Sim, wanted: int | None) -> None:
            count, since_s, events = _count(sim, trial), sim.now, len(sim.history)
            while sim.now - since_s < quiet_s and len(sim.history) - events < most_events:
                await asyncio.sleep(_LOOK_S)
                if (now := _count(sim, trial)) != count:
                    trial.waits_s.append(sim.now - since_s)
                    count, since_s, events = now, sim.now, len(sim.history)
                if count == wanted or count > self.most_machines or len(trial.waits_s) > 200:
                    break
            trial.machines.append(count)

        async def scale(sim: Sim) -> None:
            subject, daemon = kind(sim), None
            subject.start()
            for at, demand in enumerate(demands):
                subject.set_demand(demand)
                daemon = daemon or Daemon(sim, subject, "a", CRON_PERIOD_S)
                await hold(sim, expected[at] if expected else None)
                trial.problem = daemon.last_crash.replace("  a last", "it")
                trial.has_exited = daemon._process.restarts > 0
                if lacked := getattr(sim.truth(MachinePort), "lacked", None):
                    trial.problem = f"the model has {lacked}"

        async def launch(sim: Sim) -> None:
            kind(sim).set_up()
            for action in ("up", "down"):
                command = Command(sim, kind, action, "a")
                await asyncio.wait([command.ended], timeout=kind.timeout_s)
                trial.machines.append(_count(sim, trial))
                if not command.succeeded:
                    trial.problem = f"`{action}` {command.request.detail or 'does not end'}"
                    return
                await asyncio.sleep(kind.settle_s)

        job = Job(launch if draft.down else scale, "init", self._model)
        executor = SimulatedExecutor(self.simulator, job)
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                run = executor.run(Case(), adjust=lambda sim: self._watch(sim, trial))
            trial.problem = run.violation.message if run.violation else trial.problem
        except InputError as error:
            trial.problem = _ADVICE.sub("", str(error))
        trial.output = output.getvalue()[-2000:]
        return trial

    def _watch(self, sim: Sim, trial: Trial) -> None:
        find, serves = sim._network.find, sim._network.serves

        def note(source: Source) -> None:
            trial.reads_s.setdefault(source, []).append(sim.now)
            self._unparsed.append(source)

        def on_request(request: Request) -> Any:
            found = find(request)
            if found is None:
                note(Source(request.method, _pattern(request.url, bool(sim.inventory()))))
            elif url := getattr(found[0], "url", None):
                note(Source(request.method, url))
            else:
                trial.has_called = True
            return found

        def on_disk(thread: SimThread, operation: str, text: str) -> None:
            name = text.removeprefix("looks for ").removeprefix("opens ")
            if thread.process.name != SCENARIO and operation in ("open", "stat"):
                note(Source("", name))

        def on_write(event: Event) -> None:
            if event.actor != SCENARIO and event.data[0] not in ("open", "read", "list"):
                self.written.update(event.data[1].split(" to "))

        sim._network.find = on_request  # type: ignore[method-assign]
        # A client must get as far as its request, even to a port of this machine.
        sim._network.serves = lambda host, port: is_local(host) or serves(host, port)  # type: ignore[method-assign]
        sim._kernel.on_disk_point = on_disk
        sim._kernel.listeners.setdefault("disk", []).append(on_write)

    def _install(self, patches: Patches) -> None:
        patches.seam(os._Environ, "__getitem__", self._on_variable, when_dead=True)
        patches.seam(json.JSONDecoder, "decode", self._on_json)

    def _on_variable(self, thread: SimThread, real: Any, environ: Any, name: Any) -> Any:
        is_set = environ.encodekey(name) in environ._data
        if not isinstance(name, str) or (is_set and name not in self._dummy_keys):
            return real(environ, name)
        default = REQUIRED
        for frame in sources.outward(sys._getframe()):
            if not f"{frame.f_globals.get('__name__')}.".startswith(_PLUMBING):
                if sources.is_users(frame):
                    self.variables.setdefault(name, default)
                else:
                    self.library_variables.add(name)
                break
            if frame.f_code.co_name in ("get", "setdefault", "__contains__"):
                default = frame.f_locals.get("default", frame.f_locals.get("value"))
        return real(environ, name)

    def _on_json(self, thread: SimThread, real: Any, *args: Any, **options: Any) -> Any:
        value = real(*args, **options)
        for source in reversed(self._unparsed):
            if source in self._spies and self._spies[source][0] == value:
                self._unparsed.remove(source)
                return self._spies[source][1]
        return value


def _pattern(url: str, has_machines: bool) -> str:
    """With * for the parts that may be others next time, and for a credential."""
    url = _ID_IN_PATH.sub("*", url.rstrip("/"))
    url = url if redact(url) == url else "/".join([*url.split("/")[:3], "*"])
    return _MACHINES_ADDRESS.sub("*", url) if has_machines else url


def _count(sim: Sim, trial: Trial) -> int:
    live = [it for it in sim.inventory() if not it.is_terminating]
    trial.made.update(it.key for it in live)
    return [it.kind for it in live].count(trial.kind)
