"""Raw values as 16-bit registers, and back."""

import math
import struct
from collections.abc import Callable, Sequence

from hardgate_drivers.contract import NotSentError
from hardgate_drivers.modbus.points import FORMATS, ModbusPoint, ModbusVariable
from hardgate_envelopes.values import RawArgument, Sample

_ENDS = {"big": ">", "little": "<"}


def to_registers(variable: ModbusVariable, raw: RawArgument) -> list[int]:
    """Exactly `raw`, or `NotSentError`: what was checked is what the device must get.

    A bit field comes in its place, with the register's other bits 0.
    """
    layout = FORMATS[variable.type]
    try:
        packed = struct.pack(layout, raw)
        (kept,) = struct.unpack(layout, packed)
    except (struct.error, OverflowError):
        kept = math.nan
    if kept != raw or math.isinf(kept) or isinstance(raw, bool) != (variable.type == "boolean"):
        raise NotSentError(f"{raw!r:.80} is no {variable.type}")
    words: Sequence[int] = struct.unpack(f">{variable.width}H", packed)
    if field := variable.field:
        if kept >> len(field):
            raise NotSentError(f"{kept} does not fit {len(field)} bits")
        words = [kept << field.start]
    return _reordered(variable, words)


def from_registers(variable: ModbusVariable, registers: Sequence[int]) -> Sample:
    return reader(variable)(registers)


def reader(variable: ModbusVariable) -> Callable[[Sequence[int]], Sample]:
    """`from_registers` for one variable, with all that is the same on every poll looked up once."""
    # Little-endian is both orders reversed, so the bytes are swapped only where the two differ.
    order = variable.word_order or "big"
    pack = struct.Struct(f"{'>' if order == variable.byte_order else '<'}{variable.width}H").pack
    unpack = struct.Struct(FORMATS[variable.type].replace(">", _ENDS[order])).unpack
    field, boolean = variable.field, variable.type == "boolean"
    sentinels = variable.sentinels if isinstance(variable, ModbusPoint) else {}

    def read(registers: Sequence[int]) -> Sample:
        (raw,) = unpack(pack(*registers))
        if field:
            raw = (raw >> field.start) % 2 ** len(field)
        if raw in sentinels:
            return Sample(None, f"the device reports a fault: {sentinels[raw]}")
        if not math.isfinite(raw) or (boolean and raw > 1):
            return Sample(None, f"the device gave {raw}, which is no {variable.kind}")
        return Sample(bool(raw) if boolean else raw)

    return read


def _reordered(variable: ModbusVariable, words: Sequence[int]) -> list[int]:
    """From the most significant first to the device's order."""
    if variable.byte_order == "little":
        words = [int.from_bytes(word.to_bytes(2, "little")) for word in words]
    return list(reversed(words) if variable.word_order == "little" else words)
