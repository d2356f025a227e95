"""Tells a seam whether the calling thread is part of a simulation."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simkit.kernel.strand import Strand


class Killed(BaseException):
    """Unwinds code whose process is dead. `except Exception` does not catch it."""


class _Local(threading.local):
    strand: Strand | None = None


local = _Local()


def living() -> Strand | None:
    """The caller's strand, or None outside a simulation. Dead code gets no further than this."""
    strand = local.strand
    if strand is not None and strand.process.dead:
        strand.unwind()
    return strand


def running() -> Strand:
    """The caller's strand, for calls that mean nothing outside a simulation."""
    strand = living()
    if strand is None:
        raise RuntimeError("this object belongs to a simulated run, and was used outside it")
    return strand


@contextmanager
def real_world() -> Iterator[None]:
    """Switch every seam off for the calling thread."""
    strand, local.strand = local.strand, None
    try:
        yield
    finally:
        local.strand = strand
