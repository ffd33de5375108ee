"""A regression scenario's file. It is data: nothing in it is ever run."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, ValidationError, model_validator

from hardgate.site.documents import Documents, SiteError, read_text
from hardgate.site.wording import flaws
from hardgate_envelopes.schema import Duration, Model, Written

MAX_STEPS = 1000


class ScenarioError(ValueError):
    """The file has mistakes, or does not suit the site. Each line names file, key and cause."""


def _sent(given: object) -> object:
    """Whatever an agent can send, NaN included: to refuse it is the interlock's job."""
    numbers = isinstance(given, list) and all(type(item) in (int, float) for item in given)
    if not (numbers or isinstance(given, bool | int | float | str)):
        raise ValueError("write true, false, a number, text in quotes or a list of numbers")
    return given


class Sent(Model):
    value: Annotated[object, PlainValidator(_sent)] = None
    unit: str = ""


class Command(Sent):
    write: str = ""
    call: str = ""
    args: dict[str, Sent] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if bool(self.write) == bool(self.call):
            raise ValueError("give either write or call")
        if self.args if self.write else {"value", "unit"} & self.model_fields_set:
            raise ValueError("a write has a value and a unit, and a call has args")
        return self

    @property
    def target(self) -> str:
        return self.write or self.call


class Step(Command):
    #: Whether a long action ends before the next step.
    wait: bool = True
    readings: dict[str, Written] = Field(default_factory=dict)


class Expect(Model):
    refused: str = ""
    rule: str = ""
    trip: str = ""
    action: Literal["latch", "safe", "alarm"] | None = None
    #: How long the monitor may wait before it trips.
    delay: Annotated[Duration, Field(le=600)] = 0.0
    safe: dict[str, Written] = Field(default_factory=dict)
    called: list[str] = Field(default_factory=list)
    unknown: bool = False

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if sum(map(bool, (self.refused, self.trip, self.unknown))) != 1:
            raise ValueError("give one of refused, trip and unknown")
        if self.rule and not self.refused:
            raise ValueError("rule goes with refused")
        if not self.trip and {"action", "delay", "safe", "called"} & self.model_fields_set:
            raise ValueError("action, delay, safe and called go with trip")
        return self


class Scenario(Model):
    format: Literal[1]
    finding: str = ""
    before: Annotated[list[Step], Field(max_length=MAX_STEPS)] = Field(default_factory=list)
    readings: dict[str, Written] = Field(default_factory=dict)
    faulty: list[str] = Field(default_factory=list)
    command: Command | None = None
    expect: Expect

    @model_validator(mode="after")
    def _has_its_cause(self) -> Self:
        if bool(self.command) == bool(self.expect.trip):
            raise ValueError("refused and unknown need a [command], and a trip has none")
        return self


def load_scenario(path: Path) -> Scenario:
    documents, name, scenario = Documents(lambda _: read_text(path)), str(path), None
    if (table := documents.table(name)) is not None:
        try:
            scenario = Scenario.model_validate(table)
        except ValidationError as error:
            for flaw in flaws(error, Scenario, table):
                documents.report(name, flaw.key, flaw.cause)
    try:
        documents.raise_mistakes()
    except SiteError as error:
        raise ScenarioError(str(error)) from None
    assert scenario
    return scenario
