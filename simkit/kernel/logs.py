"""Loggers are shared by all processes, so each handler is tied to the process that added it."""

import functools
import logging
import logging.handlers
from typing import Any

from simkit.kernel.context import local
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches


def _add_handler(thread: SimThread, real: Any, logger: logging.Logger, handler: Any) -> None:
    if "_simkit_process" not in vars(handler):
        handler.addFilter(functools.partial(_is_its_process, handler))
    process = handler._simkit_process = thread.process
    process.on_death.append(functools.partial(_drop, logger, handler))
    real(logger, handler)


def _is_its_process(handler: Any, record: object) -> bool:
    return local.sim_thread is not None and local.sim_thread.process is handler._simkit_process


def _drop(logger: logging.Logger, handler: logging.Handler) -> None:
    logger.handlers = [other for other in logger.handlers if other is not handler]


def _basic_config(thread: SimThread, real: Any, **options: Any) -> None:
    """It does nothing if the root logger has a handler, which must mean one of this process's."""
    root = logging.root
    with logging._lock:  # type: ignore[attr-defined]
        theirs = [h for h in root.handlers if vars(h).get("_simkit_process") is not thread.process]
        root.handlers = [handler for handler in root.handlers if handler not in theirs]
        try:
            with thread.kernel.observed():
                real(**options)
        finally:
            root.handlers = theirs + root.handlers


def _leaves_the_process(handler: logging.Handler) -> bool:
    """To a file, a server, or a thread that serves one of those."""
    homes = {kind.__module__ for kind in type(handler).__mro__}
    is_buffer = isinstance(handler, logging.handlers.BufferingHandler) and "target" not in vars(
        handler
    )
    return isinstance(handler, logging.FileHandler) or (
        "logging.handlers" in homes and not is_buffer
    )


def install(patches: Patches) -> None:
    patches.seam(logging.Logger, "addHandler", _add_handler)
    patches.seam(logging, "basicConfig", _basic_config)
    patches.on_undo(functools.partial(logging.root.setLevel, logging.root.level))
    # A log that was set up before the search is a real one, and must not get simulated lines.
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        handlers = getattr(logger, "handlers", ())
        kept = [handler for handler in handlers if not _leaves_the_process(handler)]
        if len(kept) < len(handlers):
            patches.set(logger, "handlers", kept)
