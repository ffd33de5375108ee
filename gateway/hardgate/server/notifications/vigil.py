"""Tells of what stays red, since a broken ledger or a dead interlock gives no events. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hardgate.server.notifications.notices import Kind, Notice, stop_gist
from hardgate_proto.v1 import hardgate_pb2 as pb

#: Seconds for which a row must stay red, and between reminders.
GRACE, REMINDER = 30.0, 3600.0
#: While either of these is red, no trip can be told from the ledger.
SHORTER_GRACE = {"interlock": 10.0, "ledger": 0.0}


@dataclass(slots=True)
class _Spell:
    since: float
    tell_at: float
    told: bool = False


class Vigil:
    def __init__(self) -> None:
        self._red: dict[str, _Spell] = {}
        self._stops: set[str] = set()

    def see(
        self, now: float, wall: float, status: pb.Status | str, channels: Mapping[str, str]
    ) -> list[Notice]:
        """`status` may be why there is none. `channels` has each channel's fault, or ""."""
        # By check: why it is red, or None. One that is left out is unknown, and stays as it was.
        rows = {f"channel {name}": fault or None for name, fault in channels.items()}
        notices: list[Notice] = []
        if isinstance(status, str):
            rows["interlock"] = status
        else:
            rows = dict.fromkeys([*self._red, "interlock"]) | rows
            for row in status.health:
                if row.check != "notifications":  # each channel has a row of its own here
                    rows[row.check] = None if row.level in ("green", "amber") else row.reason
            notices += self._unrecorded_stops(wall, status)
        for check, reason in rows.items():
            notices += self._judge(now, wall, check, reason)
        return notices

    def _judge(self, now: float, wall: float, check: str, reason: str | None) -> Iterator[Notice]:
        if reason is None:
            if (over := self._red.pop(check, None)) and over.told:
                headline = f"No longer red: {check}"
                yield Notice(Kind.HEALTH, check, headline, "", wall, good_news=True)
            return
        spell = self._red.setdefault(check, _Spell(now, now + SHORTER_GRACE.get(check, GRACE)))
        if now >= spell.tell_at:
            minutes = (now - spell.since) // 60
            headline = f"STILL RED after {minutes:.0f} min" if spell.told else "RED"
            spell.told, spell.tell_at = True, now + REMINDER
            yield Notice(
                Kind.HEALTH, check, f"{headline}: {check}", reason.replace("\n", " "), wall
            )

    def _unrecorded_stops(self, wall: float, status: pb.Status) -> Iterator[Notice]:
        known, self._stops = self._stops, {stop.id for stop in status.stops}
        for stop in status.stops:
            if status.ledger_fault and stop.id not in known:
                text = f"{', '.join(stop.devices)} latched\nreason: {stop.reason!r}"
                yield Notice(*stop_gist(stop.cause, stop.by, stop.rule), text, wall)
