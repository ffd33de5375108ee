"""Checks a ledger or an export of it: chain, signatures, meaning, witnesses and index."""

import codecs
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path

from hardgate.ledger.ahead import ahead, spare_cores
from hardgate.ledger.archive import boundary, marker_paths
from hardgate.ledger.audit import Audit, Progress, Stored, Stretch, Verdict
from hardgate.ledger.files import ledger_folder, segment_paths
from hardgate.ledger.index import INDEX, REBUILD, indexed
from hardgate.ledger.reader import query, readable, segments
from hardgate.ledger.records import GENESIS, BadRecord, Head, LedgerError, decode
from hardgate.ledger.signing import PUBLIC_KEY, public_key
from hardgate.ledger.witness import WitnessError, Witnesses

__all__ = ["Verdict", "verify", "verify_export"]

_BATCH = 512
#: Segments. So few are read sooner than other processes could help.
_FEW = 4
_STORED = """SELECT CAST(seq AS INTEGER), ifnull(CAST(body AS BLOB), x''), CAST(hash AS BLOB)
             FROM records WHERE seq >= ? ORDER BY seq LIMIT ?"""
_PLACES = """SELECT id, name, segment, seq FROM commands
             WHERE (id, seq) > (?, ?) ORDER BY id, seq LIMIT ?"""
_LONGEST_LINE = 64 << 20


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
) -> Iterator[Audit]:
    with closing(Witnesses(against, verdict.key)) as witnesses:
        yield Audit(verdict, before, witnesses, progress)
        witnesses.end(verdict.last)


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
        workers = spare_cores() if len(segment_paths(folder)) > _FEW else 0
        with ahead(_totals, [folder / INDEX], min(workers, 1, len(ends))) as totals:
            with _auditing(verdict, before, against, progress) as audit:
                found = _check_segments(segments(site), audit, verdict.key, workers)
            if damage:
                raise damage
            if (folder / PUBLIC_KEY).exists() and public_key(folder) != verdict.key:
                raise LedgerError(f"{folder / PUBLIC_KEY} is not the key that was given")
            if ends and max(ends) >= max(found):
                problem = f"is missing: {INDEX} shows that there was a later segment"
                raise BadRecord(verdict.last + 1, problem)
            if ends:
                [summed] = totals
                _check_index(ends, found, summed or _totals(folder / INDEX))
    return verdict


def verify_export(
    export: Path, key: str, against: Sequence[Path] = (), progress: Progress | None = None
) -> Verdict:
    """Raises `LedgerError` only if a witness cannot be used."""
    verdict = Verdict(key=key)
    with _judging(verdict), closing(_lines(export)) as lines:
        head = _before(export, first := next(lines, b""))
        with _auditing(verdict, head, against, progress) as audit:
            bodies = enumerate(chain([first], lines), head.seq + 1)
            audit.read((seq, body, sha256(body).hexdigest().encode()) for seq, body in bodies)
        if not verdict.checkpoints:
            raise LedgerError(f"{export} holds no checkpoint, so no signature covers any of it")
    return verdict


def _check_segments(
    paths: list[Path], audit: Audit, key: str, workers: int
) -> dict[int, tuple[Head, int]]:
    """Gives each segment's end, and a sum over its commands that no order of reading changes.

    A worker can only vouch for a segment. The joins, and whatever is wrong, are judged here.
    """
    found = {}
    with ahead(partial(_alone, key), paths, workers) as stretches:
        for path, stretch in zip(paths, stretches, strict=True):
            first, before = int(path.stem), audit.head
            try:
                with closing(_stored(path, 1 if stretch else _BATCH)) as stored:
                    total = audit.read(islice(stored, 1) if stretch else stored, first)
            except (BadRecord, WitnessError):
                raise
            except LedgerError as error:
                raise BadRecord(audit.head.seq + 1, f"cannot be read: {error}") from error
            if audit.head == before:
                raise BadRecord(before.seq + 1, f"is missing: {path.name} is empty")
            total = audit.adopt(stretch) if stretch else total
            found[first] = audit.head, total
    return found


def _alone(key: str, segment: Path) -> Stretch:
    with closing(_stored(segment, _BATCH)) as stored, closing(Witnesses((), key)) as none:
        opening = next(stored)
        audit = Audit(Verdict(key=key), _before(segment, opening[1]), none, None)
        return audit.alone(opening, stored)


def _stored(segment: Path, batch: int) -> Generator[Stored, None, None]:
    """As `reader.rows`, less the cost of an object for each."""
    with readable(segment) as path:
        start = -(2**63)
        while len(found := query(path, _STORED, (start, batch))) == batch:
            yield from found
            start = found[-1][0] + 1
        yield from found


def _totals(index: Path) -> dict[int, int]:
    """By segment, the sum that `Audit.read` should give."""
    totals = defaultdict[int, int](int)
    with readable(index) as path:
        after = "", 0
        while places := query(path, _PLACES, (*after, 8 * _BATCH)):
            for place in places:
                totals[place[2]] += hash(place)
            after = places[-1][0], places[-1][3]
    return totals


def _check_index(
    ends: dict[int, Head], found: dict[int, tuple[Head, int]], totals: dict[int, int]
) -> None:
    for first, end in ends.items():
        if found.get(first) != (end, totals.get(first, 0)):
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
