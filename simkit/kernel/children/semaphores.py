"""The semaphores and shared memory that all of `multiprocessing`'s locks and values rest on."""

from __future__ import annotations

from typing import Any

from simkit.kernel.context import local, running
from simkit.kernel.objects import Attached, Kernel, SimThread

_RECURSIVE = 0


@Attached
def _shared_objects(kernel: Kernel) -> list[object]:
    return []


def reference_to(value: object) -> tuple[Any, ...]:
    """For `__reduce__`: unpickled anywhere in the run, it is the same object."""
    shared = _shared_objects(running().kernel)
    shared.append(value)
    return referent, (len(shared) - 1,)


def referent(index: int, *details: object) -> Any:
    return _shared_objects(running().kernel)[index]


class Semaphore:
    """As a real one, it is not released when its holder is killed."""

    name = None

    def __init__(self, kind: int, value: int, maxvalue: int, *naming: object) -> None:
        self.kind, self.maxvalue = kind, maxvalue
        self.handle: int = reference_to(self)[1][0]
        self._value = value
        self._waiters: list[SimThread] = []
        # By process: how often it has been taken there, and by which thread last.
        self._holds: dict[object, tuple[int, SimThread]] = {}

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        thread = running()
        if not (self.kind == _RECURSIVE and self._is_mine()):
            kernel, limit_s = thread.kernel, timeout if block else 0
            kernel.touched = True
            kernel.preempt(thread)
            is_free = self._value > 0
            if not is_free and (limit_s is None or limit_s > 0):
                what = "a lock of multiprocessing's"
                is_free = kernel.wait(thread, lambda: self._value > 0, self._waiters, what, limit_s)
            if not is_free:
                return False
            self._value -= 1
        self._holds[thread.process] = (self._count() + 1, thread)
        return True

    def release(self) -> None:
        thread = running()
        if self.kind == _RECURSIVE and not self._is_mine():
            raise AssertionError("attempt to release recursive lock not owned by thread")
        if self._value >= self.maxvalue:
            raise ValueError("semaphore or lock released too many times")
        self._holds[thread.process] = (self._count() - 1, thread)
        if self.kind != _RECURSIVE or not self._count():
            self._value += 1
            thread.kernel.wake_all(self._waiters)

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()

    def _count(self) -> int:
        return self._holds.get(running().process, (0,))[0]

    def _is_mine(self) -> bool:
        return self._count() > 0 and self._holds[running().process][1] is local.sim_thread

    def _get_value(self) -> int:
        return self._value

    def _is_zero(self) -> bool:
        return not self._value

    def _after_fork(self) -> None:
        pass


class Memory:
    def __init__(self, size: int) -> None:
        self._bytes = bytearray(size)

    def create_memoryview(self) -> memoryview:
        return memoryview(self._bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return reference_to(self)


def in_a_run(real: Any, simulated: type) -> Any:
    """Stands in for the class `real`, and makes a `simulated` in a run."""

    class Factory:
        SEM_VALUE_MAX = getattr(real, "SEM_VALUE_MAX", None)

        def __new__(cls, *args: Any) -> Any:
            return (real if local.sim_thread is None else simulated)(*args)

        @staticmethod
        def _rebuild(*state: Any) -> Any:
            return (real._rebuild if local.sim_thread is None else referent)(*state)

    return Factory
