"""Runs work in a process of its own, and ends it with SIGKILL at a chosen moment.

The process is a fork of one that has imported everything, so it is at work from its first step.
"""

import asyncio
import json
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import dataclass

DEADLINE_S = 120
# What the world can see of a process changes only at such calls. Each has how many to choose from.
SYSTEM_CALLS = {
    "open": 40,
    "flock": 16,
    "BufferedWriter.flush": 6,
    "fsync": 12,
    "replace": 6,
    "socket.send": 16,
    "socket.recv": 10,
}


@dataclass(frozen=True)
class Moment:
    """Just before or after the `nth` such call, or `delay_s` later, wherever the process is."""

    call: str
    event: str
    nth: int
    delay_s: float

    @classmethod
    def drawn(cls, random, never_called=()):
        call = random.choice([call for call in SYSTEM_CALLS if call not in never_called])
        nth = random.randint(1, SYSTEM_CALLS[call])
        delay_s = random.choice([0, random.uniform(0, 0.02)])
        return cls(call, random.choice(["c_call", "c_return"]), nth, delay_s)


class Journal:
    """What the victim was about to do, and what it was told. A line is one system call."""

    def __init__(self, path):
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, *fields):
        os.write(self._descriptor, json.dumps(fields).encode() + b"\n")

    def entries(self):
        return [json.loads(line) for line in self._path.read_text().splitlines()]

    def close(self):
        os.close(self._descriptor)


def kill_during(work, moment):
    """`work` makes a coroutine that never ends, so that no kill can come too late."""
    context = multiprocessing.get_context("fork")
    reached, announce = context.Pipe(duplex=False)
    victim = context.Process(target=_live, args=(work, moment, announce))
    victim.start()
    announce.close()
    try:
        assert reached.poll(DEADLINE_S), f"the work stalled before {moment}"
        reached.recv_bytes()
        time.sleep(moment.delay_s)
    finally:
        victim.kill()
        victim.join()
        reached.close()
    assert victim.exitcode == -signal.SIGKILL, "the work ended by itself"


def _live(work, moment, announce):
    left = moment.nth

    def count(frame, event, function):
        nonlocal left
        if event == moment.event and function.__qualname__ == moment.call:
            left -= 1
            if not left:
                sys.setprofile(None)
                announce.send_bytes(b"")
                if not moment.delay_s:
                    os.kill(os.getpid(), signal.SIGKILL)

    async def watched():
        sys.setprofile(count)
        await work()

    asyncio.run(watched())
