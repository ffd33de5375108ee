"""An explanation, as it is put together. Its texts hold what agents and devices wrote."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from hardgate.analysis.explain.finder import REACH, Finder, Like
from hardgate.ledger.records import KINDS, Record
from hardgate.ledger.timeline import tell

CHECKED = (
    "The hash of each numbered record, and its links to its neighbours, are sound. "
    "Only `hardgate log verify` checks the rest, and the signatures."
)


@dataclass(frozen=True)
class Line:
    text: str
    details: tuple[str, ...] = ()
    #: The record that says so, if one does.
    record: Record | None = None
    hash: str = ""


@dataclass
class Explanation:
    #: command, stop, trip or record.
    kind: str
    id: str
    #: The record that it is about.
    record: Record
    summary: str = ""
    #: Conclusions for a program to read.
    facts: dict[str, object] = field(default_factory=dict)
    sections: dict[str, list[Line]] = field(default_factory=dict)
    #: What could not be found, and why.
    missing: list[str] = field(default_factory=list)
    #: The points that matter to it, and when the last thing that came of it happened.
    points: tuple[str, ...] = ()
    ended: float = 0.0


class Account:
    """Writes an explanation. Nothing is quoted without being checked."""

    def __init__(self, finder: Finder, kind: str, id: str, record: Record) -> None:
        self.finder = finder
        self.result = Explanation(kind, id, record, ended=record.wall)

    def say(self, section: str, text: str, *details: str, by: Record | None = None) -> None:
        digest = self.finder.check(by) if by else ""
        line = Line(text, tuple(filter(None, details)), by, digest)
        self.result.sections.setdefault(section, []).append(line)

    def quote(self, section: str, *records: Record) -> None:
        for record in records:
            label, text, *details = words(record)
            self.say(section, f"{label}: {text}", *details, by=record)

    def lacks(self, text: str) -> None:
        if text not in self.result.missing:
            self.result.missing.append(text)

    def not_before(self, seq: int) -> str:
        """Why a look back from there may have found nothing."""
        if seq - REACH > self.finder.first:
            return f"records before #{seq - REACH} were not searched"
        if self.finder.first > 1:
            return f"records before #{self.finder.first} are archived, or missing"
        return "the ledger has no such record"

    def horizon(self, seq: int) -> str:
        """How far a look forward from there went."""
        if seq + REACH < self.finder.last:
            return f"up to #{seq + REACH}; later records were not searched"
        return f"up to the ledger's end (#{self.finder.last})"

    def note_losses(self, start: int, end: int, names: Iterable[str]) -> None:
        """Gaps, and floods from these names, which may hide a part of the story."""
        known, until = set(names), min(end, start + REACH)
        losses = self.finder.after(start, Like("gap"), Like("count"), until=until)
        ours = (one for one in islice(losses, 50) if one.data.get("by", "") in known | {""})
        for record in islice(ours, 3):
            self.finder.check(record)
            self.lacks(f"#{record.seq} may hide a part of this: {': '.join(words(record)[:2])}")


def words(record: Record) -> list[str]:
    if record.kind not in KINDS:
        return [record.kind, "(of a kind that this hardgate does not know)"]
    return tell(record.entry())
