"""Drives a resource subject as its users would, under the resource invariants."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from hypothesis.errors import UnsatisfiedAssumption

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.fakes.endpoints import FakeEndpoints
from simkit.invariants import OneLivePerName, resources
from simkit.invariants.base import SubjectRequest
from simkit.ports import Endpoint, EndpointConfig, EndpointPort, NoCapacity, QuotaExceeded
from simkit.suites.host import Host, invoke, tracked_ids, wrong_result
from simkit.suites.resources import lock_rules
from simkit.suites.resources.subject import ResourceSubject
from simkit.suites.resources.update_rules import UpdatesInPlace

_AUDITOR = "auditor"
# The calm phase is three attempts with two long waits between them, each a share of `calm_s`.
_ATTEMPT_SHARE = 0.25
_WAIT_SHARES = (0.02, 0.23)


class ResourceDriver:
    """An endpoint counts as a name's if its own name contains it, so prefixes do no harm."""

    def __init__(self, sim: Sim, names: Iterable[str]) -> None:
        self._sim = sim
        self._host = Host(sim, ResourceSubject)  # type: ignore[type-abstract]
        self.subject = self._host.kind
        self._truth: FakeEndpoints = sim.truth(EndpointPort)
        self._configs = {name: self._first_config(name) for name in names}
        self._last: dict[str, tuple[SubjectRequest, str]] = {}
        if unknown := set(self.subject.fields) - set(resources.CONFIG_FIELDS):
            raise InputError(f"fields has {min(unknown)!r}; choose from {resources.CONFIG_FIELDS}")
        truth, fields = self._truth, self.subject.fields
        sim.check(
            OneLivePerName(truth, self._configs),
            resources.StateSurvivesCrash(truth, self._configs),
            resources.DeployedStayTracked(truth, self._configs),
            resources.GoneMeansGone(truth, self._configs),
            resources.DriftConverges(truth, self._configs, fields),
            resources.NoFalseDrift(truth, self._configs, fields),
            lock_rules.LockExclusive(truth, self._configs),
            lock_rules.NamesDoNotBlock(truth, self._configs),
        )
        if self.subject.updates_in_place:
            sim.check(UpdatesInPlace(truth, self._configs))

    def live(self, name: str) -> list[Endpoint]:
        return [endpoint for endpoint in self._truth.live() if name in endpoint.config.name]

    def change(self, name: str, field: str) -> bool:
        """Give one field another value for later deploys. False if the subject cannot set it."""
        config, model = self._configs[name], self._sim.model.endpoints
        gpus = [gpu.name for gpu in model.gpus]
        values: dict[str, list[Any]] = {
            "image": ["example/model:1", "example/model:2", "example/model:3"],
            "gpus": [tuple(gpus[:2]), tuple(gpus[:1]), tuple(gpus[-1:])],
            "gpu_count": [1, 2],
            "workers_min": [1, 2, 0],
            "workers_max": [2, 3],
            "idle_timeout_s": [30, 60, 120],
            "env": [{"MODE": "serve"}, {"MODE": "serve", "TRACE": "1"}, {"MODE": "batch"}],
            "region": [None, *model.regions[::-1]],
        }
        options, old = values[field], getattr(config, field)
        later = options[options.index(old) + 1 :] + options
        new = next((value for value in later if value != old), old)
        if field not in self.subject.fields or field in self._truth.kept_fields or new == old:
            return False
        self._configs[name] = replace(config, **{field: new})
        return True

    def drop_variable(self, name: str) -> None:
        """Take the last of several environment variables out, for later deploys."""
        if others := list(self._configs[name].env.items())[:-1]:
            self._configs[name] = replace(self._configs[name], env=dict(others))

    async def deploy(self, name: str, process: str = "a") -> bool:
        """Whether the subject returned an id."""
        request = await self._deploy(self._configs[name], process)
        return request.status == "ok"

    async def undeploy(self, name: str, process: str = "a", way: int = 0) -> bool:
        """Whether the subject said that it is gone. `way` wraps round the subject's ways."""
        ways = self.subject.undeploy_ways
        if not ways:
            return False
        request = await self._undeploy(self._configs[name], process, ways[way % len(ways)])
        return request.result is True

    async def hold(self, name: str, process: str = "a", seconds: float = 5) -> None:
        """Take the subject's lock on a name and keep it a while, if callers can."""
        request = SubjectRequest("hold", process, self._configs[name])

        @contextlib.contextmanager
        def holding() -> Iterator[None]:
            self._host.record(request.process, "hold", f"gets the lock on {name}", request)
            try:
                yield
            finally:
                self._host.record(request.process, "release", f"lets go of {name}", request)

        def in_a_thread(lock: Any) -> None:
            with lock, holding():
                time.sleep(seconds)

        async def work(subject: ResourceSubject) -> None:
            lock = subject.lock(request.argument)
            if hasattr(lock, "__aenter__"):
                async with lock:
                    with holding():
                        await asyncio.sleep(seconds)
            elif hasattr(lock, "__enter__"):
                await invoke(in_a_thread, lock)
            else:
                raise wrong_result(subject, "lock", "a context manager", lock)

        if self.subject.lock is not ResourceSubject.lock:
            text = f"hold the lock on {name}"
            await self._host.request_in_turn(request, text, work, self._attempt_s)
            self._sim.sometimes("a caller holds the lock", request.status == "ok")

    def restart(self, process: str = "a") -> None:
        """End the process. The next request starts a new one on the same disk."""
        self._host.restart(process)

    def upgrade(self) -> None:
        """End every process. Those that start from now on are the subject's new release."""
        self._host.record("scenario", "process", "installs the new release")
        self._host.stop_all()
        self._host.attributes["upgraded"] = True

    async def audit(self) -> None:
        """Ask a newly started process what it tracks. Call it while no request is running."""
        await self._audit(final=False)

    async def settle(self) -> None:
        """The calm phase: repeat the last request for each name until it holds, then audit."""
        self._sim.calm()
        vendor = self._truth.capabilities
        await asyncio.sleep(vendor.late_apply_s + vendor.visibility_delay_s + 1)
        for last, way in list(self._last.values()):
            await self._repeat_until_done(last, way)
        await self._audit(final=True)

    async def _repeat_until_done(self, last: SubjectRequest, way: str) -> None:
        config, name = last.argument, last.argument.name
        for wait_share in (*_WAIT_SHARES, None):
            if last.action == "deploy":
                request = await self._deploy(config, last.process)
                if request.status == "ok":
                    return
            else:
                if self.live(name):
                    request = await self._undeploy(config, last.process, way)
                if not self.live(name):
                    return
            if wait_share is not None:
                await asyncio.sleep(wait_share * self._sim.model.bounds.calm_s)
        # An untracked endpoint is the deeper fault, and is reported as such.
        await self._audit(final=last.action == "undeploy")
        if _caused_by(request.error, NoCapacity | QuotaExceeded):
            # No controller can deploy what the model has no room for, so the run shows nothing.
            raise UnsatisfiedAssumption
        self._host.record(request.process, "stuck", f"cannot {last.action} {name}", request)

    async def _deploy(self, config: EndpointConfig, process: str) -> SubjectRequest:
        async def work(subject: ResourceSubject) -> str:
            result = await invoke(subject.deploy, replace(config))
            if not isinstance(result, str):
                raise wrong_result(subject, "deploy", "the endpoint's id", result)
            return result

        previous = self._last.get(config.name)
        old = previous[0].argument if previous else config
        changed = [f for f in self.subject.fields if getattr(old, f) != getattr(config, f)]
        text = f"deploy {config.name}" + (f" with a new {', '.join(changed)}" if changed else "")
        request = SubjectRequest("deploy", process, config)
        self._last[config.name] = (request, "")
        return await self._host.request_in_turn(request, text, work, self._attempt_s)

    async def _undeploy(self, config: EndpointConfig, process: str, way: str) -> SubjectRequest:
        async def work(subject: ResourceSubject) -> bool:
            if type(subject).undeploy is ResourceSubject.undeploy:
                raise InputError(
                    f"{type(subject).__name__}: define undeploy, or set undeploy_ways = ()"
                )
            result = await invoke(subject.undeploy, replace(config), way)
            if not isinstance(result, bool):
                raise wrong_result(subject, "undeploy", "True or False", result)
            return result

        request = SubjectRequest("undeploy", process, config)
        self._last[config.name] = (request, way)
        how = f" {way}" if len(self.subject.undeploy_ways) > 1 else ""
        text = f"undeploy {config.name}{how}"
        return await self._host.request_in_turn(request, text, work, self._attempt_s)

    @property
    def _attempt_s(self) -> float:
        return _ATTEMPT_SHARE * self._sim.model.bounds.calm_s

    async def _audit(self, *, final: bool) -> None:
        # A subject may answer from the cloud's own listing, which takes a moment to catch up.
        for wait_s in (0, self._truth.capabilities.visibility_delay_s):
            await asyncio.sleep(wait_s)
            request = SubjectRequest("list", _AUDITOR)
            await self._host.request(request, "list", tracked_ids, self._attempt_s, faultable=False)
            self._host.stop(_AUDITOR)
            if request.status == "ok" and all(e.id in request.result for e in self._truth.live()):
                break
        tracked = request.result if request.status == "ok" else None
        said = request.status if tracked is None else ", ".join(tracked) or "nothing"
        audit = resources.Audit(tracked, f"it {request.detail}", final)
        self._host.record(_AUDITOR, "audit", f"a new process says that it tracks: {said}", audit)

    def _first_config(self, name: str) -> EndpointConfig:
        # Two, so that a server which echoes them in its own order has something to reorder.
        gpus = tuple(gpu.name for gpu in self._sim.model.endpoints.gpus[:2])
        return EndpointConfig(name, "example/model:1", gpus, 1, 1, 2, 30, env={"MODE": "serve"})


def _caused_by(error: BaseException | None, kinds: Any) -> bool:
    while error is not None and not isinstance(error, kinds):
        error = error.__cause__ or error.__context__
    return error is not None
