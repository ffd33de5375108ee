"""Tells the interlock what only the gateway knows, so that it shows in `status` and the ledger."""

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from hardgate.server.connection import Unanswered, Undelivered
from hardgate.server.lookout import Lookout
from hardgate_proto.v1 import hardgate_pb2 as pb
from hardgate_proto.v1.interlock_pb2 import Report, Reported

PERIOD = 1.0


class Reporter:
    def __init__(self, lookout: Lookout) -> None:
        self._lookout = lookout
        self._health: dict[str, pb.Health] = {}
        self._deliveries: deque[pb.Delivery] = deque(maxlen=64)
        self._cursors: Mapping[str, int] = {}
        self._news, self._heard = asyncio.Event(), asyncio.Event()

    def health(self, check: str, level: str, reason: str) -> None:
        if self._health.get(check) != (row := pb.Health(check=check, level=level, reason=reason)):
            self._health[check] = row
            self._news.set()

    def delivery(self, one: pb.Delivery) -> None:
        self._deliveries.append(one)
        self._news.set()

    async def cursors(self) -> Mapping[str, int]:
        """By channel, the record up to which it has been told. Waits for a fresh answer."""
        self._heard.clear()
        self._news.set()
        await self._heard.wait()
        return self._cursors

    async def run(self) -> None:
        while True:
            self._news.clear()
            report = Report(health=self._health.values(), deliveries=self._deliveries)
            self._deliveries.clear()
            try:
                self._cursors = (await self._lookout.ask("Report", report, Reported)).cursors
                self._heard.set()
            except (Undelivered, Unanswered):  # better recorded twice than not at all
                self._deliveries = deque([*report.deliveries, *self._deliveries], maxlen=64)
            with suppress(TimeoutError):
                async with asyncio.timeout(PERIOD):
                    await self._news.wait()
