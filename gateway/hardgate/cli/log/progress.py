"""Shows how far a long job has got, on a terminal."""

import math
import os
import stat
import sys
import time
from pathlib import Path
from typing import Self

from hardgate.ledger.reader import query, readable, segments
from hardgate.ledger.records import LedgerError

#: Seconds before the first line, and between lines.
QUIET, PERIOD = 1.0, 0.25


class Progress:
    """`with Progress(site, "verifying") as progress:`, then `progress(seq)` as often as you like.

    A job that prints as it goes says so with `printing`, and calls `make_way` before each line.
    """

    def __init__(self, site: Path, doing: str, *, printing: bool = False) -> None:
        self._site, self._doing, self._shown = site, doing, False
        self._span: range | None = None
        self._shared = printing and sys.stdout.isatty()
        # What reads a pipe, such as a pager, may write to this terminal at any time.
        silent = not sys.stderr.isatty() or (printing and _piped())
        self._due = math.inf if silent else time.monotonic() + QUIET

    def __enter__(self) -> Self:
        return self

    def __call__(self, seq: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due, self._shown = now + PERIOD, True
            if self._span is None:
                self._span = _span(self._site)
            done = max(0, seq - self._span.start)
            share = f" ({min(99, 100 * done // len(self._span))}%)" if self._span else ""
            sys.stdout.flush()
            _draw(f"{self._doing}: record {seq:,}{share}")

    def make_way(self) -> None:
        if self._shared:
            self._erase()
            self._due = max(self._due, time.monotonic() + QUIET)

    def __exit__(self, *_: object) -> None:
        self._erase()

    def _erase(self) -> None:
        if self._shown:
            self._shown = False
            _draw("")


def _draw(line: str) -> None:
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def _piped() -> bool:
    try:
        mode = os.fstat(sys.stdout.fileno()).st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _span(site: Path) -> range:
    """The numbers of the stored records. If they cannot be had, it is for the job to say why."""
    try:
        paths = segments(site)
        with readable(paths[-1]) as path:
            [(last,)] = query(path, "SELECT CAST(ifnull(max(seq), 0) AS INTEGER) FROM records")
    except (LedgerError, OSError):
        return range(0)
    return range(int(paths[0].stem), last + 1)
