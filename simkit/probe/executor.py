"""Runs a case on a real command, in a fresh world and a fresh copy of the folder."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import threading
import time
from collections import Counter
from collections.abc import Sequence

from simkit.engine.executor import Executor
from simkit.fakes.machines.reach import machine_at
from simkit.invariants.inventory import OneLivePerName, Resources, surplus
from simkit.probe import authority, sockets
from simkit.probe.account import Account
from simkit.probe.cases import ProbeCase
from simkit.probe.escapes import Escape, as_gap
from simkit.probe.injector import CommandRun, ProbeInjector
from simkit.probe.invocation import Action
from simkit.probe.process import SupervisedProcess
from simkit.probe.proxy import ProxyServer
from simkit.probe.results import CommandResult
from simkit.probe.stories import Director, Ending, Snapshot, Stage, Turn, names_for
from simkit.probe.target import Target
from simkit.probe.workspace import ScratchCopy
from simkit.sandbox.policy import Policy, is_switched_off
from simkit.sandbox.supervisor import place_of
from simkit.wire.server import HOST
from simkit.wire.world import ServedWorld

_POLL_S = 0.04
_TIMEOUT_S = 120.0
# A daemon that has not been round its loop is given this many times --quiet-for.
_PATIENCE = 5
# Time for a command that was refused something to print its own error, which may have the line.
_LAST_WORDS_S = 1.0
# Time for one that was refused a host to show that it can do without, by calling a vendor.
_DOING_WITHOUT_S = 15.0


class Interrupted(Exception):
    """The probe is stopping, and the attempt is of no use."""


class CommandExecutor(Executor[ProbeCase]):
    """Runs the user's command for real. Several threads may call `run` at once."""

    def __init__(self, target: Target) -> None:
        target.require_programs()
        self.target = target
        self.authority = authority.Authority(with_public_roots=bool(target.invocation.allow))
        self.clean: CommandResult | None = None  # Once it has run.
        self.adds_each_time = False  # Once that is known.
        self.stopping = threading.Event()

    def run(self, case: ProbeCase, skips_boots: bool = True) -> CommandResult:
        """Only an escape is a violation yet. The `Judge` finds the others."""
        result, has_held_in_vain = self._attempt(case, skips_boots, holds_a_write=True)
        usual = self.clean.stages[0].world if self.clean else ()
        if has_held_in_vain and surplus(result.stages[0].world, usual):
            # No race came of it, and the delay may have used up a wait that was long enough.
            result, _ = self._attempt(case, skips_boots, holds_a_write=False)
        return result

    def _attempt(
        self, case: ProbeCase, skips_boots: bool, *, holds_a_write: bool
    ) -> tuple[CommandResult, bool]:
        if self.stopping.is_set():
            raise Interrupted
        target, invocation = self.target, self.target.invocation
        server = ProxyServer(
            target.model.model,
            filter(None, [target.vendor]),
            invocation.time_scale,
            self.authority,
            invocation.answers,
        )
        with target.workspace.scratch() as scratch, server:
            injector = server.run(lambda world: ProbeInjector(world, case, holds_a_write))
            attempt = _Attempt(self, case, server, injector, scratch, skips_boots)
            return attempt.carry_out(), injector.has_held_in_vain


class _Attempt:
    def __init__(
        self,
        executor: CommandExecutor,
        case: ProbeCase,
        server: ProxyServer,
        injector: ProbeInjector,
        scratch: ScratchCopy,
        skips_boots: bool,
    ) -> None:
        self._stopping = executor.stopping
        self._target = target = executor.target
        self._clean = clean = executor.clean
        self._case, self._server, self._scratch = case, server, scratch
        self._skips_boots = skips_boots
        self._injector = injector
        self._account = server.run(lambda world: Account(world.services, target.has_down))
        self._environ = self._furnish()
        usual: Resources | None = clean.stages[0].world if clean else None
        self._director = Director(case.story, target.has_down, usual)
        self._director.adds_each_time = lambda: executor.adds_each_time and not target.has_down
        self._runs: list[CommandRun] = []
        self._processes: list[SupervisedProcess] = []

    def carry_out(self) -> CommandResult:
        began_s, stages = time.monotonic(), self._director.stages
        for turn in self._director:
            stages.append(self._take(turn))
        result = self._server.run(lambda world: self._result(world, time.monotonic() - began_s))
        return result.with_any_escape()

    def _result(self, world: ServedWorld, seconds: float) -> CommandResult:
        assumed = (it.assumed(OneLivePerName.name) for it in world.gateway.in_use)
        redacted = self._target.redacted
        escapes = [
            it._replace(what=redacted(it.what), who=redacted(it.who)) for it in self._escapes()
        ]
        link = world.services.links.get("machines")
        rentals = getattr(link and link.backend, "rentals", {})
        inward = [it for it in escapes if it.host and machine_at(rentals, it.host)]
        return CommandResult(
            case=self._case,
            history=list(world.kernel.history),
            points=self._injector.points,
            model=world.services.model,
            stages=self._director.stages,
            runs=self._runs,
            as_created=self._account.as_created,
            escapes=[it for it in escapes if it not in inward],
            gaps="; ".join([*world.gaps.lines(), *map(as_gap, inward[:1])]),
            assumed=" ".join(filter(None, assumed)),
            serves_a_fixed_port=any(it.serves_a_fixed_port for it in self._processes),
            seconds=round(seconds, 3),
        )

    def _take(self, turn: Turn) -> Stage:
        server, stages, redacted = self._server, self._director.stages, self._target.redacted
        start = "starts, a minute later" if stages else "starts"
        if turn.is_last_try:
            start = "starts, long after"
            self._scratch.age(server.run(_wait_until_calm))
        run = CommandRun(names_for(turn, stages), len(stages))
        self._runs.append(run)
        processes: list[SupervisedProcess] = []
        run.is_patient = functools.partial(self._is_patient, turn.action)
        # Only a run that is alone ever meets a fault.
        run.send_signal = lambda number: processes[0].send_signal(number)
        run.place_of = lambda client: sockets.owner(client, server.port, [p.pid for p in processes])
        with contextlib.ExitStack() as stack:

            def launch() -> None:
                self._injector.begin(run, start)
                for _ in range(turn.runs):
                    processes.append(self._start(turn.action))
                    stack.callback(processes[-1].close)

            # On the server's thread, so that no request is served before a kill could follow it.
            server.run(lambda world: launch())
            self._processes += processes
            ending = self._wait(run, processes, turn)
            # One of two runs may have exited while the other went on.
            endings: list[Ending] = [
                "exit" if turn.runs > 1 and p.exit_code is not None else ending for p in processes
            ]
        if not all(it.is_to_a_named_host for it in self._escapes()):
            ending = "escaped"
        shown = next((process for process in processes if process.exit_code), processes[0])
        told = [
            _told(how, process.exit_code or 0, redacted(process.close()))
            for how, process in zip(endings, processes, strict=True)
        ]

        def end(world: ServedWorld) -> tuple[Snapshot, int, float]:
            self._injector.end(told)
            ended_s = world.kernel.clock.now
            for pause_s in self._account.pauses_s(ending in ("exit", "quiet") and not code):
                world.skip(pause_s)
            paused_s = world.kernel.clock.now - ended_s
            return self._account.snapshot(), len(world.kernel.history), paused_s

        code = 0 if ending == "quiet" else shown.exit_code or 0
        left, events, paused_s = server.run(end)
        self._scratch.age(paused_s)
        output = redacted(shown.close())
        return Stage(turn, ending, code, output, left, events, run.was_struck, run.hit_a_write)

    def _is_patient(self, action: Action, operations: Sequence[str]) -> bool:
        """The first clean run is only taken to be, and then has a control that skips nothing."""
        if self._clean is None or not self._skips_boots:
            return self._skips_boots
        usual = self._clean.runs[action == "down"]
        return usual.has_skipped and Counter(operations) <= Counter(usual.operations)

    def _start(self, action: Action) -> SupervisedProcess:
        target, scratch, port = self._target, self._scratch, self._server.port
        reachable = target.allowed.places | {(HOST, port)}
        policy = Policy((str(scratch.root),), reachable, True, target.workspace.hidden)
        return SupervisedProcess(
            [scratch.moved(word) for word in target.invocation.words(action)],
            scratch.folder,
            self._environ,
            None if is_switched_off() else policy,
            target.allowed.addresses,
            port,
        )

    def _escapes(self) -> list[Escape]:
        """Without the hosts that the clean run did without, and is reported for."""
        found = [escape for process in self._processes for escape in process.escapes()]
        told = {it.what for it in found}
        for host, port in list(self._server.refused):
            if (what := f"connect to {place_of(host, port)}") not in told:
                found.append(Escape("connect", what, "", host))
        usual = {it.host for it in self._clean.escapes} if self._clean else ()
        return [it for it in dict.fromkeys(found) if it.host not in usual]

    def _furnish(self) -> dict[str, str]:
        """Returns the command's variables."""
        target, scratch, url = self._target, self._scratch, self._server.url
        settings = self._server.authority.install(scratch.root)
        target.furnish(scratch.home, scratch.root / authority.FILE_NAME)
        given = {"SIMKIT_URL": "{url}", **target.vendor_variables, **target.settings}
        settings |= {name: text.replace("{url}", url) for name, text in given.items()}
        environ = scratch.environment(url, [*target.allowed.addresses], settings)
        modules = [str(scratch.root / authority.PYTHON_FOLDER), environ.get("PYTHONPATH")]
        environ["PYTHONPATH"] = os.pathsep.join(filter(None, modules))
        if target.invocation.programs:
            (folder := scratch.root / "programs").mkdir()
            environ["PATH"] = os.pathsep.join([str(folder), environ.get("PATH", os.defpath)])
            for it in target.invocation.programs:
                script = f"#!/bin/sh\nprintf %s {shlex.quote(it.output)}\nexit {it.exit_code}\n"
                (folder / it.name).write_text(script)
                (folder / it.name).chmod(0o755)
        return environ

    def _wait(self, run: CommandRun, processes: Sequence[SupervisedProcess], turn: Turn) -> Ending:
        invocation, began_s = self._target.invocation, time.monotonic()
        refused, refused_s, requests_by_then = len(self._escapes()), None, 0
        while not self._stopping.wait(_POLL_S):
            now_s = time.monotonic()
            was_stopped = run.was_killed or run.kill_at_s is not None
            if all(process.exit_code is not None for process in processes):
                # A handler may clean up and exit with 0, which promises nothing.
                return "killed" if was_stopped else "exit"
            if run.kill_at_s is not None and now_s > run.kill_at_s:
                return "killed"
            if len(found := self._escapes()) > refused:
                refused, refused_s, requests_by_then = len(found), now_s, run.requests
            if refused_s is not None:
                if not all(it.is_to_a_named_host for it in found):
                    if now_s - refused_s > _LAST_WORDS_S:
                        return "escaped"
                elif run.requests == requests_by_then and now_s - refused_s > _DOING_WITHOUT_S:
                    return "escaped"
            if invocation.until_quiet and turn.action == "up" and self._is_quiet(run, began_s):
                return "killed" if was_stopped else "quiet"
            if now_s - began_s > (invocation.timeout or _TIMEOUT_S) and self._is_late(began_s):
                return "timeout"
        raise Interrupted

    def _is_late(self, began_s: float) -> bool:
        """By default there is time for two boots, which only the vendor's model can tell."""
        invocation = self._target.invocation
        boot_s = self._server.run(lambda world: world.services.model.machines.boot_s)
        limit_s = invocation.timeout or 2 * boot_s / invocation.time_scale
        return time.monotonic() - began_s > limit_s

    def _is_quiet(self, run: CommandRun, began_s: float) -> bool:
        """Time alone would cut off a daemon that was about to put things right."""
        polls = self._clean is None or self._clean.runs[0].idle_passes >= 2
        has_looped = run.idle_passes >= 2 or (run.requests and not polls)
        needed_s = self._target.invocation.quiet_for * (1 if has_looped else _PATIENCE)
        return time.monotonic() - (run.active_s or began_s) >= needed_s


def _wait_until_calm(world: ServedWorld) -> float:
    world.skip(calm_s := world.services.model.bounds.calm_s)
    return calm_s


def _told(ending: Ending, exit_code: int, output: str) -> str:
    if ending == "exit":
        last_line = output.rpartition("\n")[2].strip()[:120]
        return f"exits with {exit_code}" + (f": {last_line}" if exit_code and last_line else "")
    return {
        "quiet": "has stopped writing, and is stopped",
        "killed": "is gone",
        "timeout": "is stopped at the time limit",
        "escaped": "is stopped",
    }[ending]
