"""The README's quick start, followed to the letter, but installed already and on free ports."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from hardgate.client import connect
from tests.harness.waiting import free_port, until

ROOT = Path(__file__).parents[2]
QUICK_START = (ROOT / "README.md").read_text().partition("## Quick start")[2]


def as_one_script(blocks):
    for kind, block in blocks:
        if kind == "python":
            yield f"python -c {shlex.quote(block)}"
        else:
            lines = (line for line in block.splitlines() if ".venv" not in line)
            yield from (f"{line}\necho exit $?" for line in lines)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_quick_start_works_as_typed(tmp_path):
    first, *rest = re.findall(r"```(\w+)\n(.*?)```", QUICK_START, re.DOTALL)
    *setup, start = [line for line in first[1].splitlines() if ".venv" not in line]
    address, console = (f"127.0.0.1:{free_port()}" for _ in range(2))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    where = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "HARDGATE_ADDRESS": address}}
    where |= {"stdout": subprocess.PIPE, "text": True}
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    subprocess.run(["sh", "-ec", "\n".join(setup)], check=True, **where)

    file = tmp_path / "bench" / "site.toml"
    assert '"127.0.0.1:7441"' in file.read_text()
    assert "http://127.0.0.1:7441/" in QUICK_START
    text = file.read_text().replace("127.0.0.1:7440", address).replace("127.0.0.1:7441", console)
    file.write_text(re.sub(r'(max_age|timeout) = ".*"', r'\1 = "20 s"', text))  # a loaded machine

    with subprocess.Popen(shlex.split(start, comments=True), **where) as site:
        try:
            assert site.stdout.readline().startswith("ready")
            with connect(address, (tmp_path / "olga.token").read_text()) as lab:
                until(lambda: not lab.blockers())  # a reader takes longer to change terminals
            with build_opener(ProxyHandler({})).open(f"http://{console}/") as page:
                assert b"STOP" in page.read()
            script = "\n".join(as_one_script(rest))
            said = subprocess.run(["sh", "-c", script], stderr=subprocess.STDOUT, **where).stdout
        finally:
            site.terminate()

    *worked, rehearsal = re.findall(r"(?m)^exit (\d+)$", said)
    assert (set(worked), rehearsal) == ({"0"}, "1"), said
    assert re.search(r"95 degC is above max 80 degC.*Allowed now: 5 to 80 degC", said), said
    assert "Traceback" not in said
    assert "I smell smoke" in said
    assert "monitors.overheat" in said.rpartition("exit 0")[2]
