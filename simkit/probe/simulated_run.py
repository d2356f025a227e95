"""One run of a story in the simulator, with the command as its processes."""

import asyncio
import subprocess
from collections.abc import Sequence

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.invariants.inventory import Resources
from simkit.kernel import sources
from simkit.kernel.context import real_world
from simkit.kernel.process import Process, ProcessKilled
from simkit.kernel.waits import who_waits
from simkit.probe.account import Account
from simkit.probe.judge import Telling
from simkit.probe.stories import Director, Ending, Stage, Story, Turn, names_for
from simkit.probe.target import Target
from simkit.probe.workspace import NO_CALLS_HOME, moved
from simkit.suites.launch_teardown.subject import LauncherSubject
from simkit.wire import Unsupported
from simkit.wire.kubernetes import POD_MOUNTS

# The faults stop this far into a command's time, so that none can excuse the rest of it.
_STORMY_SHARE = 0.25
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")


class GapInFake(InputError):
    """A vendor's fake lacks what the command asked for, as it would for a real process."""


class Play:
    """One run of a story."""

    def __init__(self, sim: Sim, target: Target, story: Story, clean: Resources | None) -> None:
        self._sim, self._target, self._story = sim, target, story
        self._director = Director(story, target.has_down, clean)
        self._account = Account(sim._services, target.has_down)
        sim._kernel.offers_sigterm = True
        self._environ = self._furnish()
        sim._network._gateway.on_unsupported = self._on_gap

    def _on_gap(self, error: Unsupported) -> None:
        network, kernel = self._sim._network, self._sim._kernel
        network._unsupported(error)
        gaps = kernel.portable("; ".join(network._gaps.lines()))
        kernel.gap_error = GapInFake(f"{gaps}. Answer it under [[tool.simkit.probe.answers]]")

    def _furnish(self) -> dict[str, str]:
        sim, target = self._sim, self._target
        if target.vendor:
            sim.vendor(target.vendor)
        for answer in reversed(target.invocation.answers):
            for method in [answer.method] if answer.method else _METHODS:
                for url in (answer.pattern, answer.pattern.removesuffix("/*")):
                    sim._network.stub(method, url, answer.response(), False)
        for it in target.invocation.programs:
            sim.program(it.name, subprocess.CompletedProcess([], it.exit_code, it.output), False)
        home = sim.dir / ".home"
        with real_world():
            target.workspace.copy_to(sim.dir)
            target.furnish(home, f"{next(iter(POD_MOUNTS))}/ca.crt")
        variables = {k: v for k, v in target.vendor_variables.items() if "{url}" not in v}
        given = {name: self._moved(text) for name, text in target.settings.items()}
        return {"HOME": str(home), "TMPDIR": str(home), **NO_CALLS_HOME, **variables, **given}

    def _moved(self, text: str) -> str:
        return moved(text, self._target.workspace.folder, self._sim.dir)

    async def through(self) -> tuple[Telling, Account]:
        sim, stages = self._sim, self._director.stages
        for turn in self._director:
            stages.append(await self._take(turn))
        return Telling(self._story, stages, sim.history, sim.model), self._account

    async def _take(self, turn: Turn) -> Stage:
        sim, began = self._sim, len(self._sim.history)
        sim._injector.begin_step(len(self._director.stages))
        if turn.is_calm:
            sim.calm()
        if turn.is_last_try:
            await asyncio.sleep(sim.model.bounds.calm_s)
        words = [*map(self._moved, self._target.invocation.words(turn.action))]
        processes = [
            sim.spawn(words, name=name, env=self._environ, daemon=True)
            for name in names_for(turn, self._director.stages)
        ]
        ending, exit_code, output = await self._wait_for(processes)
        for pause_s in self._account.pauses_s(ending == "exit" and not exit_code):
            await asyncio.sleep(pause_s)
        faults = [it.data for it in sim.history[began:] if it.kind == "fault"]
        writes = (it.data for it in sim.history[began:] if it.kind == "send" and it.data.writes)
        hit_a_write = not {it.operation for it in writes}.isdisjoint(it.operation for it in faults)
        left = self._account.snapshot()
        return Stage(
            turn, ending, exit_code, output, left, len(sim.history), bool(faults), hit_a_write
        )

    async def _wait_for(self, processes: Sequence[Process]) -> tuple[Ending, int, str]:
        sim, timeout_s = self._sim, LauncherSubject.timeout_s
        waits = [asyncio.create_task(_ending_of(it)) for it in processes]
        for share in (_STORMY_SHARE, 1 - _STORMY_SHARE):
            if not (await asyncio.wait(waits, timeout=share * timeout_s))[1]:
                endings = [wait.result() for wait in waits]
                return next((it for it in endings if it[:2] != ("exit", 0)), endings[0])
            sim.calm()
        waiting = who_waits(sim._kernel, spawned_only=True)
        for process in processes:
            process.kill()
        await asyncio.wait(waits)
        return "timeout", 1, "\n".join([f"has run for over {timeout_s:g} s", *waiting])


async def _ending_of(process: Process) -> tuple[Ending, int, str]:
    try:
        await process
    except ProcessKilled:
        return "killed", 1, ""
    except Exception as error:
        said = process._kernel.headline(error) + sources.raised_at(error)
        return "exit", process.returncode or 1, said
    # A handler may clean up and exit with 0, which promises nothing.
    process._kernel.record(process.name, "run", "exits with 0")
    return "killed" if process._now.is_told_to_stop else "exit", 0, ""
