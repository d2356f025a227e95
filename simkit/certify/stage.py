"""The other side of a simulated service: a clause sets its state there, and sees what arrived."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Generator, Iterator
from typing import Any, TypeVar

from simkit.fakes.model import Model, load_model
from simkit.faults.kinds import Fault
from simkit.ports import PortError
from simkit.ports.operations import PORT_NAMES
from simkit.wire import Request, Response, Vendor
from simkit.wire.registry import builtin_vendors
from simkit.wire.server import Server
from simkit.wire.vendor import CertifySetup
from simkit.wire.world import ServedWorld

T = TypeVar("T")
NextError = Callable[[], PortError]


class Stage:
    """Any simulated service that can refuse calls on request."""

    lacks: Collection[str] = ()  # The states and errors that the vendor's API cannot tell apart.
    other_sizes: Collection[str] = ()

    def forms(self, kind: type[PortError]) -> int:
        """In how many ways the service can put such an error."""
        return 1

    def refusing(
        self, protocol: Any, error: NextError, form: int, *, writes: bool
    ) -> contextlib.AbstractContextManager[None]:
        """Meanwhile every write, or else every call, gets the error in that one of its forms."""
        raise NotImplementedError

    def other_wordings(self) -> Generator[str, None, None]:
        """If the fake has no words of its own for errors, lends it those of each known vendor."""
        yield from ()


class WorldStage(Stage):
    """A vendor's routes over simkit's fakes."""

    def __init__(
        self,
        server: Server,
        vendor: str,
        setup: CertifySetup | None = None,
        spare_sizes: Collection[str] = (),
    ) -> None:
        """`spare_sizes` are the model's, which the vendor may not offer."""
        self._setup = setup = setup or CertifySetup()
        self.lacks, self.declared_sizes = setup.lacks, setup.other_sizes
        self.other_sizes = setup.other_sizes or spare_sizes
        self._server = server
        self._vendor = vendor

    def forms(self, kind: type[PortError]) -> int:
        return 1 + len(self._setup.error_forms.get(kind, ()))

    @property
    def model(self) -> Model:
        return self._server.run(lambda world: world.services.model)

    def on(self, protocol: Any, action: Callable[[Any], T]) -> T:
        """Calls `action` with the port's fake, on the thread that may touch it."""
        return self._server.run(lambda world: action(world.services.truth(protocol)))

    def received(self, operation: str) -> dict[str, Any]:
        """The arguments of the last such call that reached the fake, such as "tasks.add"."""

        def last(world: ServedWorld) -> dict[str, Any]:
            calls = (it.data for it in reversed(world.kernel.history) if it.kind == "effect")
            return next((dict(it.arguments) for it in calls if it.operation == operation), {})

        return self._server.run(last)

    @contextlib.contextmanager
    def refusing(
        self, protocol: Any, error: NextError, form: int, *, writes: bool
    ) -> Iterator[None]:
        def in_that_form(left_s: float) -> PortError:
            plain = error()
            return [plain, *self._setup.error_forms.get(type(plain), ())][form]

        # A window strikes the calls that its fault is for.
        window = {Fault.LATE_REQUEST if writes else Fault.OUTAGE: (math.inf, in_that_form)}
        port = PORT_NAMES[protocol]
        self._server.run(lambda world: world.injector.windows.update({port: window}))  # type: ignore[dict-item]
        try:
            yield
        finally:
            self._server.run(lambda world: world.injector.windows.pop(port))

    def other_wordings(self) -> Generator[str, None, None]:
        vendor = self._server.run(lambda world: world.gateway.vendor(self._vendor))
        if type(vendor).failure is not Vendor.failure:
            return
        elsewhere = ServedWorld(load_model(), builtin_vendors(), 1.0, 0).gateway
        try:
            for name in elsewhere.names:
                words: Callable[[Request, PortError], Response] = elsewhere.vendor(name).failure
                vars(vendor)["failure"] = words
                yield name
        finally:
            vars(vendor).pop("failure", None)
