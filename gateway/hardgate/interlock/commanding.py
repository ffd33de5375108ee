"""A command's way on one thread: decide, flush the evidence, send, confirm, write the outcome."""

import threading
from collections.abc import Callable

from hardgate.interlock.clock import boot_time
from hardgate.interlock.plant import Plant
from hardgate.ledger.archive import Archived
from hardgate.ledger.writer import Ledger, LedgerError
from hardgate_envelopes.authority.credentials import Credential
from hardgate_envelopes.commands import turned_away
from hardgate_envelopes.executions import Execution
from hardgate_envelopes.facts import Decided, Fact
from hardgate_envelopes.oversight.requests import Request
from hardgate_envelopes.receipts import receipt_from
from hardgate_envelopes.values import Command, Receipt, Refusal


class Commanding:
    def __init__(self, plant: Plant, ledger: Ledger) -> None:
        self._plant, self._engine, self._core = plant, plant.engine, plant.core
        self._ledger = ledger
        # Two requests with one id must not both find it unused.
        self._id_locks = [threading.Lock() for _ in range(64)]

    def run(self, credential: Credential, command: Command) -> Receipt:
        by = credential.name
        with self._id_locks[hash((by, command.id)) % len(self._id_locks)]:
            earlier = self._facts(command.id, by) if command.id and not command.dry_run else []
            if isinstance(earlier, Refusal):
                if earlier.code == "id_archived":
                    with self._engine as now:
                        self._core.deny(now, credential, command.operation, earlier)
                return turned_away(by, command, earlier)
            with self._engine as now:
                result = self._core.submit(now, credential, command, earlier)
                asked = self._request(result) if isinstance(result, Receipt) else None
        if isinstance(result, Execution):
            return self.carry_out(result)
        if asked and not self.flush() and isinstance(asked.result, Decided):
            return receipt_from([asked.result])  # the ledger's stop has voided it
        if result.outcome == "running":  # a repeat, which gets the answer that the first one does
            return self._latest(result, lambda execution: execution.answerable, None)
        return result

    def carry_out(self, execution: Execution) -> Receipt:
        if self.flush():
            self._plant.bus_of[execution.target.device].command(execution)
        else:
            with self._engine as now:
                self._core.delivered(now, execution, "not_sent", "it could not be recorded")
        self._engine.wait(lambda: execution.answerable)
        self._kept(self._ledger.write)
        return execution.receipt

    def receipt(self, asker: str, command_id: str, by: str, wait: float) -> Receipt | Refusal:
        facts = self._facts(command_id, by or asker) or (
            [] if by else self._facts(command_id, None)
        )
        if isinstance(facts, Refusal):
            return facts
        if not facts:
            message = f"no command has the id {command_id!r:.140}"
            advice = (
                "It has not been decided. Sending it again under the same id is safe, "
                "unless the ledger has been set aside since."
            )
            return Refusal("unknown_id", message, allowed="the id of a command", next=advice)
        receipt, until = receipt_from(facts), boot_time() + wait
        if receipt.decision == "pending":
            receipt = self._answered(receipt, wait)
        if receipt.outcome == "running":
            left = max(0.0, until - boot_time())
            return self._latest(receipt, lambda execution: execution.ended, left)
        return receipt

    def _request(self, receipt: Receipt) -> Request | None:
        """Call it with the core held."""
        waits = receipt.decision == "pending" and not receipt.dry_run
        return self._core.state.requests.of(receipt.by, receipt.id) if waits else None

    def _answered(self, pending: Receipt, wait: float) -> Receipt:
        with self._engine:
            request = self._request(pending)
        if request:
            self._engine.wait(lambda: request.result, wait)
        self._kept(self._ledger.write)
        return self._recorded(pending)

    def _latest(
        self, receipt: Receipt, done: Callable[[Execution], bool], wait: float | None
    ) -> Receipt:
        with self._engine:
            execution = self._core.state.executions.get(receipt.by, receipt.id)
        if execution:
            self._engine.wait(lambda: done(execution), wait)
            self._kept(self._ledger.write)
            return execution.receipt
        return self._recorded(receipt)  # it ended just now

    def _recorded(self, receipt: Receipt) -> Receipt:
        facts = self._facts(receipt.id, receipt.by)
        return receipt_from(facts) if isinstance(facts, list) and facts else receipt

    def _facts(self, command_id: str, by: str | None) -> list[Fact] | Refusal:
        try:
            return self._ledger.command(command_id, by)
        except Archived:
            message = f"the id {command_id!r:.140} was used, and its records have been archived"
            advice = "That command may have been carried out: the lab's staff can look it up."
            return Refusal(
                "id_archived", message, allowed="a new id, for a new command", next=advice
            )
        except LedgerError as error:
            self._failed(error)
            return Refusal(
                "ledger_fault", str(error), allowed="once it works", next="Tell the lab's staff."
            )

    def flush(self) -> bool:
        """False if the ledger has failed, which has latched a stop."""
        return self._kept(self._ledger.flush)

    def _kept(self, keep: Callable[[], None]) -> bool:
        try:
            keep()
        except LedgerError as error:
            self._failed(error)
            return False
        return True

    def _failed(self, error: LedgerError) -> None:
        with self._engine as now:
            self._core.ledger(now, str(error))
