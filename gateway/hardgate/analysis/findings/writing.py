"""Writes a scenario as TOML. Whatever an agent sent stays inside its quotes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_HEADING = "# A regression scenario. Play it in pytest with simulated_site.play(PATH)."


def toml(scenario: Mapping[str, Any]) -> str:
    tables = {name: scenario.get(name) for name in ("readings", "command", "expect")}
    plain = {k: v for k, v in scenario.items() if k not in (*tables, "before")}
    lines = [_HEADING, *_pairs(plain)]
    for step in scenario["before"]:
        lines += ["", "[[before]]", *_pairs(step)]
    for name, table in tables.items():
        lines += ["", f"[{name}]", *_pairs(table)] if table else []
    return "\n".join(lines) + "\n"


def _pairs(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if value is not None and value not in ({}, []):
            yield f"{key if re.fullmatch(r'[A-Za-z0-9_]+', key) else _value(key)} = {_value(value)}"


def _value(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            kept = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08X}" for c in value)
            return f'"{"".join(kept)}"'
        case list() | tuple():
            return f"[{', '.join(map(_value, value))}]"
        case Mapping():
            return f"{{ {', '.join(_pairs(value))} }}"
    return repr(value)
