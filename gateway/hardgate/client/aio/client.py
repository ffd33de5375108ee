"""The asyncio client: the calls of the blocking one, carried by coroutines."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from contextlib import aclosing
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from hardgate.client import calls, supervising
from hardgate.client.aio.channel import Channel
from hardgate.client.aio.hold import Hold, Leasing
from hardgate.client.errors import OutcomeUnknown, Refused, Unreachable
from hardgate.client.holding import Holds
from hardgate.client.oversight import Event
from hardgate.client.procedures import ProcedureRun, begin
from hardgate.client.records import DeviceStatus, Reading, Receipt
from hardgate.client.running import OnProgress, follow, ignore
from hardgate.client.session import Pause, Rpc, Session, Steps
from hardgate.client.subscription import PAUSE, Subscription
from hardgate.client.target import Target

log = logging.getLogger("hardgate.client")

P = ParamSpec("P")
T = TypeVar("T")


def connect(
    address: str | None = None,
    token: str | None = None,
    *,
    ca_file: str | Path | None = None,
    timeout: float | None = None,
) -> "Client":
    """As `hardgate.client.connect`. Call it in the event loop that will use the client."""
    return Client(Target.find(address, token, ca_file), timeout)


def _carried(
    call: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["Client", P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client._run(call(client._session, *args, **kwargs))

    return method


class Client:
    """One loop's tasks may share one. Its methods raise as those of the blocking client do."""

    def __init__(self, target: Target, timeout: float | None) -> None:
        self.target = target
        self._channel = Channel(target)
        self._session = Session(timeout)
        self._holds = Holds(self._session)

    devices = _carried(Session.devices)
    describe = _carried(Session.describe)
    status = _carried(Session.status)
    read = _carried(Session.read)
    read_many = _carried(calls.read_many)
    write = _carried(calls.write)
    call = _carried(calls.call)
    cancel = _carried(calls.cancel)
    receipt = _carried(calls.receipt)
    stop = _carried(calls.stop)
    reset = _carried(calls.reset)
    blockers = _carried(Session.blockers)
    checkpoint = _carried(Session.checkpoint)
    test_notifications = _carried(Session.test_notifications)
    test_estop = _carried(calls.test_estop)
    child_token = _carried(calls.child_token)
    refill = _carried(calls.refill)
    reload = _carried(calls.reload)
    submit_procedure = _carried(calls.submit_procedure)
    procedures = _carried(calls.on_file)
    promote_procedure = _carried(calls.promote_procedure)
    revoke_procedure = _carried(calls.revoke_procedure)
    rehearse = _carried(calls.rehearse)
    approvals = _carried(supervising.approvals)
    approve = _carried(supervising.approve)
    deny = _carried(supervising.deny)
    runs = _carried(supervising.runs)
    declare = _carried(supervising.declare)
    finish = _carried(supervising.finish)
    steer = _carried(supervising.steer)
    lift = _carried(supervising.lift)
    pause = _carried(supervising.pause)
    resume = _carried(supervising.resume)
    abort = _carried(supervising.abort)
    assent = _carried(supervising.assent)
    attend = _carried(supervising.attend)

    @property
    def interrupted(self) -> tuple[Receipt, ...]:
        """The commands whose wait was cut short by cancellation. Each may have happened."""
        return tuple(self._session.interrupted)

    async def watch(self, *points: str) -> AsyncGenerator[tuple[Reading, ...], None]:
        """`read_many`, again whenever there is news."""
        async with aclosing(self._channel.stream(self._session.watch(points))) as replies:
            async for reply in replies:
                yield self._session.readings(reply)

    async def events(
        self, after: int | None = None, kinds: Sequence[str] = ()
    ) -> AsyncGenerator[Event, None]:
        """The ledger's records after that `seq`, or from its first use. It resumes by itself."""
        subscription = Subscription(after, kinds)
        while True:
            try:
                async with aclosing(self._channel.stream(subscription.rpc)) as replies:
                    async for reply in replies:
                        for event in subscription.events(reply):
                            yield event
            except (Refused, Unreachable) as error:
                subscription.lost(error)
            await asyncio.sleep(PAUSE)

    def lease(self, device: str, *more: str, duration: float | None = None) -> Leasing:
        """Takes all of the devices or none. With `duration`, in seconds, for a fixed time."""
        hold = Hold(self._session, self._run)
        return Leasing(hold, self._run(self._holds.take(hold, (device, *more), duration)))

    async def release(self, device: str) -> DeviceStatus:
        """Ends whichever lease this credential's name has on the device, which makes it safe."""
        return await self._run(self._holds.release(device))

    async def run_procedure(
        self,
        procedure: str,
        parameters: Mapping[str, object] | None = None,
        *,
        on_progress: OnProgress = ignore,
        model: str = "",
        harness: str = "",
    ) -> ProcedureRun:
        """Runs a procedure's text, or one on file by its name or digest, to its end.

        Raises `Refused` if it did not begin, and `ProcedureFailed` if it did not succeed.
        Cancellation goes to the clean-up, and is raised after it.
        """
        terms = {"model": model, "harness": harness}
        begun = begin(self._session, procedure, parameters or {}, terms)
        async with Hold(self._session, self._run) as hold:
            return await self._run(follow(begun, hold, on_progress))

    async def close(self) -> None:
        """Releases the leases that live by heartbeats. Those for a fixed time go on."""
        try:
            await self._run(self._holds.close())
        finally:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    if isinstance(step, Pause):
                        await asyncio.sleep(step.seconds)
                    reply = await self._channel.ask(step) if isinstance(step, Rpc) else None
                except BaseException as error:
                    resume = partial(steps.throw, error)
                else:
                    resume = partial(steps.send, reply)
                step = resume()
        except StopIteration as end:
            return cast(T, end.value)
        except asyncio.CancelledError as cancelled:
            if isinstance(cancelled.__cause__, OutcomeUnknown):  # nobody looks at a cancellation
                log.warning("a task was cancelled, and %r", str(cancelled.__cause__))
            raise
