"""A gRPC server that writes, reads back, and no more. Usage: relay_server.py PORT MODBUS_PORT"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from direct import writer
from google.protobuf.wrappers_pb2 import DoubleValue


def main(port, modbus_port):
    write = writer(modbus_port)
    handler = grpc.unary_unary_rpc_method_handler(
        lambda request, _: DoubleValue(value=write(request.value)),
        DoubleValue.FromString,
        DoubleValue.SerializeToString,
    )
    heater = grpc.method_handlers_generic_handler("Heater", {"SetSetpoint": handler})
    server = grpc.server(ThreadPoolExecutor(1), [heater])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    print("ready", flush=True)
    sys.stdin.read()
    server.stop(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
