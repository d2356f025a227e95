"""The Job controller. A finalizer keeps each pod until its end has been counted."""

import itertools

from simkit.fakes.pods.kinds import JOB, POD
from simkit.fakes.pods.owning import Owners, cheapest_first, is_active, is_ready, without_zeros
from simkit.fakes.pods.store import Stored
from simkit.files.numbers import whole_number
from simkit.ports.pod_documents import Document

_TRACKING = "batch.kubernetes.io/job-tracking"
_INDEX = "batch.kubernetes.io/job-completion-index"
_OWN_NAME = "kubernetes.io/job-controller"
_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 10, 600
# The condition that decides a Job's end, and the one that follows once its pods have stopped.
_ENDS = {"FailureTarget": "Failed", "SuccessCriteriaMet": "Complete"}


class Jobs:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._server = owners.server
        # By uid: the failures since the last success, and when the next pod may be made.
        self._backoff: dict[str, tuple[int, float]] = {}
        owners.controllers[JOB] = self._sync
        self._server.store.observers.append(self._on_change)

    def _on_change(self, before: Stored | None, after: Stored | None) -> None:
        if after is not None and after.kind is POD and _TRACKING in after.finalizers:
            self._server.agenda.plan(self._release_if_orphan, after)
        elif before is not None and after is None:
            self._backoff.pop(before.uid, None)

    def _release_if_orphan(self, pod: Stored) -> None:
        job = self._owners.controller_of(pod)
        if job is None or job.kind is not JOB or _final_condition(job):
            self._server.drop_finalizer(pod, _TRACKING)

    def _sync(self, job: Stored) -> None:
        if job.spec.get("managedBy", _OWN_NAME) != _OWN_NAME:
            return
        if final := _final_condition(job):
            self._expire(job, final)
            return
        pods, status = self._owners.children(job), dict(job.status)
        news = self._start_or_suspend(job, status)
        self._count(job, status, [pod for pod in pods if _has_ended(job, pod)])
        if not (job.terminating or self._end(job, status, pods)):
            self._scale(job, status, pods)
        pods = self._owners.children(job)
        if end := self._end(job, status, pods):
            news = {end[0]: (True, end[1])}
            for pod in filter(is_active, pods):
                self._server.remove(pod)
        if end or job.terminating:
            self._count(job, status, self._owners.children(job), is_cut_short=bool(end))
        pods = self._owners.children(job)
        leaving = sum(pod.terminating and not (pod.finished or pod.has_stopped) for pod in pods)
        if end and not leaving:
            news[_ENDS[end[0]]] = (True, end[1])
        if "Complete" in news:
            status["completionTime"] = self._server.timestamp()
        status.pop("active", None)
        status |= without_zeros(active=sum(map(is_active, pods)))
        status |= {"ready": sum(map(is_ready, pods)), "terminating": leaving}
        status |= {"conditions": self._owners.conditions(job, news)} if news else {}
        self._owners.report(job, status | {"uncountedTerminatedPods": {}})

    def _start_or_suspend(self, job: Stored, status: Document) -> dict[str, tuple[bool, str]]:
        if job.spec["suspend"]:
            return {"Suspended": (True, "JobSuspended")}
        was_suspended = job.has_condition("Suspended")
        if was_suspended or "startTime" not in status:
            status["startTime"] = self._server.timestamp()
        return {"Suspended": (False, "JobResumed")} if was_suspended else {}

    def _count(
        self, job: Stored, status: Document, pods: list[Stored], is_cut_short: bool = False
    ) -> None:
        for pod in pods:
            if _TRACKING not in pod.finalizers:
                continue
            self._server.drop_finalizer(pod, _TRACKING)
            if pod.phase == "Succeeded":
                self._backoff.pop(job.uid, None)
                status["succeeded"] = status.get("succeeded", 0) + 1
                if (index := _index_of(pod)) is not None and _is_indexed(job):
                    done = _indexes_in(status) | {index}
                    status |= {"succeeded": len(done), "completedIndexes": _as_ranges(done)}
            elif is_cut_short or _has_ended(job, pod):
                status["failed"] = status.get("failed", 0) + 1
                failures = self._backoff.get(job.uid, (0, 0))[0]
                wait_s = min(_FIRST_BACKOFF_S * 2**failures, _LONGEST_BACKOFF_S)
                self._backoff[job.uid] = (failures + 1, self._server.agenda.now_s + wait_s)

    def _end(self, job: Stored, status: Document, pods: list[Stored]) -> tuple[str, str] | None:
        """The condition that ends the Job, and its reason."""
        for condition in status.get("conditions", ()):
            if condition["type"] in _ENDS and condition["status"] == "True":
                return condition["type"], condition.get("reason", "")
        spec = job.spec
        if status.get("failed", 0) > spec["backoffLimit"]:
            return "FailureTarget", "BackoffLimitExceeded"
        if "activeDeadlineSeconds" in spec and not spec["suspend"]:
            left_s = spec["activeDeadlineSeconds"] - self._server.age_s(status["startTime"])
            if not self._must_wait(job, left_s):
                return "FailureTarget", "DeadlineExceeded"
        if status.get("succeeded", 0) >= spec.get("completions", 1) and not any(
            map(is_active, pods)
        ):
            return "SuccessCriteriaMet", "CompletionsReached"
        return None

    def _scale(self, job: Stored, status: Document, pods: list[Stored]) -> None:
        spec, succeeded = job.spec, status.get("succeeded", 0)
        active = [pod for pod in pods if is_active(pod)]
        if spec["suspend"]:
            wanted = 0
        elif "completions" in spec:
            wanted = min(spec["parallelism"], max(0, spec["completions"] - succeeded))
        else:
            wanted = len(active) if succeeded else spec["parallelism"]
        for pod in cheapest_first(active)[: max(0, len(active) - wanted)]:
            # Without the finalizer, it does not count as a failure.
            self._server.remove(self._server.drop_finalizer(pod, _TRACKING))
        running = [pod for pod in pods if not _has_ended(job, pod)]
        backoff_s = self._backoff.get(job.uid, (0, 0))[1] - self._server.agenda.now_s
        if len(running) >= wanted or self._must_wait(job, backoff_s):
            return
        taken = {*_indexes_in(status), *map(_index_of, running)}
        free = (index for index in itertools.count() if index not in taken)
        for index in itertools.islice(free, wanted - len(running)):
            metadata, more = _indexed_parts(job, index) if _is_indexed(job) else ({}, {})
            if not self._owners.make_pod(job, metadata | {"finalizers": [_TRACKING]}, more):
                return

    def _expire(self, job: Stored, final: Document) -> None:
        if "ttlSecondsAfterFinished" in job.spec and not job.terminating:
            age_s = self._server.age_s(final.get("lastTransitionTime", self._server.timestamp(0)))
            if not self._must_wait(job, job.spec["ttlSecondsAfterFinished"] - age_s):
                self._server.remove(job, policy="Foreground")

    def _must_wait(self, job: Stored, seconds: float) -> bool:
        if seconds > 1e-3:
            self._owners.wake(job, seconds)
        return seconds > 1e-3


def _final_condition(job: Stored) -> Document | None:
    conditions = (it for it in job.status.get("conditions", ()) if it["status"] == "True")
    return next((it for it in conditions if it["type"] in _ENDS.values()), None)


def _has_ended(job: Stored, pod: Stored) -> bool:
    waits_for_the_end = job.spec["podReplacementPolicy"] == "Failed"
    return pod.finished or (pod.has_stopped if waits_for_the_end else pod.terminating)


def _is_indexed(job: Stored) -> bool:
    return bool(job.spec["completionMode"] == "Indexed")


def _index_of(pod: Stored) -> int | None:
    return whole_number(pod.metadata.get("annotations", {}).get(_INDEX, ""), max_digits=4)


def _indexed_parts(job: Stored, index: int) -> tuple[Document, Document]:
    """What the metadata and the spec of an Indexed Job's pod have beyond the template."""
    name, note = f"{job.name}-{index}", {_INDEX: str(index)}
    source = {"fieldRef": {"apiVersion": "v1", "fieldPath": f"metadata.labels['{_INDEX}']"}}
    variable = {"name": "JOB_COMPLETION_INDEX", "valueFrom": source}
    containers = job.spec["template"]["spec"]["containers"]
    containers = [it | {"env": [*it.get("env", ()), variable]} for it in containers]
    metadata = {"generateName": f"{name}-", "labels": note, "annotations": note}
    return metadata, {"hostname": name, "containers": containers}


def _indexes_in(status: Document) -> set[int]:
    ranges = (part.split("-") for part in status.get("completedIndexes", "").split(",") if part)
    return {index for ends in ranges for index in range(int(ends[0]), int(ends[-1]) + 1)}


def _as_ranges(indexes: set[int]) -> str:
    """Such as "0,1,3-5"."""
    parts = []
    for _, pairs in itertools.groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0]):
        run = [str(index) for _, index in pairs]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run))
    return ",".join(parts)
