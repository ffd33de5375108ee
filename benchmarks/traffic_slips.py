"""The slips that a script or an agent makes in one number of a command."""

from dataclasses import replace

#: For each unit of the traffic, others of its dimension.
_ALIKE = {
    "um": ("mm", "nm"),
    "mm": ("um", "cm", "m"),
    "deg": ("rad",),
    "mg": ("g", "ug"),
    "rpm": ("deg/s", "rad/s"),
    "1/s": ("1/min", "1/ms"),
    "1/s/s": ("1/min/s", "1/ms/s"),
    "mm/s": ("m/s", "cm/s", "mm/min"),
    "mm/s/s": ("m/s/s", "cm/s/s"),
    "deg/s": ("rad/s", "rpm"),
    "deg/s/s": ("rad/s/s",),
}
_FACTORS = {"ten times": 10, "a tenth": 0.1, "flipped sign": -1}
OTHER, SAME = "unit of another dimension", "unit of the same dimension"
KINDS = (*_FACTORS, OTHER, SAME)


def numbers(command):
    return [
        name for name, (value, _) in command.values.items() if type(value) in (int, float, list)
    ]


def slip(command, kind, random):
    """The argument that was hit and the new command, which is None if the slip changes nothing."""
    name = label = random.choice(numbers(command))
    value, unit = was = command.values[name]
    if kind == OTHER:
        unit = random.choice(("mL", "degC", "V"))
    elif kind == SAME:
        unit = random.choice(_ALIKE[unit]) if unit and value else unit
    elif isinstance(value, list):
        index = random.randrange(len(value))
        label = f"{name}[{index}]"
        value = [n * _FACTORS[kind] if at == index else n for at, n in enumerate(value)]
    else:
        value *= _FACTORS[kind]
    if (value, unit) == was:
        return label, None
    return label, replace(command, values=command.values | {name: (value, unit)})
