"""The part of the interlock that needs no disk and no callers: the core, its buses and its time."""

import secrets
import threading
from collections.abc import Callable, Sequence
from typing import Any

from hardgate import notify
from hardgate.interlock import clock
from hardgate.interlock.bus import Bus
from hardgate.interlock.engine import Engine
from hardgate.interlock.lag import Lag
from hardgate.interlock.line import Line
from hardgate.site.loading import Site
from hardgate_drivers.contract import Link
from hardgate_envelopes.core import Core
from hardgate_envelopes.facts import MadeSafe

TICK, FEED = 0.05, 0.1
#: Seconds to wait for safe steps, so that a reply can say how they ended.
SAFE_WAIT = 2.0


class Plant:
    def __init__(self, site: Site, links: Sequence[Link[Any]]) -> None:
        self.boot = secrets.token_hex(4)
        self.simulated = site.simulated
        self.core = Core(site.rules, self.boot, clock.now(), site.settings.max_rate)
        self.engine = Engine(self.core)
        self.lag = Lag(clock.boot_time())
        #: Says what is wrong with the ledger, without waiting.
        self.ledger_fault: Callable[[], str] = lambda: ""
        self._buses = [Bus(link, self.engine) for link in links]
        self.bus_of = {
            name: bus for link, bus in zip(links, self._buses, strict=True) for name in link.devices
        }
        self.engine.buses = {name: bus.turns for name, bus in self.bus_of.items()}
        estop = site.rules.estop
        self._line = Line(estop.address, self.engine, self.advancing) if estop else None
        self._closing = threading.Event()

    def start(self) -> None:
        for bus in self._buses:
            bus.start()
        threading.Thread(target=self._keep_time, name="time", daemon=True).start()
        if self._line:
            self._line.start()

    def until_safe(self, devices: Sequence[str], timeout: float | None = None) -> None:
        """Waits for the safe steps that are running. Each of those has its own deadline."""
        keepers = self.core.state.keepers
        with self.engine:
            runs = [(keepers[name], keepers[name].run) for name in devices if name in keepers]
        self.engine.wait(lambda: all(not run or k.run is not run for k, run in runs), timeout)

    def until_dark(self, timeout: float) -> None:
        """If the devices behind the relay are latched, waits for it to be seen open."""
        state = self.core.state
        if box := state.box:
            self.engine.wait(
                lambda: box.dark or not any(map(state.latch.holding, box.cuts)), timeout
            )

    def results(self) -> dict[str, MadeSafe]:
        with self.engine:
            return {name: k.last for name, k in self.core.state.keepers.items() if k.last}

    def close(self) -> None:
        self._closing.set()
        if self._line:
            self._line.close()
        for bus in self._buses:
            bus.turns.close()
        for bus in self._buses:
            bus.close()

    def advancing(self, now: float) -> bool:
        return all(bus.advancing(now) for bus in self._buses)

    def _keep_time(self) -> None:
        fed, pause = 0.0, 0.0
        while not self._closing.wait(pause):
            with self.engine as now:
                self.core.ledger(now, self.ledger_fault())
                due = self.core.tick(now)
                self.lag.ticked(now.boot, min(TICK, due - now.boot))
            if now.boot >= fed + FEED and self.advancing(now.boot):
                notify.alive()
                fed = now.boot
            pause = max(0.0, min(TICK, due - clock.boot_time()))
