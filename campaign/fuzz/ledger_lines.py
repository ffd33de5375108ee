"""A ledger's record under a hash that fits it, and a witness's line: read, or refused by name."""

import json
import tempfile
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path

from hardgate.ledger.records import GENESIS, BadRecord, Checkpoint, LedgerError, Row, link, parse
from hardgate.ledger.timeline import tell
from hardgate.ledger.witness import Witnesses
from hardgate_envelopes.values import Now
from tests.harness.rig import oven

KEY, NOW = "ab" * 32, Now(100.0, 1.8e9)


def _story():
    rig = oven()
    rig.write("heater.enabled", True)
    rig.write("heater.setpoint", float("nan"), "degC")
    rig.plant["guard.temperature"] = 95.0
    rig.wait(0.1)
    return [*rig.recorded(), rig.core.journal.memory.snapshot(rig.time)]


_SIGNED = link(GENESIS, NOW, Checkpoint("periodic", KEY, "cd" * 64)).body
_LOGGED = json.dumps({"event": "checkpoint", "record": _SIGNED.decode()})
SEEDS = [link(GENESIS, NOW, fact).body for fact in _story()]
SEEDS += [_SIGNED, f"May 1 bench hardgate[7]: {_LOGGED}\n".encode()]
SEEDS += [json.dumps({"MESSAGE": _LOGGED}).encode()]


def check(data):
    try:
        entry = parse(Row(1, data, sha256(data).hexdigest())).entry()
    except BadRecord:
        pass
    else:
        again = link(GENESIS, NOW, entry)
        assert link(GENESIS, NOW, parse(again).entry()) == again
        assert all(isinstance(part, str) for part in tell(entry))
    if b"checkpoint" in data:
        with tempfile.NamedTemporaryFile(buffering=0) as file, suppress(LedgerError):
            file.write(data)
            with closing(Witnesses([Path(file.name)], KEY)) as witnesses:
                witnesses.load(GENESIS)
                witnesses.end(0)
            raise AssertionError("a witness passed against an empty ledger")
