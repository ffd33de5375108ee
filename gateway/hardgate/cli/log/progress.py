"""Shows how far a long job has got, on a terminal."""

import sys
import time
from pathlib import Path
from typing import Self

from hardgate.ledger.reader import segments

#: Seconds before the first line, and between lines.
QUIET, PERIOD = 1.0, 0.25


class Progress:
    """`with Progress(site, "verifying") as progress:`, then `progress(seq)` as often as you like."""

    def __init__(self, site: Path, doing: str) -> None:
        self._site, self._doing, self._shown = site, doing, False
        self._due = time.monotonic() + QUIET if sys.stderr.isatty() else float("inf")

    def __enter__(self) -> Self:
        return self

    def __call__(self, seq: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due, self._shown = now + PERIOD, True
            most = max(seq, int(segments(self._site)[-1].stem)) if self._site.is_dir() else 0
            share = f" ({min(99, 100 * seq // most)}%)" if most else ""
            print(f"\r{self._doing}: record {seq:,}{share}", end="", file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
