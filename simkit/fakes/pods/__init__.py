from typing import Any

from simkit.fakes.world import Builder

FAKES: dict[Any, Builder] = {}
