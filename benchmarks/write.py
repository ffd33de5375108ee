"""A confirmed, logged write, beside the same Modbus exchanges through other servers and none."""

from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks import peers
from benchmarks.disk import file_system, flushes, folder_on_disk
from benchmarks.peers.blocks import timed
from benchmarks.rows import Row
from benchmarks.wire import untapped_site
from tests.harness.waiting import free_port

ROUNDS, BLOCK = 30, 100


def set_setpoint(lab, setpoint):
    receipt = lab.write("heater.setpoint", setpoint, "degC")
    assert receipt.outcome == "confirmed", receipt
    return next(reading.value for reading in receipt.after if reading.point == "heater.setpoint")


def interleave(blocks):
    """Each one's median in ms. They take turns, so that a busy spell slows them all."""
    order, times = list(blocks), {name: [] for name in blocks}
    for block in blocks.values():
        block(2 * BLOCK)  # to warm up
    for _ in range(ROUNDS):
        for name in order:
            times[name] += blocks[name](BLOCK)
        order.reverse()
    return {name: 1000 * median(samples) for name, samples in times.items()}


def caller(stack, peer, modbus_port):
    """Starts a peer's server and its client, each a process."""
    port = free_port()
    stack.enter_context(peers.running(f"{peer}_server.py", port, modbus_port))
    return stack.enter_context(peers.running(f"{peer}_client.py", port))


def measure():
    with folder_on_disk() as folder, untapped_site(folder) as site, ExitStack() as stack:
        lab, port = site.client(), site.heater.port
        blocks = {
            "hardgate": partial(timed, partial(set_setpoint, lab)),
            **{peer: caller(stack, peer, port) for peer in ("sila", "tango", "relay")},
            "pymodbus": stack.enter_context(peers.running("direct.py", port)),
            "flush": partial(flushes, folder),
        }
        with lab.lease("heater"):
            ms = interleave(blocks)
        yield Row("Confirmed, logged write through hardgate, median", ms["hardgate"], "ms")
        yield Row("The same write and read-back through sila2", ms["sila"], "ms")
        yield Row("The same through PyTango", ms["tango"], "ms")
        yield Row("The same through a bare gRPC relay", ms["relay"], "ms")
        yield Row("The same with pymodbus alone", ms["pymodbus"], "ms")
        yield Row(f"One flush of the site's disk ({file_system(folder)})", ms["flush"], "ms")
        yield Row("hardgate's write over sila2's", ms["hardgate"] / ms["sila"], "x", 1)
