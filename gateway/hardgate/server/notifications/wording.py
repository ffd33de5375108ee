"""Writes a message. Every line that may hold another's words begins with a bar."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from hardgate.server.notifications.notices import Kind, Notice
from hardgate.server.notifications.outbox import Group
from hardgate.server.notifications.quoting import inert
from hardgate_proto.v1 import hardgate_pb2 as pb

MAX_LINES, MAX_APPROVALS = 4, 3


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    body: str
    #: Apprise's word for it, which some services show as a colour.
    tone: str


def compose(site: str, groups: Sequence[Group], more: Sequence[str] = ()) -> Message:
    gravest = groups[0].latest
    others = f" (and {len(groups) - 1} more)" if len(groups) > 1 else ""
    paragraphs = [*("\n".join(_lines(group)) for group in groups), *more]
    title = f"{inert(site)}: {_headline(groups[0])}{others}"
    return Message(title, "\n\n".join(paragraphs), _tone(gravest))


def waiting(approvals: Sequence[pb.Approval], wall: float) -> str:
    """The requests as they stand when the message leaves, which may be long after they came."""
    lines = [f"Waiting for approval now: {len(approvals) or 'none'}."]
    for one in approvals[-MAX_APPROVALS:]:
        values = ", ".join(f"{name}={_value(value)}" for name, value in one.values.items())
        lines.append(f"Request {inert(one.id)} expires {_when(wall + one.expires_in_seconds)}")
        lines.append(f"| {inert(f'{one.by}: {one.target}({values})', 120)}")
        lines += [f"| reason: {inert(repr(one.reason), 120)}"] if one.reason else []
    return "\n".join(lines)


def _lines(group: Group) -> Iterator[str]:
    yield _headline(group)
    if group.count == 1:
        yield from _quoted("At", group.first)
    else:
        yield from _quoted("First at", group.first)
        yield from _quoted("Last at", group.latest)


def _headline(group: Group) -> str:
    count = f" ({group.count} like this)" if group.count > 1 else ""
    return inert(group.latest.headline, 120) + count


def _quoted(label: str, notice: Notice) -> Iterator[str]:
    yield f"{label} {_when(notice.time)}" + (f", record {notice.seq}" if notice.seq else "")
    yield from (f"| {inert(line)}" for line in notice.text.split("\n")[:MAX_LINES] if line)


def _tone(notice: Notice) -> str:
    if notice.good_news:
        return "success"
    if notice.kind is Kind.TEST:
        return "info"
    return "failure" if notice.kind <= Kind.STOP else "warning"


def _value(value: pb.Value) -> str:
    match value.WhichOneof("kind"):
        case "number":
            return f"{value.number:.15g} {value.unit}".strip()
        case "boolean":
            return str(value.boolean).lower()
        case "text":
            return repr(value.text)
    return "a list"


def _when(wall: float) -> str:
    return f"{datetime.fromtimestamp(wall).astimezone():%Y-%m-%d %H:%M:%S %Z}"
