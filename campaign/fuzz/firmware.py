"""Builds `firmware.c` around the box's real link, with libFuzzer and the sanitizers."""

import subprocess
from pathlib import Path

FIRMWARE = Path(__file__).parents[2] / "firmware-estop"
SEEDS = [
    b"boot" + bytes([1, 1, 2, 0xA5, 0, 60, 1, 1, 2, 0, 10, 0xA5, 0, 255]),
    b"boot" + bytes([1, 1, 1, 2, 4, 72, 3, 9, 11, 0, 0, 229] * 20),
]


def build(folder, compiler=("clang", "-fsanitize=fuzzer,address,undefined")):
    """The program's path. Raises `OSError` or `CalledProcessError`."""
    settings = ["make", "-s", "-C", FIRMWARE, f"BUILD={folder}", f"{folder}/settings.h"]
    subprocess.run(settings, check=True)
    sources = [Path(__file__).with_suffix(".c"), FIRMWARE / "core" / "link.c"]
    options = ["-g", "-O1", "-fno-sanitize-recover=all", f"-I{FIRMWARE / 'core'}", f"-I{folder}"]
    subprocess.run([*compiler, *options, *sources, "-o", folder / "link"], check=True)
    return folder / "link"
