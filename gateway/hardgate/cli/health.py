"""A site's health, and what blocks a reset, as lines for people."""

from collections.abc import Iterator, Sequence

from hardgate.client import Blocker, Health

_VERDICTS = {"green": "all is well", "amber": "look into", "red": "something is wrong with"}


def worst(rows: Sequence[Health]) -> str | None:
    """None from an interlock that reports no health."""
    return max(map(_level, rows), key=list(_VERDICTS).index, default=None)


def health_lines(rows: Sequence[Health]) -> Iterator[str]:
    if not (level := worst(rows)):
        return
    causes = ", ".join(row.check for row in rows if _level(row) == level != "green")
    yield f"health is {_shown(level)}: {_VERDICTS[level]} {causes}".rstrip()
    width = max(len(row.check) for row in rows)
    for row in rows:
        yield f"  {_shown(_level(row)):<5}  {row.check:<{width}}  {row.reason}".rstrip()


def blocker_lines(blockers: Sequence[Blocker]) -> Iterator[str]:
    """One cause often holds several devices, under several stops. It is told once."""
    held: dict[str, dict[str, None]] = {}
    for blocker in blockers:
        held.setdefault(str(blocker.why), {})[blocker.device] = None
    for why, devices in held.items():
        yield f"a reset of {', '.join(devices)} is blocked: {why}"
    if not held:
        yield "nothing blocks a reset by an operator"


def _level(row: Health) -> str:
    return row.level if row.level in _VERDICTS else "red"


def _shown(level: str) -> str:
    return level if level == "green" else level.upper()
