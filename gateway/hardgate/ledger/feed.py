"""Lets others follow the ledger as it grows, at no cost to its writer but a number."""

import re
import sqlite3
import threading
import time
from collections.abc import Container
from pathlib import Path

from hardgate.ledger.archive import boundary
from hardgate.ledger.files import segment_holding
from hardgate.ledger.reader import some_rows
from hardgate.ledger.records import BadRecord, LedgerError, Record, parse

#: One read ends with the record that reaches either.
BATCH, BATCH_BYTES = 32, 32 * 1024
#: The first match is the record's own, since only numbers come before it.
_KIND = re.compile(rb'"kind":"(\w+)"')


class Feed:
    """Gives flushed records only. After a power cut, a later one's number could be used again."""

    def __init__(self, folder: Path) -> None:
        #: The last record that is known to be on disk.
        self.head = 0
        self._folder = folder
        self._grown = threading.Condition(threading.Lock())
        self._followed_until = 0.0

    def advance(self, seq: int) -> None:
        with self._grown:
            if seq > self.head:
                self.head = seq
                self._grown.notify_all()

    def followed(self) -> bool:
        return time.monotonic() < self._followed_until

    def wait(self, after: int, timeout: float) -> bool:
        """True as soon as there is a record after that one."""
        self._followed_until = time.monotonic() + timeout + 1
        with self._grown:
            return self._grown.wait_for(lambda: self.head > after, timeout)

    def read(self, after: int, kinds: Container[str]) -> tuple[list[Record], int]:
        """The records of those kinds in the next batch, and the number at which it ends.

        Records that were archived are passed over, as one batch with nothing in it.
        """
        try:
            return self._read(after, kinds)
        except LedgerError:
            if (archived := boundary(self._folder).seq) > after:
                return [], archived
            raise

    def _read(self, after: int, kinds: Container[str]) -> tuple[list[Record], int]:
        first, most = after + 1, min(BATCH, self.head - after)
        try:
            path = segment_holding(self._folder, first)
            rows = some_rows(path, first, most, BATCH_BYTES) if path else []
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(f"cannot read the ledger: {error}") from error
        if not rows:
            raise BadRecord(first, "is missing")
        records = []
        for seq, row in enumerate(rows, first):
            if row.seq != seq:
                raise BadRecord(seq, "is missing")
            # A snapshot may be large, and no other thread runs while it is decoded.
            if not (kind := _KIND.search(row.body)) or kind[1].decode() in kinds:
                records.append(parse(row))
        return records, rows[-1].seq
