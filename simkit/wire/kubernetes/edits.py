"""A PUT or a PATCH, worked out against the object as it is when the request arrives."""

from collections.abc import Callable
from typing import Any

from simkit.faults.exchange import OnArrival
from simkit.wire.kubernetes.bodies import json_of, query_of
from simkit.wire.kubernetes.patches import Edit, read_patch
from simkit.wire.kubernetes.status import ApiError
from simkit.wire.messages import HttpError, Request


def read_edit(request: Request) -> Edit:
    query_of(request)
    if request.method == "PATCH":
        return read_patch(request)
    body = json_of(request)
    return lambda old: body


def on_arrival(work_out: Callable[[], Any]) -> Any:
    """An argument for a port call. It is tried at once, so that the route can still refuse."""
    work_out()

    def value() -> Any:
        try:
            return work_out()
        except HttpError as error:
            raise ApiError(error.status, str(error)) from None

    return OnArrival(value)
