"""Short looks into a long ledger. SQLite does the searching, and only what it finds is parsed."""

import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, TypeVar

from hardgate.ledger.files import wal_path
from hardgate.ledger.reader import query, readable, segments
from hardgate.ledger.records import BadRecord, Head, LedgerError, Record, Row, encode, follow, parse

#: The most records that one look goes back or forward.
REACH = 30_000
_PAGE = 16
_COLUMNS = "seq, ifnull(CAST(body AS BLOB), x''), ifnull(CAST(hash AS BLOB), x'')"
# Only numbers come before a record's own kind, so no text that an agent wrote can pass for it.
_KIND = "instr(substr(CAST(body AS BLOB), 1, 140), ?)"

F = TypeVar("F")


@dataclass(frozen=True)
class Like:
    """Records of a kind whose bytes hold all of `has` and none of `lacks`."""

    kind: str
    has: tuple[bytes, ...] = ()
    lacks: tuple[bytes, ...] = ()


def member(name: str, value: object) -> bytes:
    """As it is stored. Inside a text every quote is escaped, so no text can imitate it."""
    return encode({name: value})[1:-1]


def prefix(name: str, text: str) -> bytes:
    return member(name, text)[:-1]


def like(kind: str, **members: object) -> Like:
    return Like(kind, tuple(member(name, value) for name, value in members.items()))


def fact(record: Record, kind: type[F]) -> F:
    if not isinstance(entry := record.entry(), kind):
        raise BadRecord(record.seq, f"is a {record.kind}, which does not belong there")
    return entry


class Finder(ExitStack):
    """Use it in a `with`. It sees the ledger as far as it had been written at the first look."""

    def __init__(self, site: Path) -> None:
        super().__init__()
        self.site = site
        self._paths = {int(path.stem): path for path in segments(site)}
        #: The number of each segment's first record.
        self.starts = list(self._paths)
        self.first = self.starts[0]
        self._readable: dict[int, Path] = {}
        self._checked: dict[int, str] = {}

    @cached_property
    def last(self) -> int:
        return int(self.ask(self.starts[-1], "SELECT ifnull(max(seq), 0) FROM records")[0][0])

    def ask(self, segment: int, sql: str, values: Sequence[object] = ()) -> list[Any]:
        if segment not in self._readable:
            self._readable[segment] = self.enter_context(readable(self._paths[segment]))
        try:
            return query(self._readable[segment], sql, values)
        except (sqlite3.Error, OSError, UnicodeError) as error:
            problem = f"{self._paths[segment]} is damaged or unreadable: {error}"
            raise LedgerError(problem) from error

    def may_hold(self, segment: int, *openings: bytes) -> bool:
        """Rules a segment out by its file's bytes, many times faster than SQLite can.

        Only for what comes early in a record: SQLite may split the rest across pages.
        """
        path = self._paths[segment]
        if segment == self.starts[-1] or wal_path(path).exists():
            return True
        try:
            with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as stored:
                return any(stored.find(opening) >= 0 for opening in openings)
        except (OSError, ValueError):
            return True  # and the search says what is wrong with it

    def segment(self, seq: int) -> int:
        return self.starts[max(0, bisect_right(self.starts, seq) - 1)]

    def end_of(self, segment: int) -> int:
        later = bisect_right(self.starts, segment)
        return self.starts[later] - 1 if later < len(self.starts) else self.last

    def floor(self, seq: int) -> int:
        """Where a look back from there ends."""
        return max(self.first, seq - REACH)

    def at(self, seq: int) -> Record:
        return parse(self._row(seq))

    def check(self, record: Record) -> str:
        """Its hash, once its links to the records on either side are found sound."""
        if (seq := record.seq) not in self._checked:
            row = self._row(seq)
            if seq > self.first:
                follow(Head(seq - 1, self._row(seq - 1).hash), row)
            if seq < self.last:
                follow(Head(seq, row.hash), self._row(seq + 1))
            self._checked[seq] = row.hash
        return self._checked[seq]

    def after(self, seq: int, *likes: Like, until: int | None = None) -> Iterator[Record]:
        end = min(self.last, seq + REACH if until is None else until)
        return self._find(likes, max(self.first, seq + 1), end, backward=False)

    def before(self, seq: int, *likes: Like, until: int | None = None) -> Iterator[Record]:
        """The latest first."""
        start = self.floor(seq) if until is None else max(self.first, until)
        return self._find(likes, start, min(self.last, seq - 1), backward=True)

    def around(self, seq: int, *likes: Like) -> Iterator[Record]:
        """Among those written with it. A segment's end may have come between."""
        return self.after(seq - 6, *likes, until=seq + 5)

    def _find(self, likes: Sequence[Like], low: int, high: int, backward: bool) -> Iterator[Record]:
        tests, needles = [], list[bytes]()
        for one in likes:
            test = [_KIND, *["instr(CAST(body AS BLOB), ?)"] * len(one.has)]
            tests.append(" AND ".join(test + ["NOT instr(CAST(body AS BLOB), ?)"] * len(one.lacks)))
            needles += [member("kind", one.kind), *one.has, *one.lacks]
        sql = f"""SELECT {_COLUMNS} FROM records WHERE seq BETWEEN ? AND ?
                  AND ({" OR ".join(tests)}) ORDER BY seq {"DESC" * backward} LIMIT ?"""
        kinds = [member("kind", one.kind) for one in likes]
        page = 1  # most callers want only the nearest
        while likes and low <= high:
            segment = self.segment(high if backward else low)
            all_of_it = low <= segment and self.end_of(segment) <= high
            if all_of_it and not self.may_hold(segment, *kinds):
                found = []
            else:
                found = self.ask(segment, sql, (low, high, *needles, page))
            yield from (parse(_as_row(*row)) for row in found)
            whole = len(found) == page
            if backward:
                high = (found[-1][0] if whole else segment) - 1
            else:
                low = (found[-1][0] if whole else self.end_of(segment)) + 1
            page = min(_PAGE, page * 2) if whole else page

    def _row(self, seq: int) -> Row:
        found = self.ask(self.segment(seq), f"SELECT {_COLUMNS} FROM records WHERE seq = ?", (seq,))
        if not found:
            raise BadRecord(seq, "is missing")
        return _as_row(*found[0])


def _as_row(seq: int, body: bytes, digest: bytes) -> Row:
    return Row(seq, body, digest.decode("latin-1"))
