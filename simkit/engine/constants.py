"""Hypothesis seeds its examples with constants from whichever local modules are imported."""

import contextlib
from collections.abc import Iterator

from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

_CACHE = type(providers.CONSTANTS_CACHE)(1024)


@contextlib.contextmanager
def without_local_constants() -> Iterator[None]:
    usual = providers._get_local_constants, providers.CONSTANTS_CACHE
    providers._get_local_constants, providers.CONSTANTS_CACHE = Constants, _CACHE
    try:
        yield
    finally:
        providers._get_local_constants, providers.CONSTANTS_CACHE = usual
