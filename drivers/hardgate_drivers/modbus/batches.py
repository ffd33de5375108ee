"""Which points are read together, and how a batch with a bad address in it is taken apart."""

from collections import deque
from collections.abc import Callable, Mapping

from hardgate_drivers.contract import LinkError
from hardgate_drivers.modbus import requests
from hardgate_drivers.modbus.config import ModbusDevice
from hardgate_drivers.modbus.registers import reader
from hardgate_drivers.streams import now
from hardgate_envelopes.values import Sample

Names = tuple[str, ...]
#: The exceptions that one address of several can cause.
_LOCAL = (2, 3, 4)


def plan(config: ModbusDevice) -> list[Names]:
    """Points that touch or overlap. A gap is never read: it may not exist, or clear when read."""
    batches: list[list[str]] = []
    table, start, stop = "", 0, 0
    for name, point in sorted(config.points.items(), key=lambda item: item[1].place):
        span = point.span
        if point.place[0] != table or span.start > stop or span.stop - start > config.max_read:
            table, start, stop = point.place[0], span.start, span.stop
            batches.append([])
        batches[-1].append(name)
        stop = max(stop, span.stop)
    return [tuple(batch) for batch in batches]


def read_request(config: ModbusDevice, names: Names) -> requests.Request:
    """For points in the order of their addresses."""
    table, start = config.points[names[0]].place
    return requests.read(table, start, max(config.points[n].span.stop for n in names) - start)


class Fetch:
    """The request for some points, and the way from its reply to their samples."""

    def __init__(self, config: ModbusDevice, names: Names) -> None:
        self.request = read_request(config, names)
        self._table, first = config.points[names[0]].place
        self._points = [
            (name, reader(point), slice(point.span.start - first, point.span.stop - first))
            for name, point in ((name, config.points[name]) for name in names)
        ]

    def samples(self, data: bytes) -> dict[str, Sample]:
        words = requests.entries(self._table, data)
        return {name: read(words[place]) for name, read, place in self._points}


class Batch:
    """One request while all is well. What fails is halved, until only the bad points do."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._parts = deque([names])

    def read(
        self, fetch: Callable[[Names], Mapping[str, Sample]], deadline: float
    ) -> Mapping[str, Sample]:
        """Raises if no point could be read. No request but the first starts past the deadline."""
        samples: dict[str, Sample] = {}
        faults: dict[str, Sample] = {}
        waiting, self._parts = self._parts, deque()
        error: LinkError | None = None
        while waiting:
            part = waiting.popleft()
            try:
                samples |= fetch(part)
                self._parts.append(part)
            except LinkError as failure:
                error, middle = failure, len(part) // 2
                halves = [part[:middle], part[middle:]] if middle else [part]
                if getattr(failure, "code", None) not in _LOCAL:
                    # Some devices meet a bad address with silence. Next time, it goes last.
                    self._parts += halves
                    break
                if middle:
                    waiting += halves
                else:
                    self._parts.append(part)
                    faults[part[0]] = Sample(None, str(failure))
            if now() >= deadline:
                break
        self._parts = waiting + self._parts
        if len(samples) == len(self._names):
            self._parts = deque([self._names])
            return samples
        if error and not samples:
            raise error
        unread = Sample(None, str(error or "not read in time, since its batch has a bad point"))
        return dict.fromkeys(self._names, unread) | faults | samples
