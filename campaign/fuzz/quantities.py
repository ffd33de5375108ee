"""Quantities and durations: finite, the number that was typed, and the same when shown and read."""

import math
import re
from contextlib import suppress

from hardgate_envelopes.units import UNITS, parse_duration, parse_quantity, show_duration

SEEDS = [
    text.encode()
    for text in (
        "40 degC", "40°C", "−3.5e2 K", "176 ° F", ".5 µL/min", "5 1/min", "3", "250 ms", "8h",
        "1,5 mL", "1 000 rpm", "1e308 GHz", "2 kΩ", "7 V/A/s", "100 %", "2 days", "1 1/s/s",
    )
]  # fmt: skip


def check(data):
    text = data.decode(errors="surrogateescape")
    try:
        quantity = parse_quantity(text)
    except ValueError as error:
        assert str(error).isprintable()
        return
    assert math.isfinite(quantity.number)
    typed = re.match(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?", text.strip().replace("−", "-"))
    assert quantity.number == float(typed[0])
    assert parse_quantity(str(quantity)) == quantity
    for unit in UNITS.values():
        if unit.dimension == quantity.unit.dimension:
            with suppress(ValueError):
                assert math.isfinite(quantity.to(unit))
    try:
        seconds = parse_duration(text)
    except ValueError:
        return
    assert 0 <= seconds < 1e10
    assert math.isclose(parse_duration(show_duration(seconds)), seconds, rel_tol=0.01, abs_tol=1e-4)
