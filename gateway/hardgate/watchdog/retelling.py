"""Turns the daemons' JSON log lines into words, for a person at a terminal."""

import json
from collections.abc import Callable
from datetime import datetime

#: Bytes of an unfinished line that are held back, at most.
_MAX_LINE = 65536


class Retelling:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._unfinished = b""

    def write(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if len(self._unfinished) > _MAX_LINE:
            lines.append(self._unfinished)
            self._unfinished = b""
        for line in lines:
            if words := _in_words(line.decode(errors="replace")):
                self._tell(words)


def _in_words(line: str) -> str:
    """Any other line, such as one of a traceback, is left as it is."""
    try:
        fields = dict(json.loads(line))
        time = datetime.fromisoformat(fields.pop("time")).astimezone()
        level, event = fields.pop("level"), fields.pop("event")
        label = "" if level == "info" else f"{level.upper()} "
    except Exception:  # this runs in the loop that watches the interlock, which must go on
        return line
    if event in ("interlock_ready", "gateway_ready"):  # `run` says so itself, once both are
        return ""
    if event == "checkpoint":  # for a journal to keep, and of no use to a person
        return ""
    facts = ", ".join(f"{name} {value!r}" for name, value in fields.items() if value != "")
    return f"{time:%H:%M:%S} {label}{event}" + (f": {facts}" if facts else "")
