"""The one proxy that stands in front of every port: latency, faults and recording."""

from __future__ import annotations

import asyncio
import functools
from typing import Any

from simkit.faults.caller import SimulatedCaller
from simkit.faults.exchange import PortExchange
from simkit.faults.link import Link
from simkit.kernel import sources
from simkit.kernel.context import living, local, running
from simkit.kernel.objects import SimThread
from simkit.kernel.process import cancel_scope
from simkit.kernel.spelling import near_miss


class _Proxy:
    def __init__(self, link: Link) -> None:
        self._link = link

    def __getattr__(self, name: str) -> Any:
        link = self.__dict__.get("_link")
        if link is not None and name in link.operations:
            living()
            return functools.partial(self._call, name)
        if link is not None and isinstance(getattr(link.protocol, name, None), property):
            return getattr(link.backend, name)
        # Code may ask whether a port has some other method, but not one that is so nearly its own.
        if link is not None and name[:1] != "_" and (meant := near_miss(name, link.operations)):
            self._note_bad_call(name, f"The port has no such operation. Did you mean {meant!r}?")
        raise AttributeError(f"the port has no operation {name!r}")

    def _note_bad_call(self, method: str, error: str) -> None:
        if local.sim_thread is not None:
            call = f"the call of {self._link.name}.{method}{sources.called_at()}"
            local.sim_thread.process.loose_ends.bad_calls.append((call, error))

    def _exchange(
        self, caller: SimulatedCaller, method: str, args: Any, kwargs: Any
    ) -> PortExchange:
        try:
            return PortExchange(self._link, caller, method, args, kwargs)
        except TypeError as error:
            self._note_bad_call(method, f"Its arguments are wrong: {error}")
            raise

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class AsyncProxy(_Proxy):
    async def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        caller = SimulatedCaller(running(), cancel_scope.get())
        exchange = self._exchange(caller, method, args, kwargs)
        answer = asyncio.get_running_loop().create_future()
        exchange.send(lambda: None if answer.done() else answer.set_result(None))
        try:
            await answer
        except asyncio.CancelledError:
            exchange.call.abandoned = True
            raise
        return exchange.outcome()


class BlockingProxy(_Proxy):
    """The same port for synchronous code. A call stalls the calling thread and nothing else."""

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        sim_thread = running()
        waiters: list[SimThread] = []
        exchange = self._exchange(SimulatedCaller(sim_thread), method, args, kwargs)
        exchange.send(lambda: sim_thread.kernel.wake_all(waiters))
        try:
            sim_thread.kernel.wait(
                sim_thread, lambda: exchange.answered, waiters, exchange.call.operation
            )
        finally:
            # A signal's handler has raised.
            exchange.call.abandoned |= not exchange.answered
        return exchange.outcome()
