"""The API server's memory: the pods now, and the recent changes that led here."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from simkit.fakes.pods.rules import Selector
from simkit.ports import InvalidRequest, OutcomeUnknown
from simkit.ports.pods import Pod, PodEvent, VersionExpired

Key = tuple[str, str]


def key_of(pod: Pod) -> Key:
    return pod.namespace, pod.name


@dataclass(frozen=True, slots=True)
class Change:
    version: int
    at_s: float
    before: Pod | None
    after: Pod
    removed: bool


class PodStore:
    def __init__(self, history_limit: int) -> None:
        self.pods: dict[Key, Pod] = {}
        self.version = 1
        self._changes: deque[Change] = deque(maxlen=history_limit)

    def put(self, pod: Pod, at_s: float, *, removed: bool = False) -> Pod:
        self.version += 1
        pod = replace(pod, resource_version=str(self.version))
        self._changes.append(Change(self.version, at_s, self.pods.get(key_of(pod)), pod, removed))
        if removed:
            del self.pods[key_of(pod)]
        else:
            self.pods[key_of(pod)] = pod
        return pod

    def compact(self) -> None:
        """Forget all history. Other objects share the counter, so even the latest version ends."""
        self.version += 1
        self._changes.clear()

    def known_version(self, text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise InvalidRequest(f"{text!r} is not a resource version")
        if int(text) > self.version:
            raise OutcomeUnknown(f"504 Timeout: resource version {text} is too large")
        if int(text) < self.version - len(self._changes):
            raise VersionExpired(f"resource version {text} is too old")
        return int(text)

    def version_at(self, at_s: float) -> int:
        return self.version - sum(1 for _ in self._latest(lambda c: c.at_s > at_s + 1e-9))

    def snapshot(self, version: int) -> dict[Key, Pod]:
        pods = dict(self.pods)
        for change in self._latest(lambda change: change.version > version):
            if change.before is None:
                del pods[key_of(change.after)]
            else:
                pods[key_of(change.after)] = change.before
        return pods

    def events(self, namespace: str, selects: Selector, since: int, until: int) -> list[PodEvent]:
        events = []
        for change in self._latest(lambda change: change.version > since):
            before, after = change.before, change.after
            if change.version > until or after.namespace != namespace:
                continue
            was_in = before is not None and selects(before.labels)
            if not change.removed and selects(after.labels):
                events.append(PodEvent("MODIFIED" if was_in else "ADDED", after))
            elif before is not None and was_in:
                last = replace(before, resource_version=after.resource_version)
                events.append(PodEvent("DELETED", last))
        return events[::-1]

    def _latest(self, is_recent: Callable[[Change], bool]) -> Iterator[Change]:
        for change in reversed(self._changes):
            if not is_recent(change):
                return
            yield change
