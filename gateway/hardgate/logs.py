"""The daemons' own log: a line of JSON for each event, on stderr. The ledger is the evidence."""

import json
import sys
from datetime import UTC, datetime
from functools import cache
from typing import Literal

from hardgate.foreign import TOKEN
from hardgate.watchdog.outlet import Outlet

Level = Literal["info", "warning", "error"]

MAX_TEXT = 1000


def log(level: Level, event: str, **fields: str | float) -> None:
    """Never waits: a line is dropped if stderr falls behind."""
    line = {
        "time": datetime.now(UTC).isoformat("T", "milliseconds"),
        "level": level,
        "event": event,
    }
    tidy = {
        name: TOKEN.sub("[token]", value)[:MAX_TEXT] if isinstance(value, str) else value
        for name, value in fields.items()
    }
    _outlet().write(f"{json.dumps(line | tidy)}\n".encode())


def drain() -> None:
    """Before the process ends: gives the last lines a second to get out."""
    _outlet().close()
    _outlet.cache_clear()


@cache
def _outlet() -> Outlet:
    return Outlet(sys.__stderr__)
