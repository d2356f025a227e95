import contextlib
from collections.abc import Iterator
from pathlib import Path

from simkit.certify.config import Config, TargetConfig
from simkit.certify.targets import TIME_SCALE, Target
from simkit.wire.modelexpress import listen
from simkit.wire.server import Server


@contextlib.contextmanager
def target(scratch: Path) -> Iterator[Target]:
    with Server(time_scale=TIME_SCALE) as server, listen(server) as refit:

        def skip(seconds: float) -> None:
            server.run(lambda world: world.skip(seconds))

        config = Config(target=TargetConfig(refit.address))
        description = "simkit's fake of the modelexpress protocol"
        yield Target(config, description, "simulated-token-5f0c9a", TIME_SCALE, server, skip)
