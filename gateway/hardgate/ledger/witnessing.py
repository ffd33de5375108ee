"""Finds a running ledger's checkpoints, for the system's journal and for whoever asks."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hardgate.ledger.feed import Feed
from hardgate.ledger.files import segment_paths
from hardgate.ledger.reader import query

#: Only numbers come before a record's own kind, and a quote in anyone's words is escaped.
_CHECKPOINTS = """SELECT CAST(body AS TEXT) FROM records WHERE seq > ? AND seq <= ?
    AND substr(body, instr(body, '"kind":'), 19) = '"kind":"checkpoint"' ORDER BY seq"""
_PERIOD = 1.0


class Checkpoints:
    """Gives flushed ones only: a witness of one that a power cut took would accuse the ledger."""

    def __init__(self, folder: Path, feed: Feed, start: int) -> None:
        """`start` is the last record from before this process."""
        self._folder, self._feed, self._due = folder, feed, 0.0
        self._seen, self._earlier = start, list[str]()
        # Every finished segment ends with one. The last may have missed the journal in a crash.
        with suppress(sqlite3.Error, OSError):
            first = int(segment_paths(folder)[-1].stem)
            self._earlier = list(self._between(first - 2, start))[-1:]
        self.latest = "".join(self._earlier)

    def news(self, *, at_once: bool = False) -> list[str]:
        """The stored text of those since the last call. One thread at a time may call it."""
        head, found = self._feed.head, []
        if head > self._seen and (at_once or time.monotonic() >= self._due):
            self._due = time.monotonic() + _PERIOD
            with suppress(sqlite3.Error, OSError):  # the writer reports a failing disk; try again
                found = [*self._earlier, *self._between(self._seen, head)]
                self._seen, self._earlier = head, []
        if found:
            self.latest = found[-1]
        return found

    def _between(self, after: int, last: int) -> Iterator[str]:
        paths = segment_paths(self._folder)
        skip = max(0, sum(int(path.stem) <= after + 1 for path in paths) - 1)
        for path in paths[skip:]:
            yield from (body for (body,) in query(path, _CHECKPOINTS, (after, last)))
