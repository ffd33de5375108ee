"""A pool of connections for one kind of call, of which each token gets only a share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from hardgate.server.connection import Connection, Undelivered
from hardgate_proto.v1.interlock_pb2 import Question

#: Each idle connection keeps a thread of the interlock, so a burst must not leave many behind.
MAX_IDLE = 4


class Answers:
    """The bodies of the answers to one question."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.more = True

    async def next(self) -> bytes:
        answer = await self.connection.receive()
        self.more = answer.more
        return answer.body


class Lane:
    """`size` calls at once, `share` of them for one token. Others wait `patience` seconds."""

    def __init__(self, path: Path, *, size: int, share: int, patience: float) -> None:
        self._path, self._share, self._patience = path, share, patience
        self._places = asyncio.Semaphore(size)
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._idle: list[Connection] = []
        self._leaving: set[asyncio.Task[None]] = set()

    async def call(self, question: Question, wanted: Callable[[], bool]) -> bytes:
        """`ask`, for a question that has one answer."""
        share, answers = await self._begin(question, wanted)
        try:
            return await answers.next()
        finally:
            self._end(share, answers)

    @asynccontextmanager
    async def ask(self, question: Question, wanted: Callable[[], bool]) -> AsyncIterator[Answers]:
        """Sends the question once, if it is still `wanted` when its turn comes."""
        share, answers = await self._begin(question, wanted)
        try:
            yield answers
        finally:
            self._end(share, answers)

    async def _begin(
        self, question: Question, wanted: Callable[[], bool]
    ) -> tuple[asyncio.Semaphore, Answers]:
        if not (share := self._shares.get(question.token)):
            share = self._shares[question.token] = asyncio.Semaphore(self._share)
        at_once = self._idle and not share.locked() and not self._places.locked()
        held: list[asyncio.Semaphore] = []
        try:
            # Most calls wait for nothing, and a timer is a good part of what one costs here.
            async with asyncio.timeout(None if at_once else self._patience):
                for place in (share, self._places):
                    await place.acquire()
                    held.append(place)
                return share, Answers(await self._send(question, wanted))
        except BaseException as error:
            for place in held:
                place.release()
            if not isinstance(error, TimeoutError):
                raise
            raise Undelivered(
                f"too many calls like {question.method} are open; "
                f"one token may have {self._share} at once"
            ) from None

    def _end(self, share: asyncio.Semaphore, answers: Answers) -> None:
        if answers.more:
            # The interlock works on after a caller has gone. Were the place freed at once, calling
            # and cancelling in a loop would use up all of the interlock's connections.
            self._leaving.add(task := asyncio.create_task(answers.connection.hang_up()))
            task.add_done_callback(self._leaving.discard)
            task.add_done_callback(lambda _: self._free(share))
            return
        if len(self._idle) < MAX_IDLE:
            self._idle.append(answers.connection)
        else:
            answers.connection.close()
        self._free(share)

    def _free(self, share: asyncio.Semaphore) -> None:
        self._places.release()
        share.release()

    async def _send(self, question: Question, wanted: Callable[[], bool]) -> Connection:
        while True:
            pooled = bool(self._idle)
            connection = self._idle.pop() if pooled else await self._open()
            if not wanted():
                connection.close()
                raise Undelivered("the call's deadline had passed")
            if connection.send(question):
                return connection
            connection.close()
            if not pooled:
                raise Undelivered("the interlock closed the connection")

    async def _open(self) -> Connection:
        async with asyncio.timeout(self._patience):
            return await Connection.open(self._path)
