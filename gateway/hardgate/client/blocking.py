"""The blocking client."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Self, TypeVar, cast

from hardgate.client import calls, supervising
from hardgate.client.errors import Refused, Unreachable
from hardgate.client.hold import Hold
from hardgate.client.holding import Holds
from hardgate.client.local import LocalChannel
from hardgate.client.oversight import Event
from hardgate.client.procedures import ProcedureRun, begin
from hardgate.client.records import DeviceStatus, Reading, Receipt
from hardgate.client.running import OnProgress, follow, ignore
from hardgate.client.session import Pause, Rpc, Session, Steps
from hardgate.client.subscription import PAUSE, Subscription
from hardgate.client.target import Target

if TYPE_CHECKING:
    from hardgate.client.channel import Channel

P = ParamSpec("P")
T = TypeVar("T")


def connect(
    address: str | None = None,
    token: str | None = None,
    *,
    ca_file: str | Path | None = None,
    timeout: float | None = None,
    site: str | Path | None = None,
) -> "Client":
    """A client of the gateway at `host:port`. It dials at its first call, and again when needed.

    The defaults come from HARDGATE_ADDRESS, HARDGATE_TOKEN and HARDGATE_CA. It uses TLS off
    loopback, and wherever there is a CA file. `timeout` is the seconds to wait for one reply:
    by default 10, and 80 for a command.

    With `site`, a folder on this host, it goes straight to that site's interlock instead. That is
    for the interlock's own user and root, and still needs a token.
    """
    if site is None:
        return Client(Target.find(address, token, ca_file), timeout)
    if address or ca_file:
        raise ValueError("a site is reached with no gateway, so give it no address or CA file")
    return Client(Target.at_site(site, token), timeout)


def _channel_to(target: Target) -> "Channel | LocalChannel":
    if target.site:
        return LocalChannel(target.site, target.token)
    # Imported here so that a call on the interlock's own sockets need not load gRPC.
    from hardgate.client.channel import Channel

    return Channel(target)


def _carried(
    call: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(call)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._run(call(client._session, *args, **kwargs))

    return method


class Client:
    """Threads may share one. Any method may raise `Unreachable`, and any but `stop`, `Refused`."""

    def __init__(self, target: Target, timeout: float | None) -> None:
        self.target = target
        self._channel = _channel_to(target)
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
        """The commands whose wait was cut short by Ctrl-C. Each may have happened."""
        return tuple(self._session.interrupted)

    def watch(self, *points: str) -> Generator[tuple[Reading, ...], None, None]:
        """`read_many`, again whenever there is news."""
        with closing(self._channel.stream(self._session.watch(points))) as replies:
            yield from map(self._session.readings, replies)

    def events(
        self, after: int | None = None, kinds: Sequence[str] = ()
    ) -> Generator[Event, None, None]:
        """The ledger's records after that `seq`, or from its first use. It resumes by itself."""
        subscription = Subscription(after, kinds)
        while True:
            try:
                with closing(self._channel.stream(subscription.rpc)) as replies:
                    for reply in replies:
                        yield from subscription.events(reply)
            except (Refused, Unreachable) as error:
                subscription.lost(error)
            time.sleep(PAUSE)

    def lease(self, device: str, *more: str, duration: float | None = None) -> Hold:
        """Takes all of the devices or none. With `duration`, in seconds, for a fixed time."""
        hold = Hold(self._session, self._run)
        self._run(self._holds.take(hold, (device, *more), duration))
        return hold

    def release(self, device: str) -> DeviceStatus:
        """Ends whichever lease this credential's name has on the device, which makes it safe."""
        return self._run(self._holds.release(device))

    def run_procedure(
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
        Ctrl-C goes to the clean-up, and is raised after it.
        """
        terms = {"model": model, "harness": harness}
        begun = begin(self._session, procedure, parameters or {}, terms)
        with Hold(self._session, self._run) as hold:
            return self._run(follow(begun, hold, on_progress))

    def close(self) -> None:
        """Releases the leases that live by heartbeats. Those for a fixed time go on."""
        with closing(self._channel):
            self._run(self._holds.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    if isinstance(step, Pause):
                        time.sleep(step.seconds)
                    reply = self._channel.ask(step) if isinstance(step, Rpc) else None
                except BaseException as error:
                    resume = partial(steps.throw, error)
                else:
                    resume = partial(steps.send, reply)
                step = resume()
        except StopIteration as end:
            return cast(T, end.value)
