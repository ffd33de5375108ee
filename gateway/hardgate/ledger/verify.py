"""Checks a ledger or an export of it: chain, signatures, meaning, witnesses and index."""

import codecs
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from pathlib import Path

from hardgate.ledger.archive import boundary, marker_paths
from hardgate.ledger.files import ledger_folder, segment_paths
from hardgate.ledger.index import INDEX, REBUILD, indexed, indexed_places, place_of
from hardgate.ledger.meaning import Meaning
from hardgate.ledger.reader import read_segment, segments
from hardgate.ledger.records import (
    GENESIS,
    BadRecord,
    Head,
    LedgerError,
    Record,
    Row,
    decode,
    follow,
)
from hardgate.ledger.signing import PUBLIC_KEY, check_signature, public_key
from hardgate.ledger.witness import WitnessError, Witnesses

Progress = Callable[[int], None]
_LONGEST_LINE = 64 << 20


@dataclass
class Verdict:
    """The counts cover what was found sound, which is everything if there is no `problem`."""

    problem: str = ""
    #: None if all is well, or if the problem lies in no record.
    first_bad: int | None = None
    records: int = 0
    segments: int = 0
    checkpoints: int = 0
    #: Records after the last checkpoint. No signature covers them.
    unsigned: int = 0
    #: Places where the writer had to drop facts.
    gaps: int = 0
    #: The last record's hash, and the public key, to compare with a copy kept elsewhere.
    head: str = ""
    key: str = ""
    #: The numbers of the first and last record. Earlier ones are archived, or were not exported.
    first: int = 0
    last: int = 0
    #: Commands that have no final state yet.
    open: int = 0
    #: How many witnessed checkpoints agree, and the number of the last.
    witnessed: int = 0
    witnessed_through: int = 0


class _Audit:
    """What is asked of records in a chain, wherever they are stored."""

    def __init__(
        self, verdict: Verdict, before: Head, witnesses: Witnesses, progress: Progress | None
    ) -> None:
        self.verdict, self.witnesses, self._progress = verdict, witnesses, progress
        self.meaning = Meaning(from_the_start=before == GENESIS)
        verdict.first, verdict.last = before.seq + 1, before.seq
        witnesses.load(before)

    def take(self, row: Row, record: Record) -> None:
        verdict, seq, kind = self.verdict, row.seq, record.kind
        if kind == "checkpoint":
            check_signature(verdict.key, record)
        elif kind == "snapshot" and verdict.unsigned:
            raise BadRecord(seq - 1, "ends a segment, and so should be a checkpoint")
        if seq == self.witnesses.due:
            self.witnesses.compare(Head(seq, row.hash))
        self.meaning.take(record)
        verdict.last, verdict.head = seq, row.hash
        verdict.unsigned += 1
        if kind == "checkpoint":
            verdict.checkpoints += 1
            verdict.unsigned = 0
        elif kind == "snapshot":
            verdict.segments += 1
        elif kind == "gap":
            verdict.gaps += 1
        if not seq % 1024 and self._progress:
            self._progress(seq)


@contextmanager
def _judging(verdict: Verdict) -> Iterator[None]:
    try:
        yield
    except WitnessError:
        raise
    except LedgerError as error:
        verdict.problem = str(error)
        verdict.first_bad = error.seq if isinstance(error, BadRecord) else None


@contextmanager
def _auditing(
    verdict: Verdict, before: Head, against: Sequence[Path], progress: Progress | None
) -> Iterator[_Audit]:
    with closing(Witnesses(against, verdict.key)) as witnesses:
        audit = _Audit(verdict, before, witnesses, progress)
        try:
            yield audit
            witnesses.end(verdict.last)
        finally:
            verdict.records, verdict.open = verdict.last - before.seq, len(audit.meaning.open)
            verdict.witnessed, verdict.witnessed_through = witnesses.agreed, witnesses.through


def verify(
    site: Path, key: str = "", against: Sequence[Path] = (), progress: Progress | None = None
) -> Verdict:
    """Raises `LedgerError` only if the site has no ledger, or a witness cannot be used."""
    folder, verdict = ledger_folder(site), Verdict()
    if not segment_paths(folder) and not marker_paths(folder):
        segments(site)  # says that there is none
    with _judging(verdict):
        verdict.key, before = key or public_key(folder), boundary(folder)
        ends, damage = {}, None
        try:
            # Before the segments are listed: a running writer may add to both meanwhile.
            ends = {first: end for first, end in indexed(folder).items() if first > before.seq}
        except LedgerError as error:
            damage = error  # a bad record is the greater news
        with _auditing(verdict, before, against, progress) as audit:
            found = _check_segments(site, before, audit)
        if damage:
            raise damage
        if (folder / PUBLIC_KEY).exists() and public_key(folder) != verdict.key:
            raise LedgerError(f"{folder / PUBLIC_KEY} is not the key that was given")
        if ends:
            _check_index(folder, ends, found, verdict.last)
    return verdict


def verify_export(
    export: Path, key: str, against: Sequence[Path] = (), progress: Progress | None = None
) -> Verdict:
    """Raises `LedgerError` only if a witness cannot be used."""
    verdict = Verdict(key=key)
    with _judging(verdict), closing(_lines(export)) as lines:
        head = _before(export, first := next(lines, b""))
        with _auditing(verdict, head, against, progress) as audit:
            for body in chain([first], lines):
                row = Row(head.seq + 1, body, sha256(body).hexdigest())
                audit.take(row, follow(head, row))
                head = Head(row.seq, row.hash)
        if not verdict.checkpoints:
            raise LedgerError(f"{export} holds no checkpoint, so no signature covers any of it")
    return verdict


def _check_segments(site: Path, head: Head, audit: _Audit) -> dict[int, tuple[Head, int]]:
    """Gives each segment's end, and a sum over its commands that no order of reading changes."""
    found, verdict = {}, audit.verdict
    for path in segments(site):
        first, total = int(path.stem), 0
        try:
            for row, record in read_segment(path, head):
                audit.take(row, record)
                if place := place_of(record, first):
                    total += hash(place)
        except (BadRecord, WitnessError):
            raise
        except LedgerError as error:
            raise BadRecord(verdict.last + 1, f"cannot be read: {error}") from error
        head = Head(verdict.last, verdict.head)
        found[first] = head, total
    return found


def _check_index(
    folder: Path, ends: dict[int, Head], found: dict[int, tuple[Head, int]], last: int
) -> None:
    if max(ends) >= max(found):
        raise BadRecord(last + 1, f"is missing: {INDEX} shows that there was a later segment")
    totals: Counter[int] = Counter()
    for place in indexed_places(folder):
        totals[place.segment] += hash(place)
    for first, end in ends.items():
        if found.get(first) != (end, totals[first]):
            raise LedgerError(f"{INDEX} disagrees with the records of segment {first}; {REBUILD}")


def _lines(export: Path) -> Generator[bytes, None, None]:
    try:
        with export.open("rb") as file:
            while line := file.readline(_LONGEST_LINE):
                if body := line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n"):
                    yield body
    except OSError as error:
        raise LedgerError(f"cannot read {export}: {error.strerror}") from error


def _before(export: Path, body: bytes) -> Head:
    """What an export's first record says that it follows. The signatures after it cover that."""
    try:
        first = decode(body)
        if first["kind"] == "snapshot" and type(first["seq"]) is int and 0 < first["seq"] < 2**63:
            return Head(first["seq"] - 1, str(first["prev"])) if first["seq"] > 1 else GENESIS
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise LedgerError(
        f"{export} does not begin with a snapshot: give the JSON Lines, in UTF-8, "
        "of `hardgate log export --whole`"
    )
