"""One call of `up` or `down`, in a process of its own."""

import asyncio
import inspect
from typing import Any, Literal

from simkit.engine.sim import Sim
from simkit.invariants.base import SubjectRequest
from simkit.kernel import sources
from simkit.kernel.context import running
from simkit.kernel.modules import PrivateModules, modules_of
from simkit.kernel.process import Process, ProcessKilled
from simkit.kernel.waits import who_waits
from simkit.suites.host import home_of
from simkit.suites.launch_teardown.subject import LauncherSubject
from simkit.suites.subject import environment_of

Action = Literal["up", "down"]


class Command:
    """It runs on the main thread and exits as a program does, so signals and `atexit` work."""

    def __init__(self, sim: Sim, kind: type[LauncherSubject], action: Action, name: str) -> None:
        self.action: Action = action
        self.request = SubjectRequest(action, name, began_s=sim.now)
        self._sim, self._kind, self._home = sim, kind, home_of(kind)
        sim._kernel.record(name, "begin", f"runs `{action}`", self.request)
        self.process = Process(
            self._main,
            (),
            name=name,
            env=sim._dummy_keys | environment_of(kind),
            cwd=str(sim.dir),
            daemon=True,
            restart=False,
            modules=lambda: PrivateModules(kind.modules, self._home),
        )
        self.process._outcome_seen = True
        self.ended = asyncio.create_task(self._follow())

    @property
    def succeeded(self) -> bool:
        return self.request.status == "ok"

    def give_up_on(self) -> None:
        """Note what it waits for, and kill it."""
        self.request.status, self.request.detail = "timeout", self.waiting()
        self.process.kill()

    def waiting(self) -> str:
        limit = f"has run for over {self._kind.timeout_s:g} s (the subject's timeout_s)"
        waits = who_waits(self._sim._kernel, spawned_only=True)
        return "\n".join([limit, *(it for it in waits if it.lstrip().startswith(self._prefixes))])

    @property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(self.request.process + mark for mark in " :/.")

    def _main(self) -> Any:
        modules = modules_of(running().process)
        subject = (modules.resolve(self._home) if self._home else self._kind)(self._sim)
        method = getattr(subject, self.action)
        if not inspect.isawaitable(starting := subject.start()):
            return method()
        if not inspect.iscoroutinefunction(method):
            asyncio.get_event_loop().run_until_complete(starting)
            return method()

        async def both() -> None:
            await starting
            await method()

        return both()

    async def _follow(self) -> None:
        request, kernel, place = self.request, self._sim._kernel, ""
        try:
            await self.process
        except ProcessKilled:
            if request.status == "timeout":
                return
            request.status, request.detail = "killed", "is cut short"
        except Exception as error:
            request.status, request.error = "error", error
            request.detail, place = f"raises {kernel.describe(error)}", sources.raised_at(error)
        else:
            # A handler may clean up and exit with 0, which promises nothing.
            was_stopped = self.process._now.is_told_to_stop
            request.status = "killed" if was_stopped else "ok"
            request.detail = "is cut short" if was_stopped else "succeeds"
        said = "succeeds" if self.succeeded else "fails"
        kernel.record(request.process, "end", f"`{self.action}` {said}", request)
        request.detail += place
