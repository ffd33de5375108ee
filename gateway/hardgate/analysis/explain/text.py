"""An explanation in lines for a terminal, and as JSON."""

import json
from collections.abc import Iterator

from hardgate.analysis.explain.account import Explanation, Line
from hardgate.ledger.records import encode
from hardgate.ledger.timeline import stamp


def title(explanation: Explanation) -> str:
    by = explanation.facts.get("by")
    return f"{explanation.kind.capitalize()} {explanation.id}" + f" of {by}" * bool(by)


def source(line: Line, explanation: Explanation) -> str:
    """Its record's time and number. The date is left out on the day that it is all about."""
    if not line.record:
        return ""
    day = stamp(explanation.record.wall).partition(" ")[0]
    return f"{stamp(line.record.wall).removeprefix(f'{day} ')} #{line.record.seq}"


def lines(explanation: Explanation) -> Iterator[str]:
    """They hold what agents wrote, so print them with `cli.output.say`."""
    yield f"{title(explanation)}, {stamp(explanation.record.wall)}"
    yield explanation.summary
    for name, section in explanation.sections.items():
        yield f"{name}:"
        for line in section:
            yield f"  {source(line, explanation)}  {line.text}" if line.record else f"  {line.text}"
            yield from (f"      {detail}" for detail in line.details)
    if explanation.missing:
        yield "not found:"
        yield from (f"  {text}" for text in explanation.missing)


def as_json(explanation: Explanation) -> object:
    """A number that is not finite is tagged, as in the ledger."""
    whole = {
        "kind": explanation.kind,
        "id": explanation.id,
        "seq": explanation.record.seq,
        "wall": explanation.record.wall,
        "summary": explanation.summary,
        **explanation.facts,
        "sections": {
            name: [_line(line) for line in section]
            for name, section in explanation.sections.items()
        },
        "missing": explanation.missing,
    }
    return json.loads(encode(whole))


def _line(line: Line) -> dict[str, object]:
    told: dict[str, object] = {"text": line.text, "details": line.details}
    if record := line.record:
        told |= {"seq": record.seq, "wall": record.wall, "kind": record.kind, "hash": line.hash}
        told |= {} if record.kind == "snapshot" else {"data": record.data}
    return told
