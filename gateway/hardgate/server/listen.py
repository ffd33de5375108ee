"""Claims the site and the port, or says in one line why not."""

import hashlib
import os
import socket
import ssl
from pathlib import Path

import grpc

from hardgate.site.settings import Tls


def claim(site: Path) -> socket.socket:
    """Holds the site for this gateway until the socket is closed or the process ends.

    An abstract socket's name, unlike a lock file, needs no right to write in the site.
    """
    name = hashlib.sha256(bytes(site.resolve())).hexdigest()
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0hardgate-gateway-{name}")
    except OSError:
        lock.close()
        raise OSError(f"another gateway is already serving {site}") from None
    return lock


def credentials(certificate: Path, key: Path) -> grpc.ServerCredentials:
    try:
        pair = key.read_bytes(), certificate.read_bytes()
        # gRPC would report a bad pair only as a port that it could not bind.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise OSError(
            f"listen.tls: {certificate} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    except OSError as error:
        raise OSError(f"listen.tls: cannot read {error.filename}: {error.strerror}") from None
    return grpc.ssl_server_credentials([pair])


def context(tls: Tls) -> ssl.SSLContext:
    """For the console. `credentials` has found the files sound."""
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(tls.certificate, tls.key, password="")
    return server


def listen(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> None:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # gRPC does not say why it cannot bind, so ask the kernel first.
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
        if tls:
            server.add_secure_port(address, tls)
        else:
            server.add_insecure_port(address)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise OSError(f"cannot listen on {address} (listen.grpc): {cause}") from None
    except RuntimeError:
        raise OSError(f"cannot listen on {address} (listen.grpc)") from None
