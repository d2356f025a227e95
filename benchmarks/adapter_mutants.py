"""Mutates the built-in adapters and their fakes' routes, and sees what the contracts catch.

Each mutant runs in a fork, on the clauses that reach its line, until one does not pass. A survivor
counts as a change of behaviour unless adapter_mutants.toml says why it is none.
"""

import argparse
import asyncio
import functools
import gc
import io
import multiprocessing
import pickle
import re
import signal
import sys
import tempfile
import threading
import time
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from msgspec import structs
from mutation import ROOT, Mutant, apply, mutants

from simkit.certify.discovery import builtin_adapters, find_adapter, opened
from simkit.certify.plan import make_plan
from simkit.certify.session import CertifySession
from simkit.certify.setting import CertifyRequest, prepared
from simkit.errors import InputError
from simkit.wire.registry import known_vendors

# One certification has one set of settings and credentials. Unit tests cover the others.
# The ModelExpress adapter shares its message schema with its fake, so a change there cancels out.
SET_UP_FILES = re.compile(
    r"/(__init__|base|access|exec_plugin|options|transport|extras|aws|modelexpress_messages)\.py"
)
SET_UP = re.compile(
    r"(__init__|make_client|_keys|_open|diverted|aclose|NO_AWS_FILES)$|_Credentials|_Signer"
)
ROUTES = (
    *("digitalocean/droplets", "runpod/endpoints", "runpod/pods", "runpod/v2", "task_add/vendor"),
    *(
        "kubernetes/reads",
        "kubernetes/writes",
        "modelexpress/service",
        "lambda_cloud/vendor",
        "vast/vendor",
        "ec2/launch",
    ),
)
ADAPTERS_FOR_EACH_FAKE = 5
# It would find more, and costs as much as all the other clauses together.
LEFT_OUT = ".sequences."
POLL_S = 15.0
CPU_LIMIT_S, WALL_LIMIT_S = 20, 300
LABELS = Path(__file__).with_suffix(".toml")


class Reach(NamedTuple):
    adapter: str
    clause: str
    cpu_s: float
    lines: set[tuple[str, int]]


def files() -> tuple[list[str], list[str]]:
    found = sorted(str(it.relative_to(ROOT)) for it in (ROOT / "simkit/adapters").rglob("*.py"))
    adapters = [it for it in found if not SET_UP_FILES.search(it)]
    return adapters, [f"simkit/wire/{name}.py" for name in ROUTES]


async def certify(name: str, only: list[str] | None, each: Callable[[str], object] = str) -> str:
    """The first of `only` that does not pass. With no `only`, all the clauses that do not."""
    failures = []
    with prepared(CertifyRequest(name)) as setting:
        config = setting.target.config
        config = structs.replace(config, deadlines=structs.replace(config.deadlines, poll_s=POLL_S))
        setting = replace(setting, target=replace(setting.target, config=config))
        adapter = setting.adapter()
        (plan,) = make_plan(adapter, setting.target, live=False, suites=False)
        steps = {it.clause.id: it for it in plan.steps if LEFT_OUT not in it.clause.id}
        with setting.begin_ledger(adapter, setting.scratch) as ledger:
            async with opened(adapter):
                session = CertifySession(setting, adapter, ledger)
                for clause in only or steps:
                    result = await session.attempt(plan, steps[clause])
                    if result.status not in ("passed", "not-applicable") or session.stopped:
                        failures.append(f"{clause} {result.status}: {result.note[:400]}")
                        if only:
                            break
                    each(clause)
    return "\n".join(failures)


def reach_of(name: str) -> list[Reach]:
    watched = {str(ROOT / it): it for group in files() for it in group}
    lines: set[tuple[str, int]] = set()
    found, began_s = [], time.process_time()

    def trace(frame: Any, event: str, argument: object) -> Any:
        if (path := watched.get(frame.f_code.co_filename)) is None:
            return None
        lines.add((path, frame.f_lineno))
        return trace

    def note(clause: str) -> None:
        nonlocal began_s
        found.append(Reach(name, clause, time.process_time() - began_s, set(lines)))
        lines.clear()
        began_s = time.process_time()

    threading.settrace(trace)
    sys.settrace(trace)
    if failure := asyncio.run(certify(name, None, note)):
        raise RuntimeError(f"{name} does not certify as it is: {failure}")
    return found


def reaching(mutant: Mutant, reaches: list[Reach]) -> list[Reach]:
    """Cheapest first. Code that adapters share is tried on the one that costs least."""
    numbers = set(mutant.lines)
    if mutant.owner.isupper():
        source = enumerate((ROOT / mutant.path).read_text().splitlines(), start=1)
        numbers = {at for at, line in source if mutant.owner in line}
    is_anywhere = mutant.owner.isupper() and not any(
        (mutant.path, at) in it.lines for it in reaches for at in numbers
    )
    found = [
        it
        for it in reaches
        if any((mutant.path, at) in it.lines for at in numbers)
        or (is_anywhere and any(path == mutant.path for path, _ in it.lines))
    ]
    if mutant.path.endswith(("/http.py", "/retry_after.py", "/runpod.py")) and found:
        names = {it.adapter for it in found}
        best = max(sorted(names), key=lambda name: (name == "runpod", name == "kubernetes"))
        found = [it for it in found if it.adapter == best]
    return sorted(found, key=lambda it: (it.adapter, it.cpu_s))


def fate(mutant: Mutant, reaches: list[Reach]) -> str:
    """What killed it, or nothing."""
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_LIMIT_S)
    signal.alarm(WALL_LIMIT_S)
    try:
        apply(mutant)
        for name in dict.fromkeys(it.adapter for it in reaches):
            clauses = [it.clause for it in reaches if it.adapter == name]
            if failure := asyncio.run(certify(name, clauses)):
                return failure.partition(":")[0]
    except InputError:
        return "set-up"
    return ""


class Fork:
    def __init__(self, work: Callable[[], Any], folder: str) -> None:
        self.answers, sender = multiprocessing.Pipe(duplex=False)

        def run() -> None:
            tempfile.tempdir = folder
            sys.stderr = io.StringIO()  # A mutated route prints its traceback.
            try:
                sender.send(work())
            except Exception as error:
                sender.send(error)

        self._process = multiprocessing.get_context("fork").Process(target=run)
        self._process.start()
        sender.close()

    def result(self) -> Any:
        try:
            return self.answers.recv()
        except EOFError:
            return "a hang"
        finally:
            self._process.kill()
            self._process.join()


def in_forks(works: Iterator[Callable[[], Any]], workers: int) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        running: list[Fork] = []
        try:
            for work in works:
                running.append(Fork(work, folder))
                while (
                    len(busy := [it.answers for it in running if not it.answers.poll()]) >= workers
                ):
                    wait(busy)
                while running and running[0].answers.poll():
                    yield running.pop(0).result()
            while running:
                yield running.pop(0).result()
        finally:
            for fork in running:
                fork.result()


def sample(seed: int, reaches: list[Reach]) -> tuple[list[Mutant], int]:
    """A fake also serves other clients, so only the lines that an adapter reaches are drawn."""
    own, fakes = (
        [it for path in paths for it in mutants(path) if not SET_UP.search(it.owner)]
        for paths in files()
    )
    fakes = [it for it in fakes if not it.owner.isupper() and reaching(it, reaches)]
    size, random, drawn = len(own) + len(fakes), Random(seed), []
    random.shuffle(own)
    random.shuffle(fakes)
    while len(own) >= ADAPTERS_FOR_EACH_FAKE and fakes:
        drawn += [*(own.pop() for _ in range(ADAPTERS_FOR_EACH_FAKE)), fakes.pop()]
    return drawn, size


def warm_up() -> list[str]:
    """Whatever is imported before the forks is imported once."""
    import boto3  # noqa: F401
    import moto.moto_server.werkzeug_app
    import moto.s3.urls  # noqa: F401

    import simkit.certify.simulated.modelexpress  # noqa: F401

    known_vendors()
    names = [name for name in builtin_adapters() if name != "amd"]
    for name in names:
        find_adapter(name)
    gc.collect()
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--count", type=int, default=200, help="mutants that change behaviour")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--adapters", help="names with commas between; by default, all")
    parser.add_argument("--notes", type=Path, help="keeps what has run, to go on from there")
    options = parser.parse_args()
    names = warm_up()
    names = options.adapters.split(",") if options.adapters else names
    notes = {}
    if options.notes and options.notes.exists():
        notes = pickle.loads(options.notes.read_bytes())

    def noted(keys: list[Any], work: Callable[[Any], Any]) -> Iterator[Any]:
        works = (functools.partial(work, key) for key in [k for k in keys if k not in notes])
        results = in_forks(works, options.workers)
        for key in keys:
            if key not in notes:
                if isinstance(result := next(results), Exception):
                    raise RuntimeError(str(key)) from result
                notes[key] = result
                if options.notes:
                    options.notes.write_bytes(pickle.dumps(notes))
            yield notes[key]

    reaches = [it for found in noted(names, reach_of) for it in found]
    drawn, size = sample(options.seed, reaches)
    loaded = {path for it in reaches for path, _ in it.lines}
    drawn = [it for it in drawn if it.path in loaded]
    labels = {it: why for why, all in tomllib.loads(LABELS.read_text()).items() for it in all}
    counts: Counter[tuple[str, str]] = Counter()
    fates = noted(drawn, lambda mutant: fate(mutant, reaching(mutant, reaches)))
    for mutant, killer in zip(drawn, fates, strict=True):
        end = "killed" if killer else labels.get(str(mutant), "survived")
        counts["fake" if "/wire/" in mutant.path else "adapter", end] += 1
        if end == "survived":
            print("survived" if reaching(mutant, reaches) else "unreached", mutant, flush=True)
        if sum(n for (_, it), n in counts.items() if it in ("killed", "survived")) == options.count:
            break
    print(f"{counts.total()} of {size} mutants")
    for (side, end), count in sorted(counts.items()):
        print(f"{side:8} {end:14} {count}")
    killed = counts["adapter", "killed"] + counts["fake", "killed"]
    print(f"{killed} of the {options.count} that change behaviour were killed")


if __name__ == "__main__":
    main()
