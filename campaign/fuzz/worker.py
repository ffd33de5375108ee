"""Runs one target under atheris, which takes over the process: NAME [libFuzzer's options]."""

import sys
from functools import partial

import atheris

from campaign.fuzz.targets import attempt, target

if __name__ == "__main__":
    with atheris.instrument_imports(include=["hardgate", "hardgate_drivers", "hardgate_envelopes"]):
        module = target(sys.argv[1])
    for seed in module.SEEDS[:1]:  # what is loaded late must not count against an input
        module.check(seed)
    atheris.Setup([sys.argv[0], *sys.argv[2:]], partial(attempt, module))
    atheris.Fuzz()
