"""A site of 100 heaters: what polling them costs, and how soon a stop reaches the last."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.disk import folder_on_disk
from benchmarks.memory import peak_megabytes
from benchmarks.rows import Row
from tests.harness.bench import RunningSite
from tests.harness.programs import program
from tests.harness.waiting import boottime, until

POLL, WINDOW, STOPS = 0.1, 4.0, 5

SITE = """format = 1
name = "many"
max_rate = 1000000

[listen]
grpc = "127.0.0.1:7440"
"""
DEVICE = """
[devices.{name}]
driver = "modbus"
address = "tcp://127.0.0.1:{port}"
device_id = {id}
poll = "100 ms"
timeout = "1 s"
max_age = "3 s"

[devices.{name}.points]
enabled = {{ coil = 0, writable = true }}
setpoint = {{ holding = 0, type = "int16", scale = 0.1, unit = "degC", writable = true }}
block = {{ input = 0, type = "int16", scale = 0.01, unit = "degC" }}
lid = {{ input = 1, type = "int16", scale = 0.01, unit = "degC" }}
sample = {{ input = 2, type = "int16", scale = 0.01, unit = "degC" }}
current = {{ input = 3, type = "uint16", scale = 0.001, unit = "A" }}
voltage = {{ input = 4, type = "uint16", scale = 0.01, unit = "V" }}
fan = {{ input = 5, type = "uint16", unit = "rpm" }}
room = {{ input = 6, type = "float32", word_order = "big", unit = "degC" }}
humidity = {{ input = 8, type = "float32", word_order = "big", unit = "%" }}
"""
ENVELOPE = """format = 1

[deadman]
max_unattended = "1 h"

[supervision]
max_repeats = 1000
"""
LIMITS = """
[limits.{name}.setpoint]
min = "5 degC"
max = "80 degC"

[limits.{name}.enabled]
requires = ["{name}.block < '70 degC'"]

[monitors.{name}_overheat]
condition = "{name}.block < '90 degC'"
devices = ["{name}"]
action = "latch"

[safe.{name}]
steps = [{{ write = "enabled", value = false }}, {{ write = "setpoint", value = "20 degC" }}]
"""


class Seen(NamedTuple):
    """One heater, from its own end of the wire."""

    polls: float
    on: float
    #: When the first write since the last look came, if it switched the heater off.
    off_at: float


class Heaters:
    def __init__(self, process, devices):
        self._process = process
        self.names = [f"heater{n}" for n in range(devices)]
        ports = process.stdout.readline().split()
        places = [(ports[n], 1) if len(ports) > 1 else (ports[0], n + 1) for n in range(devices)]
        tables = (
            DEVICE.format(name=name, port=port, id=id)
            for name, (port, id) in zip(self.names, places, strict=True)
        )
        self.files = {
            "site.toml": SITE + "".join(tables),
            "envelope.toml": ENVELOPE + "".join(LIMITS.format(name=name) for name in self.names),
        }

    def look(self):
        print(file=self._process.stdin, flush=True)
        return [Seen(*map(float, it.split(","))) for it in self._process.stdout.readline().split()]


@contextmanager
def running(devices, links):
    with folder_on_disk() as folder:
        source, built = Path(__file__).parent / "peers" / "heaters.c", folder / "heaters"
        subprocess.run([program("cc"), "-O2", source, "-o", built, "-lmodbus"], check=True)
        command, pipe = [built, str(devices), str(links)], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            heaters = Heaters(process, devices)
            with RunningSite(folder / "site", heaters.files) as site:
                yield site.start(), heaters


def switch_on(lab, heaters, setpoint=None):
    def one(name):
        lab.lease(name, duration=600)
        if setpoint:
            lab.write(f"{name}.setpoint", setpoint, "degC")
        lab.write(f"{name}.enabled", True)

    with ThreadPoolExecutor(10) as pool:  # one after another takes minutes on a busy machine
        list(pool.map(one, heaters.names))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def polling(pid, heaters):
    """The interlock's percent of a core, and the polls a second of the least polled heater."""
    before, spent, began = heaters.look(), cpu_seconds(pid), boottime()
    time.sleep(WINDOW)
    after, spent, took = heaters.look(), cpu_seconds(pid) - spent, boottime() - began
    assert all(one.on for one in after), "a heater went off by itself"
    polls = (new.polls - old.polls for old, new in zip(before, after, strict=True))
    return 100 * spent / took, min(polls) / took


def time_stop(lab, heaters, pause):
    """Milliseconds from the call until the last heater has been told to switch off."""
    time.sleep(pause)
    assert all(one.on for one in heaters.look()), "a heater went off before the stop"
    called = boottime()
    lab.stop("benchmark")
    off = [0.0] * len(heaters.names)

    def all_off():
        off[:] = (known or seen.off_at for known, seen in zip(off, heaters.look(), strict=True))
        return all(off)

    until(all_off)
    return 1000 * (max(off) - called)


def stops(site, lab, heaters):
    chance = random.Random(0)  # stops must fall anywhere in the polling cycle
    for turn in range(STOPS):
        if turn:
            site.reset()
            switch_on(lab, heaters)
        yield time_stop(lab, heaters, chance.uniform(POLL, 2 * POLL))


def measure():
    with running(10, 10) as (site, heaters):
        switch_on(site.client(), heaters, 40)
        few, few_rate = polling(site.pids["interlock"], heaters)
    yield Row("10 devices on 10 links: interlock's share of a core", few, "%")
    for links, work in ((100, "100 devices on 100 links"), (1, "100 devices on one link")):
        with running(100, links) as (site, heaters):
            switch_on(lab := site.client(), heaters, 40)
            share, rate = polling(pid := site.pids["interlock"], heaters)
            ms = list(stops(site, lab, heaters))
            megabytes = peak_megabytes(pid)
        yield Row(f"{work}: interlock's share of a core", share, "%", 60)
        if links > 1:
            growth = (share / rate) / (few / few_rate)  # polling less often must not pass for cheap
            yield Row(f"{work}: cost of a round of polls, over that for 10", growth, "x", 10)
        # With some slack for the window's edges: a figure from fewer polls would mean nothing.
        yield Row(f"{work}: slowest device's time between polls", 1000 / rate, "ms", 105)
        yield Row(f"{work}: interlock's peak resident memory", megabytes, "MB", 150)
        yield Row(f"{work}: stop call to the last safe write, median", median(ms), "ms", 100)
        yield Row(f"{work}: the same, worst of {STOPS}", max(ms), "ms", 100)
