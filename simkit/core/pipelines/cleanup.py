"""Clean-up that a cancellation cannot cut short."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def see_through(work: Coroutine[Any, Any, None]) -> None:
    """Wait for `work` to end. A cancellation that comes meanwhile is raised afterwards."""
    task = asyncio.create_task(work)
    interruption = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            interruption = error
    try:
        task.result()
    finally:
        if interruption is not None:
            raise interruption
