"""The fake platform, for a submitter on a real event loop."""

import asyncio

from simkit.core import RetryPolicy
from simkit.fakes.model import load_model
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import (
    TaskCapabilities,
)

TOKEN = FakeTasks.token
QUICK = RetryPolicy(attempts=2, first_delay_s=0.001)
SENT = ("submitted", "task_add_response")


class Platform:
    """The fake behind an async port. Tasks are listed at once unless `hides_new` is set."""

    capabilities = TaskCapabilities(0, 0)

    def __init__(self):
        self.now_s = 100.0
        self.fake = FakeTasks(load_model().tasks, lambda: self.now_s)
        self.requests, self.calls = [], []
        self.before_add, self.after_add, self.pages = [], [], []
        self.hides_new = False

    async def add(self, token, request):
        self.calls.append("add")
        self.requests.append(request)
        await self._meet(self.before_add)
        task = self.fake.add(token, request)
        await self._meet(self.after_add)
        return task

    async def list(self, token, cursor=None):
        self.calls.append("list")
        self.now_s += 0 if self.hides_new else 2
        return await self._meet(self.pages) or self.fake.list(token, cursor)

    async def _meet(self, script):
        await asyncio.sleep(0)
        if isinstance(next_ := script.pop(0) if script else None, Exception):
            raise next_
        return await next_() if callable(next_) else next_

    @property
    def models(self):
        return [task.model_id for task in self.fake.tasks if not task.by_stranger]


async def outcomes(submitter, candidates=("a/one",)):
    return [(d.action, d.reason) for d in await submitter.run_cycle(candidates)]
