"""The files that a new site starts with. They pass `hardgate check`, and allow nothing."""

import re
from pathlib import Path

from hardgate.site.documents import ENVELOPE, SITE

_SITE_HEAD = """\
# What is on the bench and how to reach it. What is allowed is in envelope.toml.
# After each edit, run `hardgate check` on this folder.
format = 1
name = "NAME"

[listen]
grpc = "127.0.0.1:7440"
console = "127.0.0.1:7441"  # the page with the STOP button

"""

_SITE = """\
## An instrument that has a profile needs little more than its address.
# [devices.bath]
# profile = "julabo"
# address = "/dev/ttyUSB0"

## Any other device lists its points.
# [devices.heater]
# driver = "modbus"
# address = "tcp://127.0.0.1:5020"
# device_id = 1
# notes = "What an agent should know before it uses this device."
#
# [devices.heater.points]
# setpoint = { holding = 0, type = "int16", scale = 0.1, unit = "degC", writable = true }
# enabled = { coil = 0, writable = true }
# temperature = { input = 0, type = "int16", scale = 0.1, unit = "degC" }

## An e-stop box cuts these devices' power for its button, its sensor, or a silent host.
# [estop]
# address = "/dev/hardgate/estop"
# cuts = ["heater"]
"""

ENVELOPE_HEAD = """\
# What agents may do. A point or action that has no entry under [limits] is refused.
format = 1

[deadman]
max_silence = "2 s"  # the longest gap between an agent's heartbeats
max_idle = "10 min"  # the longest gap between its commands

"""

_ENVELOPE = """\
## The numbers below only show the form: take yours from your own equipment.
# [limits.heater.setpoint]
# min = "5 degC"
# max = "40 degC"
#
# [limits.heater.enabled]
# allow = true

## A monitor is checked on every reading, and trips when its condition fails.
# [monitors.overheat]
# condition = "heater.temperature < '50 degC'"
# devices = ["heater"]

## Every device with limits needs a safe state.
# [safe.heater]
# steps = [{ write = "enabled", value = false }]
"""


def site_head(folder: Path) -> str:
    name = re.sub(r"[^\w.-]+", "-", folder.resolve().name)[:64] or "site"
    return _SITE_HEAD.replace("NAME", name)


def starter_files(folder: Path) -> dict[str, str]:
    return {SITE: site_head(folder) + _SITE, ENVELOPE: ENVELOPE_HEAD + _ENVELOPE}
