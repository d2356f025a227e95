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
    for name, value in list(names.items()):
        if issubclass(type(value), type) and name in bodies:
            for attribute in [key for key, it in vars(value).items() if _holds(it, thread)]:
                if attribute not in bodies[name].co_names:
                    type.__delattr__(value, attribute)
                elif _begins_as_none(attribute, bodies[name]):
                    type.__setattr__(value, attribute, None)
        elif _holds(value, thread) and _begins_as_none(name, code):
            names[name] = None


def _holds(value: object, thread: threading.Thread) -> bool:
    if issubclass(type(value), type | ModuleType | FunctionType):
        return False
    parts = gc.get_referents(value)
    parts += gc.get_referents(*(it for it in parts if type(it) is dict))
    return value is thread or any(it is thread for it in parts)


def _begins_as_none(name: str, code: CodeType) -> bool:
    return any(
        (first.opname, first.argval, then.opname[:5], then.argval)
        == ("LOAD_CONST", None, "STORE", name)
        for first, then in itertools.pairwise(dis.get_instructions(code))
    )
