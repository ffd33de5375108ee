"""The calls of the Robotic Arm Dataset, as reads and commands of examples/chemistry-lab.

It renames, and attaches units. It fills in nothing, and a call with an argument that it does not
know is `Inexpressible`. Only `wait` and `timeout` go no further: they are the caller's own.
"""

import ast
import csv
import gzip
import re
from dataclasses import dataclass

COLUMNS = ("Run", "Timestamp", "Module", "Method_Name", "Arguments")


@dataclass(frozen=True)
class Read:
    points: tuple[str, ...]


@dataclass(frozen=True)
class Command:
    target: str
    #: (value, unit) by argument. A write has the one argument "value".
    values: dict
    write: bool = False


@dataclass(frozen=True)
class Inexpressible:
    why: str


def runs(path):
    """Each run's calls, the earliest run first."""
    found, began = {}, {}
    opener = gzip.open if str(path).endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if missing := [name for name in COLUMNS if name not in (rows.fieldnames or ())]:
            raise ValueError(f"it has no column {missing[0]}")
        for row in rows:
            run, time, *call = (row[name] for name in COLUMNS)
            began.setdefault(run, time)
            found.setdefault(run, []).append(translate(*call))
    return [found[run] for run in sorted(found, key=began.get)]


def translate(module, method, text):
    try:
        return _MODULES[module](method, _arguments(text))
    except (KeyError, ValueError, TypeError, SyntaxError):
        return Inexpressible(f"{module} {method} {text}"[:200])


def _arguments(text):
    """One without a name is "value". A location gives its six numbers."""
    text = re.sub(r"\w+: Location\((.*?)\)", lambda found: found[1].replace("=", ": "), text)
    bare, *parts = re.split(r"(?:^|,) ?([A-Za-z]\w*): ?", text)
    named = dict(zip(parts[::2], map(ast.literal_eval, parts[1::2]), strict=True))
    return named | ({"value": bare} if bare else {})


def _call(target, given, **known):
    """`known` has, for each recorded name, its unit or (our name, unit)."""
    values = {}
    for name, value in given.items():
        ours, unit = known[name] if isinstance(known[name], tuple) else (name, known[name])
        values[ours] = (value, unit)
    return Command(target, values)


def _write(point, value, unit=""):
    return Command(point, {"value": (value, unit)}, write=True)


def _read(device, *points):
    return Read(tuple(f"{device}.{point}" for point in points))


def _n9(method, given):
    speeds = {"velocity": "1/s", "acceleration": "1/s/s"}
    axes = given.get("axes", ())
    axes = axes if isinstance(axes, tuple) else (axes,)
    match method, *sorted(given):
        case "ARM", *_:
            if "gripper" in given:  # in thousandths, for which there is no unit
                given["gripper"] /= 1000
            place = {axis: (axis.lower(), "um") for axis in "XYZ"}
            return _call("n9.move", given, **place, gripper="deg", elbow_bias="", **speeds)
        case ("MOVE",):
            return Command("n9.move_axes", {})
        case "HOME", "if_needed":
            return Command("n9.home", {"if_needed": (bool(given["if_needed"]), "")})
        case ("SPED",):
            return _read("n9", *speeds)
        case "SPED", *_:
            return _call("n9.set_speed", given, **speeds)
        case ("BIAS",):
            return _read("n9", "elbow_bias")
        case "BIAS", "bias":
            return _write("n9.elbow_bias", given["bias"])
        case "JLEN", "length_offset":
            return _write("n9.tool_length", given["length_offset"], "um")
        case "OUTP", "output":
            return _read("n9", f"output_{given['output']}")
        case "OUTP", "output", "value":
            return _write(f"n9.output_{given['output']}", {0: False, 1: True}[given["value"]])
        case "MVNG", "axes":
            return _read("n9", *(f"moving_{axis}" for axis in axes))
        case "POS", "axes", "units" if given["units"]:
            return _read("n9", *(f"axis_{axis}" for axis in axes))
        case "POS", "C":
            return _read("n9", *"xyz")
        case "CURR", "axis":
            return _read("n9", f"current_{given['axis']}")
        case ("PING",):
            return _read("n9", "alive")
    raise KeyError(method)


def _ur3(method, given):
    _waits(given, wait=True, timeout=None)
    if method in ("open_gripper", "close_gripper"):
        return _call(f"ur3.{method}", given, position="", velocity="", force="")
    if method == "move_joints":
        known = {"velocity": "deg/s", "acceleration": "deg/s/s", "relative": ""}
        return _call("ur3.move_joints", given, joint_positions=("joints", "deg"), **known)
    known = dict.fromkeys("xyz", "mm") | dict.fromkeys(("rx", "ry", "rz"), "deg")
    known |= {"velocity": "mm/s", "acceleration": "mm/s/s", "frame": ""}
    known |= {"move_to_location": {"relative": ""}, "move_circular": {"end": "mm"}}[method]
    return _call(f"ur3.{method}", given, **known)


def _waits(given, **usual):
    for name, value in usual.items():
        if given.pop(name, value) != value:
            raise ValueError(name)


def _pump(method, given):
    (value,) = given.values()  # its name only says where in a chain of commands it stood
    return {
        "Q": _read("pump", "moving"),
        "I": _write("pump.port", value),
        "V": _write("pump.velocity", value, "1/s"),
        "A": Command("pump.move_to", {"position": (value, "")}),
        "P": Command("pump.draw", {"counts": (value, "")}),
    }[method]


_QUERIES = {
    "IN_NAME": "model",
    "IN_PV_1": "probe_temperature",
    "IN_PV_2": "plate_temperature",
    "IN_PV_4": "speed",
    "IN_SP_1": "setpoint",
    "IN_SP_4": "speed_setpoint",
}


def _plate(method, given):
    match *method.split("_"), *given:
        case "OUT", "SP", "4", "value":
            return _write("plate.speed_setpoint", float(given["value"]), "rpm")
        case ("START" | "STOP" as verb, channel):
            return _write({"1": "plate.heating", "4": "plate.stirring"}[channel], verb == "START")
        case "IN", *_ if not given:
            return _read("plate", _QUERIES[method])
    raise KeyError(method)


def _balance(method, given):
    _waits(given, wait_for=True)
    plain = {"zero": "zero", "home_z_stage": "home_stage", "start_dosing": "dose"}
    match method, *given:
        case "front_door_position", "value":
            return _write("balance.door_open", {"open": True, "close": False}[given["value"]])
        case ("lock_dosing_pin_position" | "unlock_dosing_pin_position",):
            return _write("balance.pin_locked", method.startswith("lock"))
        case "set_home_direction", "direction":
            return _write("balance.home_direction", given["direction"])
        case "target_mass", "value":
            return _write("balance.target_mass", float(given["value"]), "mg")
        case "move_z_stage", *_:
            return _call("balance.move_stage", given, steps="", speed="1/s")
    return _call(f"balance.{plain[method]}", given)


_MODULES = {
    "C9": _n9,
    "UR3Arm": _ur3,
    "Tecan Cavro": _pump,
    "Magnetic Stirrer": _plate,
    "ArduinoAugmentedQuantos": _balance,
}
