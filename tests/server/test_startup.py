"""Garbage is collected rarely during a start, and in short pauses once the process is ready."""

import subprocess
import sys

STORY = """
import gc
from hardgate import notify, startup

usual = gc.get_threshold()
startup.begin()
assert gc.isenabled() and gc.get_threshold() > usual
notify.ready("serving")
assert gc.isenabled() and gc.get_threshold() == usual
"""


def test_a_process_that_is_ready_collects_as_usual():
    done = subprocess.run([sys.executable, "-c", STORY], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
