"""The fake registry, served over gRPC."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from simkit.certify.config import Config, TargetConfig
from simkit.certify.loopback import serving
from simkit.certify.targets import TIME_SCALE, Target, on_server
from simkit.wire.modelexpress import listen
from simkit.wire.server import Server


@contextlib.contextmanager
def target(scratch: Path) -> Iterator[Target]:
    with (
        serving(lambda port: Server(time_scale=TIME_SCALE, port=port)) as server,
        serving(lambda port: listen(server, port)) as refit,
    ):
        yield on_server(server, "modelexpress", Config(target=TargetConfig(refit.address)))
