"""Brings one device to its safe state, and notices when it has left it."""

import math
from collections.abc import Callable

from hardgate_envelopes.authority.credentials import INTERLOCK
from hardgate_envelopes.authority.rates import Rate
from hardgate_envelopes.estop.box import Excuse
from hardgate_envelopes.facts import Fact, MadeSafe
from hardgate_envelopes.journal import Journal
from hardgate_envelopes.readings import Readings
from hardgate_envelopes.safe.plan import Plan, SafeStep, Send
from hardgate_envelopes.safe.run import SafeRun
from hardgate_envelopes.targets import Target
from hardgate_envelopes.values import Order, SafeState

#: Seconds between runs: in a flood of stops, and at first and at most while one is unconfirmed.
REST, SLOWEST_RETRY = 1.0, 30.0
RESTARTS = 3


class Keeper:
    def __init__(
        self,
        device: str,
        plan: Plan,
        readings: Readings,
        journal: Journal,
        excuse: Callable[[], Excuse],
    ) -> None:
        self.plan, self.leave_on = plan, plan.leave_on
        self.state: SafeState = "in_use"
        self.detail = ""
        self.run: SafeRun | None = None
        self.retry_at = math.inf
        #: When steps that no reading confirms are sent again, in case a late write undid them.
        self.repeat_at = math.inf
        self.last: MadeSafe | None = None
        self._device, self._readings, self._journal = device, readings, journal
        self._excuse, self._why = excuse, ""
        self._reported = self._restarts = 0
        self._repeats = Rate(1 / REST, burst=5)
        self._retry_after = REST
        self._waited: dict[SafeStep, float] = {}
        #: The steps whose results must go on holding, since nothing has been commanded over them.
        self._standing: list[SafeStep] = []

    @property
    def failed(self) -> bool:
        """Whether the last run to end was unconfirmed, even while the next is under way."""
        return self.last is not None and self.last.state == "unconfirmed"

    def begin(self, now: float, why: str) -> None:
        """A flood of stops must neither restart a run for ever nor crowd the polls off the bus."""
        if not self.run:
            prompt = self.state in ("in_use", "left") or self._repeats.admits(self._device, now)
            self._why, self._restarts = why, 0
            self._start(now if prompt else now + REST)
        elif self.run.held_up(now):
            self._retry_after = REST  # which has what failed tried again within that time
        elif self.run.blind and self.run.waiting:
            self._restart(now)  # no reading would tell if those steps had been undone meanwhile

    def _restart(self, now: float) -> bool:
        self._restarts += 1
        if self._restarts <= RESTARTS:
            self._start(now)
        return self._restarts <= RESTARTS

    def _start(self, at: float) -> None:
        self.run = SafeRun(self._device, self.plan, self._readings, at, self._waited)
        self.state, self.detail, self.retry_at = "running", "", math.inf
        self._reported, self._standing = 0, []

    def leave(self, now: float, why: str, excuse: str) -> None:
        if self.state == "in_use":
            self._conclude(now, why, "left", excuse)

    def order(self, now: float) -> Order | None:
        if not self.run or not self.run.due:
            return None
        send = self.run.take(now)
        self._commanded(send.target)
        return send.payload.order

    def advance(self, now: float) -> None:
        assert self.run
        if self.run.sending:
            return
        if (seen := self.undone(now)) and not self._restart(now):
            self.run.undone(seen)  # and go on: the later steps matter all the more
        run = self.run
        run.advance(now)
        self._report(now, run)
        if self._is_unpowered(now, run):
            self.run, self._waited = None, {}
            self.retry_at = now + REST if self._excuse() == "waking" else math.inf
            self._conclude(now, self._why, "unpowered", "it is behind the e-stop relay")
        elif not run.step:
            self._waited = {}
            self._end(now, run, now + self._retry_after)
        elif (held := run.held_up(now)) >= self._retry_after:
            # A heater that missed its "off" must not be left on for all of a wait to cool.
            self._waited[run.step] = self._waited.get(run.step, 0.0) + held
            self._end(now, run, now)

    def _is_unpowered(self, now: float, run: SafeRun) -> bool:
        """Every command is tried first, since the relay may cut the load and not its controller."""
        if not self._excuse() or run.commanding:
            return False
        if self._readings.link_faults[self._device]:
            return bool(run.step or run.failures)
        sends = (step for step in self.plan.steps if isinstance(step.does, Send))
        live = any(step.contradicted(lambda p: self._readings.current(p, now)) for step in sends)
        return not run.step and bool(run.failures) and not live

    def _report(self, now: float, run: SafeRun) -> None:
        for index in range(self._reported, len(run.results)):
            self._record(now, result := run.results[index])
            if result.result in ("confirmed", "skipped"):
                self.stands(self.plan.steps[index])
        self._reported = len(run.results)

    def _end(self, now: float, run: SafeRun, retry_at: float) -> None:
        self.run = None
        if run.failures:
            self.retry_at, self._retry_after = retry_at, min(2 * self._retry_after, SLOWEST_RETRY)
            return self._conclude(now, self._why, "unconfirmed", "; ".join(run.failures))
        self._retry_after = REST
        detail = f"no confirmation is offered for: {'; '.join(run.blind)}" if run.blind else ""
        return self._conclude(now, self._why, "sent" if run.blind else "confirmed", detail)

    def stands(self, step: SafeStep) -> None:
        if isinstance(step.does, Send) and step not in self._standing:
            self._standing.append(step)

    def _commanded(self, target: Target) -> None:
        changed = {target.name, *target.effects}
        self._standing = [step for step in self._standing if changed.isdisjoint(step.concerns)]

    def in_use(self, target: Target | None = None) -> None:
        if target:
            self._commanded(target)
            # Any command may set going what a safe call had ended, or bring a `when` about.
            self._standing = [step for step in self._standing if step.is_plain_write]
        if self.state != "unconfirmed" and not self.run:
            self.state, self.detail, self.retry_at = "in_use", "", math.inf

    def undone(self, now: float) -> str:
        """The readings that contradict a step which was done, if any. They are reported once."""
        for step in self._standing:
            if step.proof and step.contradicted(lambda point: self._readings.current(point, now)):
                self._standing.remove(step)
                self.in_use()
                return ", ".join(map(str, self._readings.show(step.proof.points, now)))
        return ""

    def reconnected(self, now: float, *, held: bool) -> None:
        """It may have rebooted, which for a step without confirmation no reading would show."""
        if self.state in ("unconfirmed", "unpowered") or (held and self.state == "sent"):
            self.retry_at = now
        elif self.run and self.run.held_up(now):
            self._retry_after = REST

    def _conclude(self, now: float, why: str, state: SafeState, detail: str) -> None:
        self.state, self.detail = state, detail
        points = (p for step in self.plan.steps if step.proof for p in step.proof.points)
        saw = self._readings.show(dict.fromkeys(points), now)
        self.last = MadeSafe(self._device, why, state, detail, saw)
        self._record(now, self.last)

    def _record(self, now: float, fact: Fact) -> None:
        self._journal.record_or_count(now, INTERLOCK, f"{fact.kind} of {self._device}", fact)
