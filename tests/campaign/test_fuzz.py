"""Every fuzz target on its seeds and on blind mutations of them, with no atheris."""

import subprocess
from itertools import islice

import pytest

from campaign.fuzz import firmware, interlock
from campaign.fuzz.targets import NAMES, mutations, target
from tests.harness.programs import program

#: Fewer where one input takes milliseconds.
MUTATIONS = {"site_files": 25, "procedure_files": 60, "calls": 100, "frames": 60}


@pytest.fixture(scope="module", autouse=True)
def _end_the_interlock():
    yield
    interlock.close()


@pytest.mark.parametrize("name", NAMES)
def test_a_target_finds_no_fault_near_its_seeds(name):
    module = target(name)
    for data in [*module.SEEDS, *islice(mutations(module.SEEDS, 1), MUTATIONS.get(name, 400))]:
        module.check(data)


def test_the_fuzzed_calls_really_reach_the_device():
    interlock.close()
    calls = target("calls")
    calls.check(calls.call("agent", "Write"))
    assert interlock.ready().heater.raws["setpoint"] == 400


def test_the_firmwares_target_finds_no_fault_near_its_seeds(tmp_path):
    (main := tmp_path / "main.c").write_text(
        "#include <stdio.h>\n"
        "int LLVMFuzzerTestOneInput(const unsigned char *, size_t);\n"
        "int main(void) { unsigned char data[256]; int size;\n"
        "  while ((size = getchar()) >= 0)\n"
        "    LLVMFuzzerTestOneInput(data, fread(data, 1, size, stdin)); }\n"
    )
    inputs = [*firmware.SEEDS, *islice(mutations(firmware.SEEDS, 1), 2000)]
    stream = b"".join(bytes([len(data[:255])]) + data[:255] for data in inputs)
    built = firmware.build(tmp_path, (program("gcc"), main))
    assert subprocess.run([built], input=stream).returncode == 0
