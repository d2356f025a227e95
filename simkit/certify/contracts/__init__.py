"""One contract for each port that a vendor implements, in the module of the port's name."""

import importlib
import importlib.util
from typing import Any

from simkit.certify.clause import Contract
from simkit.errors import InputError
from simkit.ports.operations import PORT_NAMES


def contract_of(protocol: Any) -> Contract:
    name = PORT_NAMES.get(protocol)
    if name is None or not importlib.util.find_spec(f"{__name__}.{name}"):
        raise InputError(f"there is no contract for {getattr(protocol, '__name__', protocol)!r}")
    contract: Contract = importlib.import_module(f"{__name__}.{name}").CONTRACT
    return contract
