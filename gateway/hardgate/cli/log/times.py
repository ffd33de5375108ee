"""Times on the command line."""

import re
import time
from argparse import ArgumentTypeError
from datetime import datetime

from hardgate_envelopes.units import parse_duration

HELP = 'such as 2026-03-01T08:00 (local time, unless it has an offset), or "2 h" for that long ago'

# Python would take this offset for a time of day.
_DATE_WITH_OFFSET = re.compile(r"\d{4}-?\d\d-?\d\d[+-]")


def moment(text: str) -> float:
    try:
        if not _DATE_WITH_OFFSET.match(text.strip()):
            return _only_reading(datetime.fromisoformat(text.strip()))
    except (ValueError, OverflowError, OSError):
        pass
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r:.80} is not a time, {HELP}") from None


def _only_reading(written: datetime) -> float:
    first, second = (written.replace(fold=fold).timestamp() for fold in (0, 1))
    if first == second:
        return first
    what = "came twice" if first < second else "was skipped"
    either = " or ".join(
        datetime.fromtimestamp(wall).astimezone().isoformat() for wall in sorted((first, second))
    )
    raise ArgumentTypeError(
        f"{written.isoformat()} {what} here when the clocks changed; give an offset, as in {either}"
    )
