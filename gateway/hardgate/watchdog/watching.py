"""Keeps the interlock and the gateway running, and makes devices safe when the interlock fails."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hardgate.site.loading import Site, SiteError, load_accepted
from hardgate.site.settings import split_address
from hardgate.site.state import SiteBusyError, exclusively, lock_site, prepare
from hardgate.watchdog.children import START_GRACE, Child, Children, now

#: A process that fails within this many seconds of its start has failed quickly.
QUICK = 30.0
MAX_QUICK_FAILURES = 5
#: Seconds for a process that has nothing left to do, or was killed, to be gone.
_EXIT_GRACE = 5.0
_UNCONFIRMED = "the safe state is not confirmed: check the devices by hand"


class WatchError(Exception):
    """Watching has ended badly. The message is one line."""


@contextmanager
def claim(site: Site) -> Iterator[None]:
    """Raises `OSError`, before any device is touched, if the site or its port is in use."""
    prepare(site.folder)
    # The site's own lock is free for a moment whenever another `run` restarts its interlock.
    with exclusively(site.folder / "state" / "run", f"the site {site.folder} is already run"):
        with lock_site(site.folder):
            # A real site goes on without its console. A simulation's would keep trying, and
            # take the port as soon as the gateway that has it restarts.
            for key in ("grpc", "console", "metrics") if site.simulated else ("grpc",):
                if fault := port_fault(site, key):
                    raise OSError(fault)
        yield


def port_fault(site: Site, key: str) -> str:
    """Why that address of `[listen]` cannot be had, if it is set and cannot."""
    if not (address := getattr(site.settings.listen, key)):
        return ""
    try:
        host, port = split_address(address)
        family, *_, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(where)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        return f"cannot listen on {address} (site.toml, listen.{key}): {cause}"
    return ""


class Watch:
    """`announce` gets the pids of interlock and gateway when both first serve; `tell`, the news."""

    def __init__(
        self,
        site: Site,
        children: Children,
        announce: Callable[[int, int], None],
        tell: Callable[[str], None],
    ) -> None:
        self._site, self._children, self._announce, self._tell = site, children, announce, tell
        self._announced = False
        self._quick_failures = {"interlock": 0, "gateway": 0}
        self._gateway_due: float | None = None
        #: Whether the devices were dealt with after the latest interlock ended.
        self._settled = False
        self._interlock = children.start("interlock")
        self._gateway = children.start("gateway")

    def run(self) -> None:
        """Returns after a signal, once the devices are safe. Raises `WatchError` otherwise."""
        try:
            while not self._children.ending:
                self._children.wait(self._attend)
        finally:
            safe = self._shut_down()
        if not safe:
            raise WatchError(_UNCONFIRMED)

    def _attend(self) -> bool:
        if self._children.ending:
            return True
        if failure := self._failure(self._interlock):
            self._replace_interlock(failure)
        elif self._gateway_due is not None:
            if now() >= self._gateway_due:
                self._gateway, self._gateway_due = self._children.start("gateway"), None
        elif failure := self._failure(self._gateway):
            self._replace_gateway(failure)
        elif not self._announced and self._interlock.ready and self._gateway.ready:
            self._announced = True
            self._announce(self._interlock.pid, self._gateway.pid)
        return False

    def _failure(self, child: Child) -> str:
        if (status := child.status) is not None:
            return f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        return "hangs" if child.hung(self._site.settings.watchdog) else ""

    def _replace_interlock(self, failure: str) -> None:
        failures = self._count_failure("interlock", self._interlock)
        self._tell(f"the interlock {failure}")
        self._kill(self._interlock)
        if not self._interlock.ready and self._is_anothers():
            self._settled = True
            raise WatchError("another interlock has taken the site")
        safe = self._make_safe()
        self._settled = True
        state = "" if safe else f"; {_UNCONFIRMED}"
        if not self._announced and not self._interlock.ready:
            raise WatchError(f"the interlock did not start{state}")
        if failures >= MAX_QUICK_FAILURES:
            raise WatchError(f"the interlock failed {failures} times in a row: giving up{state}")
        if self._children.ending:
            if not safe:
                raise WatchError(_UNCONFIRMED)
            return
        self._tell(f"starting the interlock again, latched until an operator resets it{state}")
        self._interlock, self._settled = self._children.start("interlock"), False

    def _replace_gateway(self, failure: str) -> None:
        self._gateway.send(signal.SIGKILL)
        if not self._announced and not self._gateway.ready:
            raise WatchError(f"the gateway did not start: it {failure}")
        # It is never given up on: the interlock guards the devices, and fixed leases go on.
        pause = min(0.1 * self._count_failure("gateway", self._gateway) ** 2, 10)
        self._tell(f"the gateway {failure}; starting it again")
        self._gateway_due = now() + pause

    def _count_failure(self, name: str, child: Child) -> int:
        quick = now() - child.started < QUICK
        self._quick_failures[name] = self._quick_failures[name] + 1 if quick else 1
        return self._quick_failures[name]

    def _is_anothers(self) -> bool:
        """Whether another interlock won a race for the site. `safe` would stop its work."""
        try:
            with lock_site(self._site.folder):
                return False
        except OSError as error:
            return isinstance(error, SiteBusyError) and self._interlock.ended

    def _kill(self, child: Child) -> None:
        child.send(signal.SIGKILL)
        self._children.wait(lambda: child.ended, _EXIT_GRACE)

    def _make_safe(self) -> bool:
        self._tell("making the devices safe")
        safe = self._children.start("safe", outlives_us=True)
        if not self._children.wait(lambda: safe.ended, START_GRACE):
            self._children.wait(lambda: safe.ended, self._time_for_safe_steps())
        if not safe.ended:
            self._tell("hardgate safe hangs")
            self._kill(safe)
        return safe.status == 0

    def _time_for_safe_steps(self) -> float:
        """Enough for every step in turn. A restarted interlock may have accepted newer files."""
        site = self._site
        with suppress(SiteError, OSError):
            site = load_accepted(site.folder)
        return START_GRACE + sum(
            step.deadline for plan in site.rules.plans.values() for step in plan.steps
        )

    def _shut_down(self) -> bool:
        self._gateway.send(signal.SIGTERM)
        safe = self._settled or self._end_interlock() or self._make_safe()
        if not self._children.wait(lambda: self._gateway.ended, _EXIT_GRACE):
            self._kill(self._gateway)
        return safe

    def _end_interlock(self) -> bool:
        """Lets it make the devices safe, for as long as it feeds the watchdog."""
        self._interlock.send(signal.SIGTERM)
        self._children.wait(
            lambda: bool(self._failure(self._interlock)), self._time_for_safe_steps()
        )
        self._kill(self._interlock)
        return self._interlock.status == 0
