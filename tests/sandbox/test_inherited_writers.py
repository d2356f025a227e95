"""A write to a file object from before the run is refused, though a buffer could hide it."""

import contextlib
import io
import os

import simkit

UNDER_XDIST = """
import gc, simkit

async def idle(sim):
    await sim.spawn(int)

def test_it(monkeypatch):
    monkeypatch.delattr(gc, "get_objects")
    assert simkit.explore(idle, runs=1).verdict == "pass"
"""


def test_so_is_one_that_was_wrapped_around_a_pipe_after_an_earlier_search():
    with contextlib.ExitStack() as stack:
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        stream = stack.enter_context(open(writing, "wb"))

        async def writes(sim):
            stream.write(text)

        for text in (b"bytes", "text"):
            if isinstance(text, str):
                stream = stack.enter_context(io.TextIOWrapper(stream))
            failure = simkit.explore(writes, runs=1).failure
            assert failure.invariant == "escape" and "a pipe" in failure.message


def test_the_pipes_of_xdist_do_not_cost_a_look_at_every_object(pytester):
    pytester.makepyfile(UNDER_XDIST)
    pytester.runpytest_subprocess("--dist=load", "--tx=popen").assert_outcomes(passed=1)
