"""Runs an adapter in a confined process, where it can reach simkit's fakes and nothing else."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import ipaddress
import os
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Self

from simkit.certify import loopback
from simkit.certify.certification import SIGNALS
from simkit.certify.watched_loop import WatchedLoop
from simkit.errors import InputError, KitError
from simkit.kernel import environment, sources
from simkit.redaction import redact
from simkit.sandbox import status
from simkit.sandbox.child import Child, Report, Stopped
from simkit.sandbox.policy import Attempt
from simkit.wire.registry import dummy_keys
from simkit.wire.server import HOST

Await = Callable[[Coroutine[Any, Any, Any]], Any]
Serve = Callable[[Any, Await], Any]
# The process ignores Ctrl-C and the like, and its parent passes them on as this.
INTERRUPT = signal.SIGUSR1
_WHO = "the adapter"
_FOR_THE_TERMINAL = {b"NO_COLOR", b"FORCE_COLOR", b"COLORTERM"}
_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
_ADVICE = {
    "write": "Write only below HOME or tempfile.gettempdir(), which are a scratch folder here.",
    "connect": "Send every request to settings.url, which is simkit's fake.",
    "inherited": "Open it in the adapter's __init__ or __aenter__.",
}
_OTHER_ADVICE = "Do without that when settings.url is a loopback address, or certify with --live."


class Confined:
    """Calls `serve(request, wait_for)` in one process for all requests. That imports the adapter.

    An attempt, a hang or a crash ends the process and raises InputError, then and from then on.
    """

    def __init__(self, serve: Serve, *, real_environment: bool = False) -> None:
        self._serve = serve
        self._real_environment = real_environment
        self._loop: WatchedLoop | None = None
        self._why_stopped = ""
        self._was_interrupted = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._ports = stack.enter_context(loopback.reserved())
            reachable = [(HOST, port) for port in self._ports]
            self._child = stack.enter_context(Child(self._answer, who=_WHO, reachable=reachable))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """The first signal goes to the process, which may wind up. A second one ends the call."""

        def pass_on(*details: object) -> None:
            if self._was_interrupted:
                raise KeyboardInterrupt
            self._was_interrupted = True
            os.kill(self._child.pid, INTERRUPT)

        with contextlib.ExitStack() as undo:
            for number in SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    undo.callback(signal.signal, number, signal.signal(number, pass_on))
            yield

    def call(self, request: Any = None) -> Any:
        if not self._why_stopped:
            try:
                return self._child.call(request, _raise_stop)
            except Stopped as stop:
                if self._was_interrupted and not stop.attempt:
                    raise KeyboardInterrupt from None
                self._why_stopped = _message(stop.attempt or stop.what)
                self._child.close()
            except BaseException:
                self._why_stopped = "the adapter's process was stopped in an earlier call"
                self._child.close()
                raise
        raise InputError(self._why_stopped)

    def _answer(self, request: Any, report: Report) -> Any:
        loop = self._loop = self._loop or self._set_up(report)
        try:
            return self._serve(request, loop.run_until_complete)
        except (InputError, KitError) as error:
            # To unpickle an error of the user's own class, the free parent would import their file.
            kind = InputError if isinstance(error, InputError) else KitError
            raise kind(str(error)) from None
        except Exception:
            raise KitError(traceback.format_exc()) from None
        except BaseException as error:
            raise InputError(f"{_WHO} raised {error!r}{sources.raised_at(error)}") from None
        finally:
            loop.check()

    def _set_up(self, report: Report) -> WatchedLoop:
        # Or a suite's run would take an attempt for a finding, which a baseline could accept.
        shared, status.current = status.current, None
        assert shared is not None
        shared.slots[status.IN_RUN] = True  # The watchdog then allows no more than in a run.
        loopback.use(self._ports, shared)
        if not self._real_environment:
            _hide_environment()
        if shared.is_confined:
            sys.addaudithook(functools.partial(_refuse_look_up, shared))
        asyncio.set_event_loop(loop := WatchedLoop(shared, report))
        return loop


def _hide_environment() -> None:
    kept = environment.allowed(tempfile.gettempdir())
    # An inherited variable can have an empty name, which the C library refuses.
    for name in filter(None, os.environb.keys() - _FOR_THE_TERMINAL):
        del os.environb[name]
    os.environb.update(kept)
    os.environ.update(dummy_keys())


def _raise_stop(cause: Attempt | str) -> None:
    if isinstance(cause, Attempt):
        raise Stopped("attempt", "", cause, None)
    raise Stopped("hang", cause, None, None)


def _message(cause: Attempt | str) -> str:
    if isinstance(cause, str):
        return f"{_WHO} {cause}"
    advice = _ADVICE.get(cause.kind, _OTHER_ADVICE)
    return redact(f"{_WHO} tried to {cause.what}{cause.where}, and was stopped.\n{advice}")


def _refuse_look_up(shared: status.Status, event: str, args: tuple[Any, ...]) -> None:
    """The sandbox would stop it too, but could name only the name server."""
    if event not in _LOOK_UPS or not args[0] or shared.is_loading_library:
        return
    host = os.fsdecode(args[0])
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return
    if host.lower() not in ("localhost", socket.gethostname().lower()):
        shared.report(Attempt("connect", f"look up the real host {host!r}"))
        raise socket.gaierror(socket.EAI_FAIL, "a simulated certification looks up no host")
