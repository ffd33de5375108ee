"""One agent of `flood`, which writes as fast as it is answered. Usage: flooder.py DEVICE"""

import sys
import time
from itertools import cycle

from hardgate.client import Failed, Refused, connect


def flood(device):
    """Any other error ends it, so it does not outlive the site."""
    with connect() as lab:
        while True:
            try:
                with lab.lease(device):
                    for level in cycle((1, 2)):
                        lab.write(f"{device}.level", level, "%")
            except (Refused, Failed):  # a stop: it carries on after the reset
                time.sleep(0.02)


if __name__ == "__main__":
    flood(sys.argv[1])
