"""Runs CPython's own tests of sockets and asyncio's streams, each in a run, and counts the passes.

It needs an interpreter that ships the `test` package, as pyenv's do. No test runs for real.
"""

import argparse
import contextlib
import importlib
import re
import sys
import threading
import types
import unittest
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import simkit
from simkit.errors import InputError, KitError
from simkit.sandbox import child, policy

MODULES = (
    "test.test_socket",
    "test.test_asyncio.test_streams",
    "test.test_asyncio.test_server",
    "test.test_asyncio.test_sock_lowlevel",
)
# What a run does not offer, by the name of the test or its class.
DOES_NOT_APPLY = {
    "other families and protocols": r"CAN|ISOTP|J1939|RDS|VSOCK|QIPCRTR|Bluetooth|HyperV|TIPC|SCTP"
    r"|UDPLITE|KernelCrypto|Windows|SocketSharing|LinuxKernel",
    "the real host and the internet": r"sethostname|Interface|scopeid_symbolic|GetServBy|test_idna",
    "ancillary data": r"Cmsg|SCM|RFC3542|SendRecvFds|Ancill",
    "real signals": r"Interrupted|interrupted",
    "the C type": r"csocket|SocketType_is|test_uninitialized|CAPI",
    "child processes": r"subprocess|from_pipe_reader",
}


def cases_in(suite: Any) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from cases_in(item) if isinstance(item, unittest.TestSuite) else [item]


def load(name: str) -> list[unittest.TestCase]:
    module: Any = importlib.import_module(name)
    if name == "test.test_socket":
        # It starts its clients with `_thread`, which a run refuses, and counts real threads.
        def start(function: Any, args: Any) -> None:
            threading.Thread(target=function, args=args).start()

        module.thread = types.SimpleNamespace(start_new_thread=start, exit=sys.exit)
        module.threading_helper.wait_threads_exit = contextlib.nullcontext
    return list(cases_in(unittest.defaultTestLoader.loadTestsFromModule(module)))


def outcome_of(case: unittest.TestCase) -> tuple[str, str]:
    result = unittest.TestResult()

    async def scenario(sim: simkit.Sim) -> None:
        await sim.spawn(lambda: unittest.TestSuite([case]).run(result) and None)

    try:
        failure = simkit.explore(scenario, runs=1, faults=[]).failure
    except (InputError, KitError) as error:
        return "failed", str(error)
    if problems := result.errors + result.failures:
        return "failed", problems[0][1].strip().splitlines()[-1]
    if failure is not None:
        return "failed", failure.message
    return ("skipped", "") if result.skipped else ("passed", "")


def run_all(name: str, only: str) -> Counter[str]:
    warnings.simplefilter("ignore")

    async def loading(sim: simkit.Sim) -> None:
        importlib.import_module(name)

    simkit.explore(loading, runs=1, faults=[])
    loaded = [case for case in load(name) if re.search(only, case.id())]
    counts: Counter[str] = Counter()
    for case in loaded:
        if any(re.search(pattern, case.id()) for pattern in DOES_NOT_APPLY.values()):
            counts["not applicable"] += 1
            continue
        verdict, why = outcome_of(case)
        counts[verdict] += 1
        if verdict == "failed":
            print(
                f"  {case.id().removeprefix(name + '.')}: {why.splitlines()[0][:120]}", flush=True
            )
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the tests whose names match this pattern")
    only = parser.parse_args().k
    if policy.is_switched_off():
        parser.error("these tests are run only confined")
    for name in MODULES:
        counts = child.run(lambda name=name: run_all(name, only), "the tests")  # type: ignore[misc]
        tried = counts["passed"] + counts["failed"]
        print(
            f"{name}: {counts['passed']} of {tried} pass. CPython skips {counts['skipped']} "
            f"here, and {counts['not applicable']} do not apply",
            flush=True,
        )


if __name__ == "__main__":
    main()
