"""A device's safe steps, checked against the site."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from hardgate_envelopes.catalog import Catalog
from hardgate_envelopes.conditions import Condition, View
from hardgate_envelopes.envelope import Occasion, Safe, Step
from hardgate_envelopes.schema import Mistakes
from hardgate_envelopes.targets import Payload, Target
from hardgate_envelopes.units import show_duration
from hardgate_envelopes.values import Value


@dataclass(frozen=True)
class Send:
    target: Target
    payload: Payload


@dataclass(frozen=True, eq=False)
class SafeStep:
    text: str
    #: A command to send, or a condition to wait for.
    does: Send | Condition
    deadline: float
    when: Condition | None
    needs_earlier: bool

    @cached_property
    def proof(self) -> Condition | None:
        return self.does.target.proof if isinstance(self.does, Send) else self.does

    @cached_property
    def concerns(self) -> tuple[str, ...]:
        """Its target, and the points that show its result."""
        own = (self.does.target.name,) if isinstance(self.does, Send) else ()
        return own + (self.proof.points if self.proof else ())

    @property
    def is_plain_write(self) -> bool:
        return (
            isinstance(self.does, Send) and self.does.target.operation == "write" and not self.when
        )

    def contradicted(self, view: View) -> bool:
        return self.holds(view) is False and (not self.when or self.when.holds(view, {}) is True)

    def holds(self, view: View) -> bool | None:
        """Whether the readings show the step's result. None where they cannot tell."""
        values = self.does.payload.values if isinstance(self.does, Send) else {}
        return self.proof.holds(view, values) if self.proof else None


@dataclass(frozen=True)
class Plan:
    steps: tuple[SafeStep, ...]
    leave_on: tuple[Occasion, ...]
    #: For each point that is written, the position of the last step that writes it.
    last_write: Mapping[str, int]

    @property
    def text(self) -> str:
        """Two plans with the same text run the same steps."""
        return "; ".join(f"{step.text} ({show_duration(step.deadline)})" for step in self.steps)

    def safe_value(self, point: str) -> Value | None:
        if point not in self.last_write:
            return None
        send = self.steps[self.last_write[point]].does
        assert isinstance(send, Send)
        return send.payload.values["value"]

    def points_before(self, point: str) -> list[str]:
        """All that `reaches` may look at."""
        *earlier, own = self.steps[: self.last_write[point] + 1]
        conditions = (own.when, *(c for step in earlier for c in (step.proof, step.when)))
        return [name for one in conditions if one for name in one.points]

    def reaches(self, point: str, view: View) -> bool:
        """Whether the safe steps would write this point next: all that comes before it holds."""
        *earlier, own = self.steps[: self.last_write[point] + 1]
        return (own.when is None or own.when.holds(view, {}) is True) and all(
            step.holds(view) or (step.when is not None and step.when.holds(view, {}) is False)
            for step in earlier
        )


def bind_plan(catalog: Catalog, device: str, safe: Safe, mistakes: Mistakes) -> Plan:
    if not safe.steps:
        mistakes.add(("safe", device, "steps"), "a safe state needs at least one step")
    steps: list[SafeStep] = []
    last_write = {}
    for index, step in enumerate(safe.steps):
        when = None
        with mistakes.at("safe", device, "steps", index, "when"):
            when = None if step.when is None else catalog.condition(step.when, own=device)
        with mistakes.at("safe", device, "steps", index):
            steps.append(_bind_step(catalog, device, step, when))
            if step.write is not None:
                last_write[f"{device}.{step.write}"] = len(steps) - 1
    return Plan(tuple(steps), tuple(safe.leave_on), last_write)


def _bind_step(catalog: Catalog, device: str, step: Step, when: Condition | None) -> SafeStep:
    does: Send | Condition
    if step.wait is not None:
        assert step.deadline is not None
        does, deadline = catalog.condition(step.wait, own=device), step.deadline
        text = f"wait up to {show_duration(deadline)} for {does.text}"
    else:
        operation = "call" if step.write is None else "write"
        target = catalog.target(f"{device}.{step.write or step.call or ''}", operation)
        does = Send(
            target, target.fixed(step.args if step.value is None else {"value": step.value})
        )
        given = target.with_units(does.payload.asked)
        deadline = step.deadline or (target.timeout or target.settle) + target.patience
        shown = [f"{'' if step.write else name}= {value}" for name, value in given.items()]
        text = " ".join([operation, target.name, *shown])
    text += f", if {when.text}" if when else ""
    text += ", unless an earlier step failed" if step.needs_earlier else ""
    return SafeStep(text, does, deadline, when, step.needs_earlier)
