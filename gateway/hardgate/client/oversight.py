"""The records of approvals, runs and events. hardgate.proto explains each field."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from hardgate.client.authority import Bound
from hardgate.client.records import Reading, Record, Value
from hardgate.client.status import BudgetStatus


@dataclass(frozen=True)
class RecentCommand(Record):
    id: str
    by: str
    target: str
    values: Mapping[str, Value]
    #: "refused", "pending", or the outcome of one that was permitted.
    result: str
    #: Their codes.
    refusals: tuple[str, ...]


@dataclass(frozen=True)
class Approval(Record):
    id: str
    #: The command's own id.
    command: str
    by: str
    target: str
    values: Mapping[str, Value]
    rule: str
    reason: str
    objective: str
    model: str
    harness: str
    expires_in_seconds: float
    readings: tuple[Reading, ...]
    budgets: tuple[BudgetStatus, ...]
    recent: tuple[RecentCommand, ...]


@dataclass(frozen=True)
class Spent(Record):
    budget: str
    amount: float
    unit: str


@dataclass(frozen=True)
class Run(Record):
    id: str
    agent: str
    began: datetime | None
    #: "finished" waits for assent.
    state: Literal["active", "paused", "aborted", "finished", "complete"]
    by: str
    reason: str
    objective: str
    guidance: str
    grants: tuple[str, ...]
    bounds: tuple[Bound, ...]
    devices: tuple[str, ...]
    permitted: int
    refused: int
    recent: tuple[RecentCommand, ...]
    spent: tuple[Spent, ...]
    approvals: tuple[str, ...]


@dataclass(frozen=True)
class Event(Record):
    #: Give it as `after` to go on from here.
    seq: int
    time: datetime | None
    kind: str
    #: It may quote an agent.
    text: str
    data: Mapping[str, Any]
