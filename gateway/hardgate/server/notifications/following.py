"""Reads the ledger's events for one channel, from where that channel was last told."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from hardgate.server.connection import Unanswered, Undelivered
from hardgate.server.lookout import Lookout
from hardgate.server.notifications.notices import RECORDS, Kind, Notice, notice_of
from hardgate.server.reporter import Reporter
from hardgate_proto.v1 import hardgate_pb2 as pb

PAUSE = 1.0
#: Failures at one record, in a ledger that otherwise works, after which it is passed over.
MAX_FAILURES = 3


async def follow(
    name: str, lookout: Lookout, reporter: Reporter
) -> AsyncGenerator[tuple[list[Notice], int], None]:
    """Yields notices with the record up to which it has read, for ever."""
    cursor: int | None = None
    newest = (0, 0.0)
    while True:
        # The next interlock may have another ledger, in which our own cursor means nothing.
        cursor, failures = (await reporter.cursors()).get(name, cursor), 0
        with suppress(Undelivered, Unanswered):
            while True:
                request = pb.WatchEventsRequest(after=cursor, kinds=RECORDS)
                code = ""
                async with aclosing(lookout.events(request)) as replies:
                    async for reply in replies:
                        if reply.refusals:
                            code = reply.refusals[0].code
                            continue
                        notices = [
                            n for n in map(notice_of, reply.events) if n and _is_new(n, newest)
                        ]
                        if notices:
                            newest = (notices[-1].seq or 0, notices[-1].time)
                        if reply.cursor != cursor:
                            cursor, failures = reply.cursor, 0
                        yield notices, reply.cursor
                        await asyncio.sleep(0)  # a backlog must not keep the loop from a stop
                if code == "unknown_cursor":
                    cursor = 0
                elif code == "ledger_fault":
                    status = await lookout.ask("GetStatus", None, pb.Status)
                    failures = 0 if status.ledger_fault else failures + 1
                    if failures >= MAX_FAILURES:  # or one bad record would hide all later ones
                        yield [_passed_over(cursor, status.ledger_position)], cursor or 0
                        cursor, failures = status.ledger_position, 0
                await asyncio.sleep(PAUSE)
        await asyncio.sleep(PAUSE)


def _is_new(notice: Notice, newest: tuple[int, float]) -> bool:
    """What is read again after a reconnection is older by both number and time."""
    return (notice.seq or 0) > newest[0] or notice.time > newest[1]


def _passed_over(cursor: int | None, head: int) -> Notice:
    first = (cursor or 0) + 1
    text = f"Nothing in records {first} to {head} was told. Run hardgate log verify."
    return Notice(Kind.HEALTH, "unreadable", "The ledger cannot be read", text, time.time(), first)
