"""The job API. Each request reads its endpoint through the port, and meets a read's faults."""

from typing import Annotated, Any

import msgspec

from simkit.files.numbers import whole_number
from simkit.wire.messages import HttpError, Request, Unsupported
from simkit.wire.runpod.account import Account
from simkit.wire.runpod.jobs import JobQueue, ServerlessJob
from simkit.wire.runpod.limits import RateWindow
from simkit.wire.runpod.records import Record
from simkit.wire.vendor import Site, route

_PER_10_S = {"run": 1000, "runsync": 2000, "status": 2000, "stream": 2000, "cancel": 100}
_PER_10_S["purge-queue"] = 2
_WEEK_MS = 7 * 86_400_000
_KEPT_S = {"run": 1800, "runsync": 60}
_WAIT_MS = range(1000, 300_001)
_POLL_S = 0.25


class _Policy(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    execution_timeout: Annotated[int, msgspec.Meta(ge=5000, le=_WEEK_MS)] | None = None
    ttl: Annotated[int, msgspec.Meta(ge=10_000, le=_WEEK_MS)] = 86_400_000
    low_priority: bool = False


class _Submission(msgspec.Struct):
    input: Any
    policy: _Policy = msgspec.field(default_factory=_Policy)


class JobApi(Account):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._queues: dict[str, JobQueue] = {}
        self._windows: dict[tuple[str, str], RateWindow] = {}
        self._jobs_made = 0

    @route("POST", "/v2/{key}/run")
    async def run(self, request: Request, key: str) -> Record:
        return (await self._submit(request, key, "run"))[0].shown()

    @route("POST", "/v2/{key}/runsync")
    async def run_and_wait(self, request: Request, key: str) -> Record:
        wait_ms = whole_number(request.query.get("wait", "90000")) or 0
        if wait_ms not in _WAIT_MS:
            raise HttpError(400, f"wait must be from {_WAIT_MS[0]} to {_WAIT_MS[-1]} ms")
        job, queue = await self._submit(request, key, "runsync")
        deadline_s = self.now + wait_ms / 1000
        while not job.is_over and self.now < deadline_s:
            await self.sleep(_POLL_S)
            if (endpoint := self.endpoints.truth.current(key)) is None:
                queue.cancel(job)
            else:
                queue.advance(self.now, self.endpoints.shown(endpoint))
        return job.shown()

    @route("GET", "/v2/{key}/status/{job_id}")
    @route("POST", "/v2/{key}/status/{job_id}")
    async def status(self, request: Request, key: str, job_id: str) -> Record:
        return (await self.queue(key, "status"))[0].found(job_id).shown()

    @route("GET", "/v2/{key}/stream/{job_id}")
    @route("POST", "/v2/{key}/stream/{job_id}")
    async def stream(self, request: Request, key: str, job_id: str) -> Record:
        job = (await self.queue(key, "stream"))[0].found(job_id)
        is_new = job.status == "COMPLETED" and not job.streamed
        job.streamed |= is_new
        return {"status": job.status, "stream": [{"output": job.input}] if is_new else []}

    @route("POST", "/v2/{key}/cancel/{job_id}")
    async def cancel(self, request: Request, key: str, job_id: str) -> Record:
        queue, _ = await self.queue(key, "cancel")
        queue.cancel(job := queue.found(job_id))
        return {"id": job.id, "status": job.status}

    @route("POST", "/v2/{key}/retry/{job_id}")
    async def retry(self, request: Request, key: str, job_id: str) -> Record:
        queue, _ = await self.queue(key)
        queue.retry(job := queue.found(job_id))
        return job.shown()

    @route("POST", "/v2/{key}/purge-queue")
    async def purge(self, request: Request, key: str) -> Record:
        return {"removed": (await self.queue(key, "purge-queue"))[0].purge(), "status": "completed"}

    @route("GET", "/v2/{key}/health")
    @route("GET", "/v2/{key}/metrics")
    async def health(self, request: Request, key: str) -> Record:
        return (await self.queue(key))[0].health()

    @route("GET", "/v1/pod/{worker}/logs")
    def logs(self, request: Request, worker: str) -> Record:
        """No container runs, so none has written anything."""
        return {"container": [], "system": []}

    async def queue(self, key: str, limited_as: str = "") -> tuple[JobQueue, Record]:
        endpoint = await self.endpoints.get(key)
        if limited_as:
            window = self._windows.setdefault(
                (key, limited_as), RateWindow(_PER_10_S[limited_as], 10)
            )
            if not window.left(self.now):
                raise HttpError(429, f"{limited_as} takes {window.quota} requests in 10 seconds")
            window.count(self.now)
        if key not in self._queues:
            self._queues[key] = JobQueue(self.model.runpod.job_s, self.model.endpoints.boot_s)
        self._queues[key].advance(self.now, endpoint)
        return self._queues[key], endpoint

    async def _submit(self, request: Request, key: str, way: str) -> tuple[ServerlessJob, JobQueue]:
        if unknown := sorted(request.json().keys() - {"input", "policy"}):
            raise Unsupported(f"the field {unknown[0]} of a RunPod job")
        submission = request.json(_Submission)
        queue, endpoint = await self.queue(key, way)
        if endpoint["type"] != "QB":
            raise HttpError(400, "a load-balancing endpoint has no queue")
        policy = submission.policy
        timeout_ms = policy.execution_timeout or endpoint["executionTimeoutMs"] or _WEEK_MS
        self._jobs_made += 1
        job = ServerlessJob(
            f"job-{self._jobs_made}",
            submission.input,
            queued_s=self.now,
            expires_s=self.now + policy.ttl / 1000,
            timeout_s=timeout_ms / 1000,
            kept_s=_KEPT_S[way],
        )
        queue.add(job)
        return job, queue
