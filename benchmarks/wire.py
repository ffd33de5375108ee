"""The wax bench with nothing between it and libmodbus, which notes the time of each request."""

from contextlib import contextmanager
from statistics import median

from benchmarks.rows import Row, percentile
from tests.harness.bench import wax_bench
from tests.harness.waiting import until

#: The example's, in seconds.
POLL = 0.05
#: Function, address and value of the heater's first safe step.
OFF = (5, 0, 0)


@contextmanager
def untapped_site(folder, *changes, env=None):
    """Without its bath. `changes` are as for `wax_bench`."""
    # A fast machine would otherwise measure the rate limit's refusals.
    unlimited = ('name = "wax-bench"', 'name = "wax-bench"\nmax_rate = 1000000')
    with wax_bench(folder, changes=[unlimited, *changes], start=False) as site:
        file = site.folder / "site.toml"
        text = file.read_text().replace(site.heater_wire.address, site.heater.address)
        file.write_text(text.replace(site.guard_wire.address, site.guard.address))
        yield site.start(env=env)


def writes(server):
    """Those that have come since the server's log was last read."""
    return [request for request in server.log() if request.function > 4]


def switch_on(site, lab):
    """The heater's log starts afresh once it is on."""
    lab.write("heater.enabled", True)
    site.heater.log()
    assert site.heater.coil[0], "the heater did not stay on"


def switched_off(site):
    """When the next write came to the heater. It must be the one that switches it off."""
    first = until(lambda: writes(site.heater), what="a safe write")[0]
    assert (first.function, first.address, first.word) == OFF, first
    assert not site.heater.coil[0]
    return first.time


def ms_between(cause, effect):
    assert cause < effect, "the safe write came before its cause"
    return 1000 * (effect - cause)


def spread(work, ms, target):
    yield Row(f"{work}, median", median(ms), "ms")
    yield Row(f"{work}, p99 of {len(ms)}", percentile(ms, 99), "ms", target)
