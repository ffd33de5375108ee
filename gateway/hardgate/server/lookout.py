"""The questions that the gateway asks for itself. With no token, it may only look."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import Message

from hardgate.server.connection import Unanswered
from hardgate.server.lane import Lane
from hardgate.site.settings import MAX_CHANNELS
from hardgate_proto.sockets import call_socket
from hardgate_proto.v1 import hardgate_pb2 as pb
from hardgate_proto.v1.interlock_pb2 import Question

#: Seconds after which an interlock that has not answered is taken to be hung.
PATIENCE = 1.0

Reply = TypeVar("Reply", bound=Message)


class Lookout:
    """Both methods raise `Undelivered` or `Unanswered`."""

    def __init__(self, site: Path) -> None:
        path, streams = call_socket(site), 2 * (MAX_CHANNELS + 1)
        self._calls = Lane(path, size=8, share=8, patience=PATIENCE)
        self._streams = Lane(path, size=streams, share=streams, patience=PATIENCE)

    async def ask(self, method: str, request: Message | None, reply: type[Reply]) -> Reply:
        try:
            async with (
                asyncio.timeout(PATIENCE),
                self._calls.ask(_question(method, request), lambda: True) as answers,
            ):
                return reply.FromString(await answers.next())
        except TimeoutError:
            raise Unanswered("the interlock does not answer") from None

    async def events(
        self, request: pb.WatchEventsRequest
    ) -> AsyncGenerator[pb.EventsResponse, None]:
        """Ends after a reply that has refusals."""
        async with self._streams.ask(_question("WatchEvents", request), lambda: True) as answers:
            while answers.more:
                yield pb.EventsResponse.FromString(await answers.next())


def _question(method: str, request: Message | None) -> Question:
    body = b"" if request is None else request.SerializeToString()
    return Question(method=method, body=body, own=True)
