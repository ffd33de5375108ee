"""Times on the command line."""

import time
from argparse import ArgumentTypeError
from datetime import datetime

from hardgate_envelopes.units import parse_duration

HELP = 'such as 2026-03-01T08:00 (local time, unless it has an offset), or "2 h" for that long ago'


def moment(text: str) -> float:
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        pass
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r:.80} is not a time, {HELP}") from None
