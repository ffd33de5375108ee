"""`min` and `max`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

from hardgate_envelopes.clauses import Clause, rule_at
from hardgate_envelopes.envelope import Range
from hardgate_envelopes.limits.contract import Source, StaticLimit
from hardgate_envelopes.limits.sendable import sendable
from hardgate_envelopes.schema import Key, Mistakes
from hardgate_envelopes.targets import Payload, Target, each, pick
from hardgate_envelopes.units import Quantity, exact, show
from hardgate_envelopes.values import Given, Refusal, Value
from hardgate_envelopes.variables import BadValueError, Variable


@dataclass(frozen=True)
class Span(StaticLimit):
    rule: str
    argument: str
    unit: str
    least: float | None
    most: float | None

    @property
    def bounds(self) -> tuple[str, ...]:
        return (self.argument,)

    def admits(self, value: Value | None) -> bool:
        least = -inf if self.least is None else self.least
        most = inf if self.most is None else self.most
        return isinstance(value, float) and least <= value <= most

    def judge(self, target: Target, payload: Payload) -> Refusal | None:
        # Both count: what was asked, lest rounding act as a clamp, and what the device would get.
        name = self.argument
        if self.admits(payload.asked.get(name)) and self.admits(payload.values.get(name)):
            return None  # a single number within bounds, as nearly all are
        both = (each(pick(one, self.argument)) for one in (payload.asked, payload.values))
        for asked, number in ((a, n) for a, sent in zip(*both, strict=True) for n in (a, sent)):
            if self.admits(number):
                continue
            if self.least is not None and number < self.least:
                code, broken = "below_min", f"below min {Given(self.least, self.unit)}"
            else:
                code, broken = "above_max", f"above max {Given(self.most, self.unit)}"
            verb = "is" if number == asked else f"would be sent as {show(number, self.unit)},"
            message = f"{target.label(self.argument)} {Given(asked, self.unit)} {verb} {broken}"
            advice = self._advice(target.variable(self.argument))
            return Refusal(code, message, self.rule, (), str(self), advice)
        return None

    def _advice(self, variable: Variable) -> str:
        least = None if self.least is None else sendable(variable, exact(self.least), 1)
        most = None if self.most is None else sendable(variable, exact(self.most), -1)
        if (rounded := replace(self, least=least, most=most)) == self:
            return "Ask for an allowed value."
        return f"Ask for {rounded}, which stays allowed when it is rounded for the device."

    def __str__(self) -> str:
        if self.least is None or self.most is None:
            return ", ".join(clause.text for clause in self.clauses())
        return f"{show(self.least)} to {show(self.most, self.unit)}"

    def clauses(self) -> Iterator[Clause]:
        for kind, words, end in (("min", "at least", self.least), ("max", "at most", self.most)):
            if end is not None:
                bound = Given(end, self.unit)
                room = (end if kind == "max" else -end,)
                yield Clause(kind, f"{words} {bound}", self.rule, self.argument, (bound,), "", room)


def bind(source: Source) -> Iterator[Span]:
    for argument, (key, limits) in source.values.items():
        if limits.min is not None or limits.max is not None:
            yield bind_span(
                key, argument, source.target.variable(argument), limits, source.mistakes
            )


def bind_span(key: Key, argument: str, variable: Variable, ends: Range, mistakes: Mistakes) -> Span:
    least = most = None
    with mistakes.at(*key, "min"):
        least = _end(variable, ends.min)
    with mistakes.at(*key, "max"):
        most = _end(variable, ends.max)
    if least is not None and most is not None and least > most:
        mistakes.add(key, f"min {ends.min} is above max {ends.max}")
    return Span(rule_at(key), argument, variable.unit.symbol, least, most)


def _end(variable: Variable, written: Quantity | None) -> float | None:
    if written is None:
        return None
    if variable.kind != "number":
        raise ValueError(f"a {variable.kind} has no min or max; list its values with allowed")
    end = written.to(variable.unit)
    try:
        variable.encode(end)
    except BadValueError as error:
        if error.code == "does_not_fit":  # the author has another register or scale in mind
            raise
    return end
