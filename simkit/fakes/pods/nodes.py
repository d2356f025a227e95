"""The scheduler and the kubelets: what happens to a pod when nobody calls the API."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from simkit.fakes.pods.model import PodsModel
from simkit.fakes.pods.rules import gpus_of
from simkit.fakes.pods.store import Key, PodStore, key_of
from simkit.ports.pods import Phase, Pod

DEFAULT_GRACE_S = 30
_Action = Callable[[Pod], object]


class Nodes:
    """Nothing runs by itself: `advance` makes up for the time since it was last called."""

    def __init__(self, model: PodsModel, store: PodStore) -> None:
        self.now_s = 0.0
        self.boots_to_fail = 0
        self._model = model
        self._store = store
        self._agenda: list[tuple[float, int, Key, str, _Action]] = []
        self._order = itertools.count()
        self._unplaced: dict[str, Key] = {}
        self._placed: dict[str, tuple[float, int]] = {}  # Since when, and on how many GPUs.
        self._stopped: set[str] = set()  # Only a finalizer keeps these.
        self._free_gpus = model.gpus
        self._billed_gpu_s = 0

    def advance(self, now_s: float) -> None:
        while self._agenda and self._agenda[0][0] <= now_s + 1e-9:
            self.now_s, _, key, uid, action = heapq.heappop(self._agenda)
            pod = self._store.pods.get(key)
            if pod is not None and pod.uid == uid:
                action(pod)
        self.now_s = now_s

    def gpu_seconds(self) -> int:
        """A pod holds its GPUs from its binding to its end, and a started second is a whole one."""
        return self._billed_gpu_s + sum(self._used(*held) for held in self._placed.values())

    def admit(self, pod: Pod) -> None:
        self._after(self._model.schedule_s, pod, self._bind)

    def set_phase(self, pod: Pod, phase: Phase) -> None:
        if (pod := self._store.put(replace(pod, phase=phase), self.now_s)).finished:
            self._vacate(pod)

    def silence(self, pod: Pod) -> None:
        def report(pod: Pod) -> None:
            if pod.phase == "Unknown":
                self.set_phase(pod, "Running")

        self.set_phase(pod, "Unknown")
        self._after(self._model.silence_s, pod, report)

    def delete(self, pod: Pod, grace_s: int = DEFAULT_GRACE_S) -> Pod:
        if not pod.terminating:
            pod = self._store.put(replace(pod, terminating=True), self.now_s)
        if grace_s == 0 or pod.node is None or pod.finished:
            self._stop(pod)
        else:
            self._after(min(grace_s, self._model.shutdown_s), pod, self._stop)
        return pod

    def remove_if_free(self, pod: Pod) -> None:
        if pod.uid in self._stopped and not pod.finalizers:
            self._stopped.remove(pod.uid)
            self._store.put(pod, self.now_s, removed=True)

    def _after(self, delay_s: float, pod: Pod, action: _Action) -> None:
        entry = (self.now_s + delay_s, next(self._order), key_of(pod), pod.uid, action)
        heapq.heappush(self._agenda, entry)

    def _bind(self, pod: Pod) -> None:
        if pod.terminating or pod.finished:
            return
        if (gpus := gpus_of(pod)) > self._free_gpus:
            self._unplaced[pod.uid] = key_of(pod)
            return
        self._unplaced.pop(pod.uid, None)
        self._free_gpus -= gpus
        self._placed[pod.uid] = (self.now_s, gpus)
        self._store.put(replace(pod, node="node-1"), self.now_s)
        self._after(self._model.boot_s, pod, self._boot)

    def _boot(self, pod: Pod) -> None:
        if pod.phase == "Pending" and not pod.terminating:
            fails = self.boots_to_fail > 0
            self.boots_to_fail -= fails
            self.set_phase(pod, "Failed" if fails else "Running")

    def _stop(self, pod: Pod) -> None:
        self._stopped.add(pod.uid)
        self.remove_if_free(pod)
        self._vacate(pod)

    def _vacate(self, pod: Pod) -> None:
        self._unplaced.pop(pod.uid, None)
        if held := self._placed.pop(pod.uid, None):
            self._billed_gpu_s += self._used(*held)
            self._free_gpus += held[1]
            for key in list(self._unplaced.values()):
                self._bind(self._store.pods[key])

    def _used(self, since_s: float, gpus: int) -> int:
        return gpus * math.ceil(round(self.now_s - since_s, 6))
