"""Lists what users may rely on, one fact a line: what the manual shows, and every stored key.

`python -m tests.public_surface` adds what is new to public_surface.txt. It never drops a line: one
is removed by hand, with its upgrade step in CHANGELOG.md.
"""

import dis
import enum
import functools
import importlib
import inspect
import json
import re
import sys
import tempfile
import typing
from pathlib import Path
from types import SimpleNamespace

import httpx
import typer.main
from typer.testing import CliRunner

import simkit
from simkit import pytest_plugin
from simkit.certify.config import Config
from simkit.cli.app import make_app
from simkit.cli.probe_settings import ProbeSettings
from simkit.cli.settings import Settings
from simkit.engine.suites import STOCK_SUITES
from simkit.fakes import Model
from simkit.files.toml import fields_of, shapes_of
from simkit.plugins import modules_in
from simkit.ports import (
    CommandPort,
    EndpointConfig,
    EndpointPort,
    MachinePort,
    MachineSpec,
    Pod,
    PodPort,
    PodSpec,
    TaskPort,
    WeightRegistryPort,
    WeightVersion,
)
from simkit.probe import tokens
from simkit.probe.cases import TWICE_OVER
from simkit.probe.invocation import Invocation
from simkit.whatif import run_whatif
from simkit.whatif.loading import KINDS
from simkit.wire import TaskAdd
from simkit.wire.registry import builtin_vendors
from simkit.wire.server import Server
from tests.certify.test_command import PAGES as PAGING_CLAUSE
from tests.certify.test_command import own
from tests.cli.running import NAIVE, command_in
from tests.probe.conftest import PRELUDE
from tests.test_docs import PAGES

SNAPSHOT = Path(__file__).with_suffix(".txt")
SAMPLES = Path(__file__).parent / "samples"
PACKAGES = ["simkit", *(f"simkit.{name}" for name in simkit._PACKAGES)]
# simkit makes these and hands them over, so their constructors are its own business.
HANDED_OVER = re.compile(
    "Call|Estimate|Event|Finding|Model|Outcome|Pipeline(Event|Report|Run)|PoolStatus|Process"
    "|ProvisionJob|QueueOrder|RecoveredMachine|Request|Runner|RunnerPlacement|Sim|StagedWeights"
    r"|StepsJob|SubmitDecision|Tracked\w+|Undeployed|WeightIndex|WhatIf\w+"
)
# These are only named, or made and handed to simkit, so their members are its own business.
OPAQUE = re.compile(
    r"\w+Pipeline|MachineWorkload|SshAccess"
    "|(Manager|Registry|RunnerController|SnapshotCache|Submitter|Updater)Subject"
)
# Members that one part of simkit offers to another. Nothing is promised of them.
INTERNAL = {
    "Event": {"first_text", "reword"},
    "Finding": {"broke_at_last_event", "ends_search", "history", "key", "skips_checks", "sources"},
    "FolderAdapter": {"root"},
    "MachineLedger": {"calls"},
    "Outcome": {"inconclusive_reasons", "every_run_failed"},
    "PipelineStep": {"command", "failure", "is_due"},
    "RetryPolicy": {"call", "delay_s", "run"},
    "Sim": {"network"},
    "StagedWeights": {"applied", "direct_from", "failed", "released"},
    "TaskAdd": {"add", "log", "page", "search"},
    "TaskRequest": {"label"},
    "TrackedMachine": {"is_settled", "spec_digest"},
    "TrackedResource": {"resend"},
    "Vendor": {"assumed", "assumptions"},
    "WhatIfCase": {"curve_s", "timeline"},
    "WhatIfResult": {"definition", "parsed_goals"},
    "WhatIfTrace": {"curve_s"},
}
# What the manual and the scenarios use of the fakes that `sim.truth(port)` gives.
TRUTH = {
    CommandPort: ["script"],
    EndpointPort: ["bill_usd", "live", "usd_per_hour"],
    MachinePort: ["bill_usd", "live", "usd_per_hour"],
    PodPort: ["bill_usd", "capabilities", "live"],
    TaskPort: ["capabilities", "depth"],
}
# The keys below these are the user's or the run's.
FREE_KEYS = {"faults_fired", "marks", "coverage", "params", "dropped", "columns", "recorded"}
FREE_KEYS |= {"env", "options", "labels", "annotations", "limits", "requests"}
# The keys below these are the metrics of a what-if's kind, which have lines of their own.
BY_METRIC = {"metrics", "differences"}
CONTROL_BODIES = {"/faults": {"fault": "error", "at": "machines.get"}, "/advance": {"seconds": 1}}
MAKES_A_DROPLET_EACH_TIME = PRELUDE + "create()"


def public_names():
    for package in PACKAGES:
        module = importlib.import_module(package)
        yield from ((f"{package}.{name}", getattr(module, name)) for name in module.__all__)
    # These are found, and so are in no list.
    yield from ((f"simkit.wire.{it.__name__}", it) for it in builtin_vendors())
    for module in modules_in("simkit.adapters"):
        for name in vars(module).keys() - set(simkit.adapters.__all__):
            if name.endswith("Adapter"):
                yield f"simkit.adapters.{name}", getattr(simkit.adapters, name)


def python_lines(*, inherited):
    """Without `inherited`, a member is listed only for the public class that it comes from."""
    classes = {value: path for path, value in public_names() if inspect.isclass(value)}
    for path, value in public_names():
        if not (inspect.isclass(value) and value.__module__.startswith("simkit")):
            yield path + (_signature(value) if inspect.isfunction(value) else "")
            continue
        yield path + _constructor(value)
        bases = [base for base in value.__mro__[1:] if base in classes]
        yield from (f"{path} is a {classes[base]}" for base in bases)
        given = set() if inherited else {line for base in bases for line in _members(base)}
        yield from (f"{path}.{line}" for line in sorted(_members(value) - given))


def _constructor(kind):
    is_plain = not inspect.isfunction(kind.__init__) and not hasattr(kind, "__struct_fields__")
    # The signatures of these are Python's own, and differ between its versions.
    is_pythons = issubclass(kind, enum.Enum) or getattr(kind, "_is_protocol", False)
    if is_plain or is_pythons or HANDED_OVER.fullmatch(kind.__name__):
        return ""
    return _signature(kind)


def _members(kind):
    names = set()
    for owner in kind.__mro__:
        if owner.__module__.startswith("simkit"):
            names.update(vars(owner), inspect.get_annotations(owner), _set_on_instances(owner))
    internal = {name for owner in kind.__mro__ for name in INTERNAL.get(owner.__name__, ())}
    names = {name for name in names - internal if name[0] != "_"}
    # A built-in vendor's routes are promised as HTTP, and not as methods.
    if OPAQUE.fullmatch(kind.__name__) or (kind in builtin_vendors() and kind is not TaskAdd):
        names = set()
    names |= {name for name in ("__aenter__", "__await__", "__call__") if name in dir(kind)}
    return {name + _member_signature(kind, name) for name in names}


def _set_on_instances(kind):
    start = vars(kind).get("__init__")
    steps = dis.get_instructions(start) if inspect.isfunction(start) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def _member_signature(kind, name):
    member = getattr(kind, name, None)
    if not (inspect.isfunction(member) or inspect.ismethod(member)):
        return ""
    return _signature(member)


def _signature(function):
    parameters = [
        it.replace(annotation=it.empty, default=it.empty if it.default is it.empty else ...)
        for it in inspect.signature(function).parameters.values()
        if it.name != "self"
    ]
    text = str(inspect.Signature(parameters)).replace("Ellipsis", "...")
    return text + " async" * inspect.iscoroutinefunction(function)


def option_lines():
    group = typer.main.get_command(make_app())
    commands = {"simkit": group} | {f"simkit {name}": it for name, it in group.commands.items()}
    for name, command in commands.items():
        yield f"$ {name}"
        for parameter in command.params:
            for word in (*parameter.opts, *parameter.secondary_opts):
                yield f"$ {name} {word if word.startswith('-') else word.upper()}"
    yield from (f"$ simkit check {suite}" for suite in STOCK_SUITES)
    flags = []
    section = SimpleNamespace(addoption=lambda *names, **_: flags.extend(names))
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda name: section))
    yield from (f"$ pytest {flag}" for flag in flags)


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, f"{path}[]")}
    last = path.rpartition(".")[2]
    if not isinstance(value, dict) or last in FREE_KEYS:
        return set()
    paths = {f"{path}.{'*' if last in BY_METRIC else key}": inner for key, inner in value.items()}
    return set(paths).union(*(keys_of(inner, path) for path, inner in paths.items()))


@functools.cache
def reports():
    """What each command prints with --json."""
    with tempfile.TemporaryDirectory() as folder:

        def as_process(command, *arguments):
            result = command_in(folder)(command, "--json", *arguments, XDG_STATE_HOME=folder)
            assert result.stdout, result.stderr
            return json.loads(result.stdout)

        def here(*arguments):
            return json.loads(CliRunner().invoke(make_app(), [*arguments, "--json"]).stdout)

        checked = as_process("check", NAIVE, "--runs", "30", "--jobs", "1")
        certify = ("certify", own("OnePage"), "--only", PAGING_CLAUSE, "--out", folder)
        probed = Invocation("digitalocean", (sys.executable, "-S", "-c", MAKES_A_DROPLET_EACH_TIME))
        twice = tokens.encode(tokens.Replay(probed, TWICE_OVER, "default"))
        probe = ("probe", "--vendor", probed.vendor, "--replay", twice, "--", *probed.command)
        return {
            "check": checked,
            "replay": as_process("replay", checked["scenarios"][0]["failures"][0]["token"]),
            "probe": as_process(*probe),
            "certify": here(*certify),
            "certify --dry-run": here(*certify, "--dry-run"),
            "whatif": json.loads(run_whatif(SAMPLES / "whatif/whatif-v1.toml").to_json()),
            "list": here("list"),
        }


def report_lines():
    for command, report in reports().items():
        yield from (f"json {command}: {key}" for key in sorted(keys_of(report)))
    # A suite's name has its line under `simkit check`.
    for topic in reports()["list"].keys() - {"format", "suites"}:
        yield from (f"name in {topic}: {entry['name']}" for entry in reports()["list"][topic])
    for kind in KINDS.values():
        yield from (f"metric of {kind.name}: {name}" for name in kind.metrics)


def file_lines():
    shapes = {"certify config": Config, "model": Model, "tool.simkit": Settings}
    shapes["tool.simkit.probe"] = ProbeSettings
    shapes |= {f"whatif {kind.name}": kind.spec for kind in KINDS.values()}
    for name, shape in shapes.items():
        yield from (f"toml {name}: {key}" for key in _keys_of_shape(shape))


def _keys_of_shape(shape, path=""):
    for each in shapes_of(shape):
        if typing.get_origin(each) in (list, tuple):
            yield from _keys_of_shape(typing.get_args(each)[0], f"{path}[]")
        for name, inner in fields_of(each).items():
            yield from list(_keys_of_shape(inner, f"{path}.{name}")) or [f"{path}.{name}"]


def server_lines():
    with Server() as server, httpx.Client(trust_env=False, timeout=120) as client:
        yield from server.run(_truth_lines)
        server.run(_fill)
        client.get(f"{server.url}/digitalocean/v2/droplets", headers={"authorization": "Bearer a"})
        refusal = client.get(f"{server.url}/_simkit/which").json()["error"]
        for method, path in re.findall(r"(GET|POST) (/_simkit[/\w]*)", refusal):
            body = CONTROL_BODIES.get(path.removeprefix("/_simkit"))
            answer = client.request(method, server.url + path, json=body).raise_for_status().json()
            yield from (f"{method} {path}: {key}" for key in sorted(keys_of(answer)))


def _truth_lines(world):
    return [
        f"truth of {port.__name__}: {name}{_member_signature(world.services.truth(port), name)}"
        for port, names in TRUTH.items()
        for name in names
        if hasattr(world.services.truth(port), name)
    ]


def _fill(world):
    world.services.truth(EndpointPort).create(EndpointConfig("llm", "image"))
    world.services.truth(MachinePort).create(MachineSpec("trainer", "gpu-h100x1-80gb", "image"))
    world.services.truth(TaskPort).add_as_stranger()
    world.services.truth(PodPort).create(Pod("default", "runner", PodSpec("image")))
    registry = world.services.truth(WeightRegistryPort)
    registry.register_worker("rank", "generator", "policy", 3600)
    registry.create_version(WeightVersion("v1", "policy", "checkpoint", uri="s3://b/v1"))
    registry.set_state("v1", "ready")
    registry.lease("v1", "rank", 3600)


def surface(*, inherited=True):
    others = (option_lines, file_lines, server_lines, report_lines)
    return [*python_lines(inherited=inherited), *(line for lines in others for line in lines())]


def words_in(pages):
    """Every word that the pages set as code."""
    code = re.findall(r"```.*?```|`[^`]+`", "".join(page.read_text() for page in pages), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def is_shown(line, words):
    """Only Python's names can be left out. A flag has its --help, and a key is stored."""
    if not line.startswith("simkit."):
        return True
    names = re.findall(r"\w+", line.partition("(")[0].replace(" is a ", " "))
    return all(
        name in words or name[:2] == "__" for name in names if f"simkit.{name}" not in PACKAGES
    )


def promised():
    return [line for line in SNAPSHOT.read_text().splitlines() if not line.startswith("#")]


def broken(promises, lines):
    """The promises that `lines` no longer keep."""
    found = {line.partition("(")[0]: line for line in lines}
    return [old for old in promises if not _keeps(old, found.get(old.partition("(")[0]))]


def _keeps(old, new):
    if new is None or "(" not in old:
        return new is not None
    if "(" not in new or old.endswith(" async") != new.endswith(" async"):
        return False
    before, after = _parameters(old), _parameters(new)
    for place, (name, was) in enumerate(before.items()):
        now = after.get(name)
        if now is None or now.kind not in (was.kind, _widened(was)):
            return False
        if was.kind <= was.POSITIONAL_OR_KEYWORD and list(after).index(name) != place:
            return False
        if was.default is not was.empty and now.default is now.empty:
            return False
    return not any(_is_required(it) for name, it in after.items() if name not in before)


def _parameters(line):
    listed = line[line.index("(") + 1 : line.rindex(")")]
    return inspect.signature(eval(f"lambda {listed}: None")).parameters


def _is_variadic(parameter):
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _widened(parameter):
    return parameter.kind if _is_variadic(parameter) else parameter.POSITIONAL_OR_KEYWORD


def _is_required(parameter):
    return parameter.default is parameter.empty and not _is_variadic(parameter)


def main():
    if lost := broken(promised(), surface()):
        raise SystemExit("\n".join(["These are gone, or have changed:", *lost]))
    words = words_in(PAGES)
    shown = [line for line in surface(inherited=False) if is_shown(line, words)]
    lines = {line.partition("(")[0]: line for line in (*promised(), *shown)}
    header = "# What users may rely on. Add to it with: python -m tests.public_surface"
    SNAPSHOT.write_text("\n".join([header, *sorted(lines.values()), ""]))


if __name__ == "__main__":
    main()
