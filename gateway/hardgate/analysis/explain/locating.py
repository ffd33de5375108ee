"""From an id to its records, without reading the ledger through."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

from hardgate.analysis.explain.finder import Finder, Like, like, member, prefix
from hardgate.ledger.files import ledger_folder
from hardgate.ledger.index import INDEX, indexed
from hardgate.ledger.reader import query, readable
from hardgate.ledger.records import BadRecord, LedgerError, Record

COMMAND_KINDS = ("request", "decision", "observation")
#: The interlock's own ids: a word for each start, a counter and, for a stop, which repeat it is.
_OWN = re.compile(r"([\w-]{1,100})-([0-9]{1,18})(\.[0-9]+)?")
_WORD = re.compile(rb'[@"]([0-9a-f]{8})-([0-9]{1,18})[".]')
_OPENING = "SELECT CAST(body AS BLOB) FROM records WHERE seq > ? ORDER BY seq LIMIT 12"
#: Segments: how many are likely, and how many are too few to be worth choosing among.
_LIKELY, _FEW = 3, 8


def command_of(record: Record) -> tuple[str, str, bool]:
    """The name, the id, and whether it is a dry run."""
    try:
        command = record.data.get("command", record.data)
        return str(record.data["by"]), str(command["id"]), bool(command.get("dry_run"))
    except (KeyError, AttributeError, TypeError) as error:
        raise BadRecord(record.seq, "names no command") from error


def commands(finder: Finder, id: str) -> dict[str, list[Record]]:
    """By name, the records of the commands with this id. Dry runs are not among them."""
    folder, found = ledger_folder(finder.site), dict[int, Record]()
    try:
        covered = set(indexed(folder))
    except LedgerError:
        covered = set()  # it only saves time
    if covered and id.isprintable():
        with readable(folder / INDEX) as path:
            places = query(path, "SELECT seq FROM commands WHERE id = ?", (id,))
        found = {seq: finder.at(seq) for (seq,) in places if finder.first <= seq <= finder.last}
    likes = [like(kind, id=id) for kind in COMMAND_KINDS]
    for segment in (start for start in finder.starts if start not in covered):
        scanned = finder.after(segment, *likes, until=finder.end_of(segment))
        found |= {record.seq: record for record in scanned if not command_of(record)[2]}
    names: dict[str, list[Record]] = {}
    for seq, record in sorted(found.items()):
        if record.kind not in COMMAND_KINDS or command_of(record)[1] != id:
            raise BadRecord(seq, f"is not what {INDEX} says")
        names.setdefault(command_of(record)[0], []).append(record)
    return names


def stop_or_approval(finder: Finder, id: str, *, everywhere: bool) -> Record | None:
    """Without `everywhere`, it looks only where the interlock's counter stood near that id."""
    own, everywhere = _OWN.fullmatch(id), everywhere or len(finder.starts) <= _FEW
    if not own or not (everywhere or _WORD.match(f'"{id}"'.encode())):
        return None
    stop = Like("stop", (b'"stop":{' + member("id", id),))
    approval = Like("approval", (b'"data":{' + member("request", id),))
    for segments in _rounds(finder, own[1].encode(), int(own[2]), everywhere):
        for wanted, segment in product((stop, approval), segments):
            if finder.may_hold(segment, *wanted.has):
                for record in finder.after(segment, wanted, until=finder.end_of(segment)):
                    return record
    return None


def _rounds(finder: Finder, word: bytes, number: int, everywhere: bool) -> Iterator[list[int]]:
    """The ids in a segment's first records, mostly of leases, show how far things were."""
    seen = cache(lambda index: dict(_counters(finder, finder.starts[index])))
    count = len(finder.starts)
    yield [finder.starts[index] for index in _guess(seen, count, word, number)]
    order = _likeliest(finder, [seen(index) for index in range(count)], word, number)
    yield order[:_LIKELY]
    if everywhere:
        yield order[_LIKELY:]


def _guess(seen: Callable[[int], dict[bytes, int]], count: int, word: bytes, number: int) -> range:
    """Opens few segments, since those of one start lie together. One with no id can mislead it."""
    coarse_to_fine = sorted(range(count), key=lambda index: -(index & -index))
    inside = next((index for index in coarse_to_fine if word in seen(index)), None)
    if inside is None:
        return range(0)

    def beyond(index: int) -> bool:
        return seen(index)[word] >= number if word in seen(index) else index > inside

    past = bisect_left(range(count), True, key=beyond)
    return range(max(0, past - 1), min(count, past + 1))


def _likeliest(finder: Finder, seen: list[dict[bytes, int]], word: bytes, number: int) -> list[int]:
    """Every segment."""
    ours = [index for index, counters in enumerate(seen) if word in counters]
    order: list[int] = []
    if ours:
        past = next((index for index in ours if seen[index][word] >= number), ours[-1] + 1)
        order = [past - 1, past, *range(past - 2, ours[0] - 2, -1)]
    # A start that opened no segment is in one after which the word is another.
    rest = sorted(
        range(len(seen) - 1, -1, -1),
        key=lambda n: n + 1 < len(seen) and bool(seen[n].keys() & seen[n + 1].keys()),
    )
    return [finder.starts[n] for n in dict.fromkeys(order + rest) if 0 <= n < len(seen)]


def _counters(finder: Finder, segment: int) -> Iterator[tuple[bytes, int]]:
    text = b"".join(body or b"" for (body,) in finder.ask(segment, _OPENING, (segment,)))
    return iter(sorted((word, int(number)) for word, number in _WORD.findall(text)))


def family(stop_id: str) -> str:
    """A repeat of stop "a1-4" is "a1-4.2"."""
    return stop_id.partition(".")[0]


def of_family(kind: str, name: str, stop_id: str) -> tuple[Like, Like]:
    root = family(stop_id)
    return like(kind, **{name: root}), Like(kind, (prefix(name, f"{root}."),))
