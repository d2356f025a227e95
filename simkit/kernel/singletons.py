"""Drops a library's singleton when the thread that serves it dies with its process.

A library's state is shared, so the next process would wait for that thread for ever.
"""

from __future__ import annotations

import dis
import functools
import gc
import itertools
import os
import sys
import threading
from types import CodeType, FunctionType, ModuleType
from typing import Any

from simkit.kernel import finding, sources
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.sandbox import user_code


def install(patches: Patches) -> None:
    patches.seam(threading.Thread, "start", _start)


def _start(starter: SimThread, real: Any, thread: threading.Thread) -> None:
    real(thread)
    callers = sources.outward(sys._getframe())
    frame = next((it for it in callers if user_code.is_installed(it.f_code.co_filename)), None)
    if frame and not sources.is_users(frame) and os.access(frame.f_code.co_filename, os.R_OK):
        code = finding.code_of(frame.f_code.co_filename)
        starter.process.on_death.append(functools.partial(_drop, frame.f_globals, code, thread))


def _drop(names: dict[str, Any], code: CodeType, thread: threading.Thread) -> None:
    """One that its module or class began as None is None again, and any other is unset."""
    bodies = {it.co_name: it for it in code.co_consts if isinstance(it, CodeType)}
    for name in _begun_as_none(code):
        if _holds(names.get(name), thread):
            names[name] = None
    for name, body in bodies.items():
        if not issubclass(type(owner := names.get(name, 0)), type):
            continue
        for attribute in vars(owner).keys() - body.co_names:
            if _holds(vars(owner)[attribute], thread):
                type.__delattr__(owner, attribute)
        for attribute in _begun_as_none(body):
            if _holds(vars(owner).get(attribute), thread):
                type.__setattr__(owner, attribute, None)


def _holds(value: object, thread: threading.Thread) -> bool:
    if issubclass(type(value), type | ModuleType | FunctionType):
        return False
    parts = gc.get_referents(value)
    parts += gc.get_referents(*(it for it in parts if type(it) is dict))
    return value is thread or any(it is thread for it in parts)


@functools.cache
def _begun_as_none(code: CodeType) -> list[str]:
    return [
        then.argval
        for first, then in itertools.pairwise(dis.get_instructions(code))
        if (first.opname, first.argval, then.opname[:5]) == ("LOAD_CONST", None, "STORE")
    ]
