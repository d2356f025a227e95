"""What a run tells its subscribers, and the bounded stream that carries it."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

EventKind = Literal["status", "log", "step", "eval", "energy"]


@dataclass(frozen=True)
class PipelineEvent:
    run_id: str
    number: int  # Counts from 1 in each run.
    kind: EventKind
    data: Mapping[str, Any]

    def sse(self) -> str:
        """A server-sent event. JSON escapes line ends, so no text can start a frame of its own."""
        body = json.dumps({**self.data, "kind": self.kind, "run_id": self.run_id})
        return f"id: {self.number}\nevent: {self.kind}\ndata: {body}\n\n"


class EventStream:
    """The latest events. A subscriber is only a position in them, so a slow one costs nothing."""

    def __init__(self, run_id: str, kept: int) -> None:
        self._run_id = run_id
        self._events: deque[PipelineEvent] = deque(maxlen=kept)
        self._count = 0
        self._closed = False
        self._changed = asyncio.Event()

    def publish(self, kind: EventKind, data: Mapping[str, Any]) -> None:
        if not self._closed:
            self._count += 1
            self._events.append(PipelineEvent(self._run_id, self._count, kind, data))
            self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def follow(
        self, kinds: Collection[str] | None, after: int
    ) -> AsyncIterator[PipelineEvent]:
        while after < self._count or not self._closed:
            if after >= self._count:
                self._changed.clear()
                await self._changed.wait()
                continue
            missed = self._count - len(self._events) - after
            if missed > 0:
                notice = {"line": f"{missed} earlier events are no longer kept", "level": "warning"}
                event = PipelineEvent(self._run_id, after + missed, "log", notice)
            else:
                event = self._events[after - self._count]
            after = event.number
            if kinds is None or event.kind in kinds:
                yield event
