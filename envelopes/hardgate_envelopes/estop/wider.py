"""Where the envelope allows more than the box does. The box wins, but by cutting the power."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hardgate_envelopes.limits.entries import NO_ENTRY
from hardgate_envelopes.limits.span import Span
from hardgate_envelopes.monitors.watch import Watch
from hardgate_envelopes.rules import Rules
from hardgate_envelopes.units import convert, parse_unit
from hardgate_envelopes.values import Given
from hardgate_envelopes.variables import Variable


def wider(rules: Rules, cuts: Sequence[str], limit: Given) -> Iterator[str]:
    """Nothing says what the box's sensor touches, so all that is of its dimension counts."""
    for target in (t for device in cuts for t in rules.catalog.targets_of(device)):
        spans = [n for n in rules.entries.get(target.name, NO_ENTRY).limits if isinstance(n, Span)]
        for argument, variable in target.variables.items():
            end, names = _in_unit(limit, variable), target.items(argument) or [argument]
            each = ([n.most for n in spans if n.argument in (argument, name)] for name in names)
            if end is not None and any(
                tops and all(top is None or top > end for top in tops) for tops in each
            ):
                yield f"limits.{target.name} allows more than the box's {limit}"
    watches = (watch for device in cuts for watch in rules.watches_guarding.get(device, ()))
    for watch in dict.fromkeys(watches):
        if watch.action != "alarm" and _acts_later(rules, watch, limit):
            yield f"{watch.rule} acts only above the box's {limit}"


def _acts_later(rules: Rules, watch: Watch, limit: Given) -> bool:
    """Whether it is an upper bound on one point, and still holds just past the limit."""
    points = watch.condition.points
    if len(points) != 1 or (end := _in_unit(limit, rules.catalog.points[points[0]])) is None:
        return False
    past, far = (watch.condition.holds({points[0]: n}.get, {}) for n in (end + 1e-6, 1e30))
    return past is True and far is False


def _in_unit(limit: Given, variable: Variable) -> float | None:
    with suppress(ValueError):
        if isinstance(limit.value, float) and variable.kind == "number":
            return convert(limit.value, parse_unit(limit.unit), variable.unit)
    return None
