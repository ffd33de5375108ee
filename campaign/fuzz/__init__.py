"""Feeds the parsers with inputs that a coverage-guided fuzzer chooses."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from campaign.fuzz import firmware
from campaign.fuzz.targets import NAMES, WORDS, attempt, target

ROOT = Path(__file__).parents[2]
#: Each target's corpus, its last log, and the inputs that failed.
KEPT = ROOT / ".tools" / "fuzz"
#: atheris is kept out of the environment that the tests use.
ATHERIS, PINNED = ROOT / ".tools" / "atheris", "atheris==3.0.0"
ALL = (*NAMES, "firmware")


def define(parser):
    parser.add_argument("target", nargs="?", choices=ALL, help="by default, each in turn")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--input", type=Path, help="run the target on this file alone")


def run(args):
    if args.input:
        return again(args.target, args.input)
    if args.target != "firmware" and not (ATHERIS / "atheris").exists():
        install = [sys.executable, "-m", "pip", "install", "-q", "--target", ATHERIS, PINNED]
        if subprocess.call(install):
            sys.exit(f"{PINNED} could not be installed")
    rows = []
    for name in [args.target] if args.target else ALL:
        print(f"{name}: {args.seconds} s", file=sys.stderr)
        rows.append((name, *fuzz(name, args.seconds, args.seed)))
    print(f"Fuzzed for {args.seconds} s each, seed {args.seed}")
    print(f"{'':<18}{'inputs':>12}{'edges':>8}")
    for name, inputs, edges, fault in rows:
        print(f"{name:<18}{inputs:>12,}{edges:>8,}  {fault or 'no fault'}")
    return int(any(fault for *_, fault in rows))


def again(name, path):
    if name == "firmware":
        return subprocess.call([firmware.build(KEPT / name), path])
    if not name:
        sys.exit("--input needs a target")
    attempt(target(name), path.read_bytes())
    print("no fault")
    return 0


def fuzz(name, seconds, seed):
    """How many inputs ran, how many edges of the code they reached, and the fault if any."""
    folder = KEPT / name
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    if name == "firmware":
        try:
            command, seeds = [firmware.build(folder)], firmware.SEEDS
        except (OSError, subprocess.CalledProcessError):
            return 0, 0, "NOT RUN: it needs Debian's clang and libclang-rt-dev"
    else:
        command, seeds = [sys.executable, "-m", "campaign.fuzz.worker", name], target(name).SEEDS
    for number, data in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(data)
    spelt = ("".join(f"\\x{byte:02x}" for byte in word) for word in WORDS)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in spelt))
    command += [corpus, f"-max_total_time={seconds}", f"-seed={seed}", f"-dict={folder / 'words'}"]
    command += ["-max_len=8192", "-timeout=60", "-print_final_stats=1"]
    command += [f"-artifact_prefix={folder}/"]
    log = folder / "log.txt"
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ATHERIS)]))
    # libFuzzer ends its process without any of Python's cleaning up.
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as file:
        env = {**os.environ, "TMPDIR": scratch, "PYTHONPATH": path}
        status = subprocess.call(command, stdout=file, stderr=file, cwd=ROOT, env=env)
    said = log.read_text(errors="replace")
    inputs, edges = (
        int(["0", *re.findall(pattern, said)][-1])
        for pattern in (r"number_of_executed_units: (\d+)", r" cov: (\d+)")
    )
    return inputs, edges, f"FAULT: see {log.relative_to(ROOT)}" if status or not inputs else ""
