"""A procedure's text, as an agent may send it: one that reads back the same, or its mistakes.

An input is the number of an example site, and the text.
"""

import math
from hashlib import sha256

from hardgate.site.loading import SiteError, load
from hardgate.site.procedures import read_procedure
from tests.harness.bench import EXAMPLES

_PATHS = sorted(EXAMPLES.glob("*/procedures/*.toml"))
CATALOGS = [load(path.parents[1]).rules.catalog for path in _PATHS]
SEEDS = [bytes([number]) + path.read_bytes() for number, path in enumerate(_PATHS)]


def check(data):
    catalog = CATALOGS[int.from_bytes(data[:1]) % len(CATALOGS)]
    try:
        procedure = read_procedure(catalog, data[1:].decode(errors="replace"))
    except SiteError as error:
        assert error.lines
        for line in error.lines:
            assert line.startswith("procedure: ")
            assert line.isprintable(), line
        return
    assert 0 < procedure.max_duration < math.inf
    assert set(procedure.targets) <= set(catalog.targets)
    assert procedure.digest == sha256(procedure.text.encode()).hexdigest()
    assert read_procedure(catalog, procedure.text).digest == procedure.digest
