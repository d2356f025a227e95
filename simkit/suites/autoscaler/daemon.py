"""Keeps a daemon running, as systemd or cron would."""

import asyncio

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.kernel.commands import PythonCommand
from simkit.kernel.modules import PrivateModules
from simkit.kernel.process import Process, ProcessKilled
from simkit.kernel.sources import installed_traceback, raised_at
from simkit.suites.autoscaler.subject import AutoscalerSubject
from simkit.suites.subject import environment_of


class Daemon:
    def __init__(self, sim: Sim, subject: AutoscalerSubject, name: str, period_s: float) -> None:
        self.name = name
        self.last_crash = ""
        self._sim = sim
        self._subject = subject
        self._period_s = period_s
        self._process = self._start()
        self._supervisor = asyncio.create_task(self._supervise())

    def restart(self) -> None:
        self._process.kill()

    def _start(self) -> Process:
        subject = self._subject
        environment = environment_of(subject)
        if subject.period_variable:
            environment[subject.period_variable] = f"{self._period_s:g}"
        arguments = tuple(map(str, subject.arguments))
        argv = ("python", "-m", subject.main, *arguments)
        command = PythonCommand(argv, "module", subject.main, arguments)
        is_function = ":" in subject.main
        return Process(
            subject.main if is_function else command.run,
            (),
            name=self.name,
            env=environment,
            cwd=str(self._sim.dir),
            daemon=True,
            restart=False,
            modules=lambda: (
                PrivateModules(subject.modules, subject.main)
                if is_function
                else command.modules(subject.modules)
            ),
            arguments=arguments,
        )

    async def _supervise(self) -> None:
        backoff_s = restart_s = self._subject.restart_s
        while True:
            # The supervisor is the one who looks, even if the run ends before it gets to.
            self._process._outcome_seen = True
            try:
                await self._process
                wait_s = self._period_s
            except ProcessKilled:
                wait_s = restart_s
            except Exception as error:
                self._crashed(error)
                wait_s, backoff_s = backoff_s, min(2 * backoff_s, max(self._period_s, restart_s))
            await asyncio.sleep(wait_s)
            restarts = self._process.restarts + 1
            self._process = self._start()
            self._process.restarts = restarts

    def _crashed(self, error: Exception) -> None:
        sim = self._sim
        cause = f"{sim._kernel.describe(error)}{raised_at(error)}"
        self.last_crash = f"  {self.name} last crashed with {cause}"
        has_called = any(event.kind in ("send", "request") for event in sim.history)
        if not has_called and not sim._injector.has_struck:
            sim._kernel.abort(
                InputError(
                    f"{self._subject.main} ended before its first request, with {cause}. "
                    "Check the subject's `main`, `arguments` and `environment`"
                    + "".join(f"\n{line}" for line in installed_traceback(error))
                )
            )
