"""Findings, as lines for a person."""

from collections.abc import Iterator, Mapping
from typing import Any

from hardgate.analysis.findings.trend import TOO_FEW

_COLUMNS = {"refusal": "refused", "trip": "trips", "unknown": "unknown", "near": "near misses"}
_LEFT_OUT = {
    "refused_dry_runs": "Refused dry runs, which are not findings",
    "without_envelope": "Commands under files that cannot be read, so with no target or near miss",
    "dropped": "Facts that the ledger dropped when its disk was too slow",
}


def lines(result: Mapping[str, Any]) -> Iterator[str]:
    if not result["from"]:
        yield "The ledger has no records in that period."
        return
    counts = f"Findings: {len(result['findings'])}. Commands: {result['commands']:,}."
    yield f"{counts} From {result['from']} to {result['to']}."
    for finding in result["findings"]:
        yield from ("", *_finding(finding))
    if result["by_declared"]:
        yield from (
            "",
            "By model and harness. These are the agents' own claims; nothing checks them.",
        )
    for one in result["by_declared"]:
        rates = (f"{name} {_rate(one[kind], one['commands'])}" for kind, name in _COLUMNS.items())
        yield f"  {_declared(one)}: {', '.join(rates)}"
    notes = [f"{text}: {result[name]:,}." for name, text in _LEFT_OUT.items() if result[name]]
    if counted := result["only_counted"]:
        some = ", ".join(f"{what} {count:,}" for what, count in counted.items())
        notes.insert(0, f"Only counted in floods, and in none of the figures above: {some}.")
    if not result["recorder_rows"]:
        notes.append("The flight recorder has nothing of this period: no reading was looked at.")
    yield from ("", *notes) if notes else ()


def _finding(finding: Mapping[str, Any]) -> Iterator[str]:
    count, trend = finding["count"], finding["trend"]
    yield finding["key"]
    if count == 1:
        yield f"  once, at {finding['first']}"
    else:
        yield f"  {count:,} times, first at {finding['first']}, last at {finding['last']}"
    if trend["in_all"] == trend["per_command"] == TOO_FEW:
        yield f"  trend: {TOO_FEW}"
    else:
        earlier = _rate(trend["earlier"], trend["commands_earlier"])
        later = _rate(trend["later"], trend["commands_later"])
        verdicts = f"{trend['in_all']} in all, {trend['per_command']} per command"
        yield f"  trend: {verdicts}; {earlier}, then {later}"
    for one in finding["by_declared"][:5]:
        yield f"  declared {_declared(one)}: {_rate(one['count'], one['commands'])}"
    for one in finding["examples"]:
        command = f" (command {one['id']} of {one['by']})" if one["id"] else ""
        yield f"  record {one['record']}{command}: {one['detail']}"


def _rate(count: int, commands: int) -> str:
    return f"{count:,} in {commands:,}" + (f" ({count / commands:.1%})" if commands else "")


def _declared(claim: Mapping[str, Any]) -> str:
    if claim["model"] is None:
        return "others, too many to keep apart"
    named = (f"{part} {claim[part]!r}" for part in ("model", "harness") if claim[part])
    return ", ".join(named) or "no model or harness"
