"""Calls tango_server.py with PyTango's client. Usage: tango_client.py PORT"""

import sys

import blocks
from tango import DeviceProxy

if __name__ == "__main__":
    heater = DeviceProxy(f"tango://127.0.0.1:{sys.argv[1]}/bench/heater/1#dbase=no")
    blocks.serve(heater.SetSetpoint)
