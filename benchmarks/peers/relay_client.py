"""Calls relay_server.py. Usage: relay_client.py PORT"""

import sys

import blocks
import grpc
from google.protobuf.wrappers_pb2 import DoubleValue

if __name__ == "__main__":
    call = grpc.insecure_channel(f"127.0.0.1:{sys.argv[1]}").unary_unary(
        "/Heater/SetSetpoint", DoubleValue.SerializeToString, DoubleValue.FromString
    )
    blocks.serve(lambda setpoint: call(DoubleValue(value=setpoint)).value)
