import datetime
import threading
import time

import freezegun.api

import simkit
from simkit.kernel.wallclock import Real
from tests.outcomes import in_one_process, passes


@in_one_process
def test_other_threads_keep_real_time_while_the_seams_go_in_and_come_out(monkeypatch):
    errors_s = []

    def read_clocks():
        errors_s.append(time.monotonic() - Real.monotonic())
        errors_s.append(time.time() - Real.time())
        errors_s.append(datetime.datetime.now(datetime.UTC).timestamp() - Real.time())

    def watched(method):
        def call(freezer):
            result = method(freezer)
            onlooker = threading.Thread(target=read_clocks)
            onlooker.start()
            onlooker.join()
            return result

        return call

    for name in ("start", "stop"):
        method = getattr(freezegun.api._freeze_time, name)
        monkeypatch.setattr(freezegun.api._freeze_time, name, watched(method))

    async def scenario(sim):
        pass

    simkit.explore(scenario, runs=1)
    assert len(errors_s) == 6
    assert max(map(abs, errors_s)) < 60


def test_clocks_in_nanoseconds_are_virtual():
    async def scenario(sim):
        for clock in (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC):
            before_ns = time.clock_gettime_ns(clock)
            time.sleep(60)
            assert time.clock_gettime_ns(clock) - before_ns == 60 * 10**9

    passes(scenario, runs=1)
