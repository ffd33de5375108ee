"""The core under its lock. No I/O happens while the lock is held, so a stop never waits long."""

import threading
from collections.abc import Callable
from typing import Protocol

from hardgate.interlock import clock
from hardgate_envelopes.catalog import device_of
from hardgate_envelopes.core import Core
from hardgate_envelopes.facts import Fact
from hardgate_envelopes.values import Now


class Wakeable(Protocol):
    def urge(self, device: str) -> None: ...
    def hurry(self, point: str) -> None: ...


class Engine:
    """`with engine as now:` holds the core, and on leaving hands its effects to their takers."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.buses: dict[str, Wakeable] = {}
        #: The facts from before the ledger was opened.
        self.early: list[tuple[Now, list[Fact]]] = []
        #: Takes the core's facts, without waiting.
        self.scribe: Callable[[Now, list[Fact]], None] = lambda *some: self.early.append(some)
        self._lock = threading.Lock()
        #: By a lock that its waiter is stuck on. Waking each to look for itself would cost more.
        self._waiting: dict[threading.Lock, Callable[[], object]] = {}
        self._now = clock.now()

    def __enter__(self) -> Now:
        self._lock.acquire()
        self._now = clock.now()  # under the lock, so that the core never sees time run back
        return self._now

    def __exit__(self, *_: object) -> None:
        try:
            state = self.core.state
            while state.urgent:
                device = state.urgent.pop()
                self.buses[device].urge(device)
            while state.hurried:
                point = state.hurried.pop()
                if bus := self.buses.get(device_of(point)):  # `safe` may run without some
                    bus.hurry(point)
            if facts := self.core.journal.take():
                self.scribe(self._now, facts)
            if self._waiting:
                for bell in [bell for bell, done in self._waiting.items() if done()]:
                    del self._waiting[bell]
                    bell.release()
        finally:
            self._lock.release()

    def wait(self, done: Callable[[], object], timeout: float | None = None) -> None:
        """Returns once `done` has been true, or time is up. Whoever holds the core calls it."""
        with self._lock:
            if done():
                return
            (bell := threading.Lock()).acquire()
            self._waiting[bell] = done
        if not bell.acquire(timeout=-1 if timeout is None else max(0.0, timeout)):
            with self._lock:
                self._waiting.pop(bell, None)
