"""Counts over a time whose end is not known beforehand, and whether they rise or fall."""

import math
from collections import Counter
from typing import NamedTuple

SLOTS = 128
#: With fewer occurrences than this, no trend is claimed.
FEWEST = 10
TOO_FEW = "too few to tell"


class Trend(NamedTuple):
    """The counts in the two halves of the period, and what they show."""

    earlier: int
    later: int
    in_all: str
    commands_earlier: int
    commands_later: int
    per_command: str


class Slots:
    """Counts by key, in slots of time that grow wider as there come to be too many."""

    def __init__(self) -> None:
        self._width, self._used = 1.0, set[int]()
        self._counts: dict[str, Counter[int]] = {}

    def add(self, key: str, time: float) -> None:
        self._used.add(slot := int(time // self._width))
        self._counts.setdefault(key, Counter())[slot] += 1
        while len(self._used) > SLOTS:
            self._width, self._used = 2 * self._width, {slot // 2 for slot in self._used}
            for name, narrow in self._counts.items():
                self._counts[name] = wide = Counter[int]()
                for slot, count in narrow.items():
                    wide[slot // 2] += count

    def trend(self, key: str, commands: str, first: float, last: float) -> Trend:
        """`commands` is the key under which all commands were added."""
        edge = round((first + last) / 2 / self._width)

        def halves(name: str) -> tuple[int, int]:
            counts = self._counts.get(name, Counter())
            later = sum(count for slot, count in counts.items() if slot >= edge)
            return counts.total() - later, later

        own, all_, middle = halves(key), halves(commands), edge * self._width
        in_all = _verdict(*own, middle - first, last - middle)
        return Trend(*own, in_all, *all_, _verdict(*own, *all_))


def _verdict(earlier: int, later: int, chances_earlier: float, chances_later: float) -> str:
    """It claims a change if a steady rate would split so unevenly under one time in twenty."""
    if (count := earlier + later) < FEWEST or min(chances_earlier, chances_later) <= 0:
        return TOO_FEW
    share = chances_later / (chances_earlier + chances_later)
    if count * min(share, 1 - share) < 2:  # one half gave it next to no chance
        return TOO_FEW
    excess = later - count * share
    if abs(excess) - 0.5 <= 1.96 * math.sqrt(count * share * (1 - share)):
        return "no clear change"
    return "rising" if excess > 0 else "falling"
