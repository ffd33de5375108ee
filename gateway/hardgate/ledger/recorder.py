"""The flight recorder: what the sensors said between commands, one file a minute."""

import math
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from hardgate.ledger.files import sync_folder
from hardgate.ledger.records import VERSION, decode, encode
from hardgate_envelopes.values import Reading

KEEP_BEFORE = 600
KEEP_AFTER = 300
MAX_AGE = 7 * 86400
MAX_BYTES = 256 << 20
_MAX_ROWS = 256
_WRITE_SECONDS = 1.0
_GIVE_WAY_SECONDS = 0.1
#: Unchanged readings still get a row this often, to tell a steady bench from a dead recorder.
_PULSE_SECONDS = 10.0
#: With no row for this long, nothing was recording.
SILENCE = 1.5 * _PULSE_SECONDS


class Recorder:
    """A minute is kept for good if an empty `.keep` file bears its name, so a restart knows too."""

    def __init__(self, site: Path) -> None:
        #: Why the last write failed, or "". Commands do not depend on the recorder.
        self.failure = ""
        self._folder = _folder(site)
        self._rows: deque[tuple[float, tuple[Reading, ...]]] = deque(maxlen=_MAX_ROWS)
        self._keep: set[int] = set()
        self._minute: int | None = None
        #: By point: all that its last cell said but the age.
        self._last: dict[str, object] = {}
        self._last_wall = 0.0
        self._wake, self._closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def record(self, wall: float, readings: Sequence[Reading]) -> None:
        self._rows.append((wall, tuple(readings)))
        if len(self._rows) >= _MAX_ROWS // 2:
            self._wake.set()

    def keep(self, wall: float) -> None:
        self._keep.update(range(_minute(wall - KEEP_BEFORE), _minute(wall + KEEP_AFTER) + 1, 60))
        self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(2)

    def _run(self) -> None:
        closing = False
        while not closing:
            self._wake.wait(_WRITE_SECONDS)
            self._wake.clear()
            closing = self._closing
            try:
                self._write()
                self.failure = ""
            except OSError as error:
                self.failure = f"cannot write the flight recorder: {error}"
                self._minute = None  # a row may be lost, so the next must be a full one

    def _write(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if keep := self._keep.copy():
            for minute in keep:
                (self._folder / f"{minute}.keep").touch()
            sync_folder(self._folder)
            self._keep -= keep
            if not self._closing:  # a large site's rows would hold up the stop that woke us
                time.sleep(_GIVE_WAY_SECONDS)
        began = self._minute
        for _ in range(len(self._rows)):
            self._store(*self._rows.popleft())
        if self._minute is not None and self._minute != began:
            self._prune(self._minute)

    def _store(self, wall: float, readings: Sequence[Reading]) -> None:
        full = _minute(wall) != self._minute
        if full:
            self._minute, self._last = _minute(wall), {}
        cells = []
        for r in readings:
            if self._last.get(r.point) != (ageless := (r.value, r.unit, r.quality, r.detail)):
                self._last[r.point] = ageless
                age = r.age and round(r.age * 1000) / 1000
                cells.append((r.point, r.value, r.unit, r.quality, age, r.detail))
        if full or cells or abs(wall - self._last_wall) >= _PULSE_SECONDS:
            self._last_wall = wall
            # The newline comes first, so that a row torn by a crash does not spoil the next.
            with (self._folder / f"{self._minute}.jsonl").open("ab") as file:
                file.write(b"\n" + encode((VERSION, round(wall, 3), full, cells)))

    def _prune(self, now: int) -> None:
        kept = set(_minutes(self._folder, "keep"))
        size = 0
        for minute in reversed(_minutes(self._folder, "jsonl")):
            # A trip may yet ask for the latest minutes, however large they are.
            if minute not in kept and not 0 <= now - minute <= KEEP_BEFORE + 60:
                path = self._folder / f"{minute}.jsonl"
                size += path.stat().st_size
                if size > MAX_BYTES or now - minute > MAX_AGE:
                    path.unlink()


def recorded(
    site: Path, start: float = 0.0, end: float = math.inf
) -> Iterator[tuple[float, dict[str, Reading]]]:
    """Each row's wall time, with every point's reading. An age is as of the last change."""
    folder, adapter = _folder(site), TypeAdapter(Reading)
    names = ("point", "value", "unit", "quality", "age", "detail")
    for minute in _minutes(folder, "jsonl"):
        if not start - 60 < minute <= end:
            continue
        readings: dict[str, Reading] = {}
        with suppress(FileNotFoundError), (folder / f"{minute}.jsonl").open("rb") as file:
            for line in file:
                try:
                    _, wall, full, cells = decode(line)
                    changed = [
                        adapter.validate_python(dict(zip(names, cell, strict=True)))
                        for cell in cells
                    ]
                except (ValueError, TypeError):
                    continue  # torn by a crash, or still being written
                readings = ({} if full else readings) | {r.point: r for r in changed}
                if start <= wall <= end:
                    yield wall, readings


def changes(
    site: Path, points: Collection[str], start: float, end: float
) -> Iterator[tuple[float, list[Reading]]]:
    """Each row's time and what it says of these points, from the start of `start`'s minute."""
    folder = _folder(site)
    for minute in _minutes(folder, "jsonl"):
        if start - 60 < minute <= end:
            yield from (row for row in _changes(folder, minute, points) if row[0] <= end)


def readings_at(site: Path, points: Sequence[str], moments: Sequence[float]) -> list[list[Reading]]:
    """For each moment, what was then known of these points. Nothing, if nothing was recording."""
    folder, found = _folder(site), list[list[Reading]]()
    minutes: dict[int, list[tuple[float, list[Reading]]]] = {}
    for moment in moments:
        known, heard = dict[str, Reading](), -math.inf
        for minute in sorted({_minute(moment - SILENCE), _minute(moment)}):
            if minute not in minutes:
                minutes[minute] = list(_changes(folder, minute, points))
            for wall, readings in minutes[minute]:
                if wall <= moment:
                    known.update((one.point, one) for one in readings)
                    heard = wall
        found.append([known[p] for p in points if p in known and moment - heard <= SILENCE])
    return found


def last_heard(site: Path) -> float:
    """The time of the latest row, or 0."""
    folder = _folder(site)
    rows = (
        row for minute in _minutes(folder, "jsonl")[-2:] for row in _changes(folder, minute, ())
    )
    return max((wall for wall, _ in rows), default=0.0)


def _changes(
    folder: Path, minute: int, points: Collection[str]
) -> Iterator[tuple[float, list[Reading]]]:
    """Several times quicker than `recorded`, which validates every reading of every point."""
    with suppress(FileNotFoundError), (folder / f"{minute}.jsonl").open("rb") as file:
        for line in file:
            try:
                _, wall, _, cells = decode(line)
                readings = [Reading(*cell) for cell in cells if cell[0] in points]
                for one in readings:
                    str(one)  # a damaged cell fails here, and not in the middle of a report
                sound = minute - 1 <= wall <= minute + 61
            except (ValueError, TypeError, LookupError, ArithmeticError):
                continue  # torn by a crash, or still being written
            if sound:
                yield wall, readings


def _folder(site: Path) -> Path:
    return site / "state" / "recorder"


def _minute(wall: float) -> int:
    return int(wall // 60 * 60)


def _minutes(folder: Path, suffix: str) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob(f"*.{suffix}") if path.stem.isdecimal())
