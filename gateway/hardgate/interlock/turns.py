"""Who gets a bus next: safe steps first, then polls and commands in the order they fell due."""

import math
import threading
from bisect import insort
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter

from hardgate.interlock.clock import boot_time

#: The longest that a device which does not answer goes unasked, unless its poll is slower.
SLOWEST_RETRY = 2.0
_DUE = attrgetter("due")


@dataclass(eq=False)
class Poll:
    device: str
    points: tuple[str, ...]
    period: float
    #: Its place in the period, from 0 to 1. Devices that all fell due at once would crowd a stop.
    phase: float = 0.0
    due: float = 0.0
    failures: int = 0

    def after(self, now: float) -> float:
        """Its next place, which is at most a period away."""
        return now + self.period - (now - self.phase * self.period) % self.period


class Feed(Poll):
    """A turn to feed the device's own watchdog."""


@dataclass(frozen=True)
class SafeWork:
    """The device's next safe step or, if there are `points`, the read-back of its last one."""

    device: str
    points: tuple[str, ...] = ()


class Turns:
    def __init__(self, polls: Sequence[Poll], feeds: Sequence[Feed] = ()) -> None:
        #: In the order in which they fall due. Only `_move` changes that.
        self._polls = sorted([*polls, *feeds], key=_DUE)
        self._poll_of = {f"{p.device}.{point}": p for p in polls for point in p.points}
        self._polls_of = {p.device: [q for q in polls if q.device == p.device] for p in polls}
        #: The devices that have answered nothing since a safe step was tried on them.
        self._deaf: set[str] = set()
        #: The devices of which every poll has failed.
        self._silent: set[str] = set()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._safe: dict[SafeWork, float] = {}
        self._commands: deque[tuple[float, object]] = deque()
        self._contended = self._closed = False
        #: When the present holder took the bus.
        self.held_since: float | None = None

    def urge(self, device: str, points: tuple[str, ...] = ()) -> None:
        with self._lock:
            self._safe.setdefault(SafeWork(device, points), boot_time())
            self._changed.notify_all()

    def withdraw(self, device: str) -> None:
        with self._lock:
            self._safe.pop(SafeWork(device), None)

    def hurry(self, point: str) -> None:
        with self._lock:
            poll = self._poll_of[point]
            if not poll.failures:
                self._move(poll, min(poll.due, boot_time()))
                self._changed.notify_all()

    @property
    def urgent(self) -> bool:
        """Whether the holder should give way."""
        if not self._safe:  # one look, which needs no lock
            return False
        with self._lock:
            return any(work.device not in self._deaf for work in self._safe)

    def answered(self, device: str, points: tuple[str, ...] = ()) -> None:
        with self._lock:
            self._deaf.discard(device)
            back = self.silent(device)
            self._silent.discard(device)
            for poll in self._polls_of[device]:
                if poll.failures and (back or set(points) >= set(poll.points)):
                    poll.failures = 0
                    self._move(poll, min(poll.due, boot_time() + (0 if back else poll.period)))
                    self._changed.notify_all()

    def unanswered(self, device: str, points: tuple[str, ...] = ()) -> bool:
        """Backs off from those points, or from all. True if the device answers nothing at all."""
        with self._lock:
            now = boot_time()
            for poll in self._polls_of[device]:
                self._move(poll, max(poll.due, now))  # its neighbours come before its next timeout
                if set(points) <= set(poll.points):
                    slowest = max(poll.period, SLOWEST_RETRY)
                    self._move(poll, now + min(poll.period * 2 ** min(poll.failures, 16), slowest))
                    poll.failures += 1
            if all(poll.failures for poll in self._polls_of[device]):
                self._silent.add(device)
            return self.silent(device)

    def deaf(self, device: str) -> None:
        with self._lock:
            self._deaf.add(device)

    def silent(self, device: str) -> bool:
        return device in self._silent

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify_all()

    def take(self) -> Poll | SafeWork | None:
        """For the bus's own thread: waits for work, and holds the bus until `give_back`."""
        with self._lock:
            while not self._closed:
                (due, work), now = self._first(), boot_time()
                if due > now:
                    self._changed.wait(min(due - now, 1.0))
                elif self.held_since is not None or (self._commands and self._commands[0][0] < due):
                    self._wait_for_turn()
                else:
                    self.held_since = now
                    if isinstance(work, Poll):
                        self._move(work, work.after(now))
                    else:
                        del self._safe[work]
                    return work
            return None

    def give_back(self) -> None:
        with self._lock:
            self.held_since = None
            if self._contended:  # a needless wake-up would slow every command
                self._contended = False
                self._changed.notify_all()

    @contextmanager
    def command(self) -> Iterator[bool]:
        """Holds the bus for a command, on the caller's thread. False if it has been closed."""
        with self._lock:
            self._commands.append(mine := (boot_time(), object()))
            while not self._closed and (
                self.held_since is not None
                or self._commands[0] is not mine
                or self._first()[0] <= mine[0]
            ):
                self._wait_for_turn()
            self._commands.remove(mine)
            if held := not self._closed:
                self.held_since = boot_time()
        try:
            yield held
        finally:
            if held:
                self.give_back()

    def _wait_for_turn(self) -> None:
        self._contended = True
        self._changed.wait(0.1)

    def _move(self, poll: Poll, due: float) -> None:
        self._polls.remove(poll)
        poll.due = due
        insort(self._polls, poll, key=_DUE)

    def _first(self) -> tuple[float, Poll | SafeWork]:
        """The work that is next and when it fell due, which for an urgent one is -inf.

        Once a safe step has gone unanswered, that device's steps take their turn with the polls.
        Otherwise its timeouts would blind the monitors of its neighbours.
        """
        poll = self._polls[0]
        if not self._safe:
            return poll.due, poll
        if urgent := [work for work in self._safe if work.device not in self._deaf]:
            return -math.inf, min(urgent, key=lambda w: (w.device in self._silent, bool(w.points)))
        work, due = next(iter(self._safe.items()))
        return (due, work) if due <= poll.due else (poll.due, poll)
