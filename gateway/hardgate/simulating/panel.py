"""The plant's end of the control socket."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from hardgate.simulating.control import control_socket
from hardgate.simulating.imposing import Imposing
from hardgate.site.wording import first_cause
from hardgate_envelopes.schema import Model
from hardgate_proto.sockets import MAX_REQUEST, frame, receive, short_address
from hardgate_simulators.faults import Fault
from hardgate_simulators.physics import ModelError

#: Seconds for which a silent caller may keep the next one waiting.
_PATIENCE = 5.0


class _Request(Model):
    do: Literal["inject", "clear", "list", "truth", "time", "orders", "impose", "silence"]
    kind: str = ""
    target: str = ""
    amount: float | None = None
    readings: dict[str, bool | float | str | None] = Field(default_factory=dict)


@contextmanager
def answering(folder: Path, plant: Imposing) -> Iterator[None]:
    """The caller holds the folder's lock, so a socket that is there is a dead process's."""
    path = control_socket(folder)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with short_address(path) as address:
            listener.bind(address)
        path.chmod(0o660)
        listener.listen()
        threading.Thread(target=_serve, args=[listener, plant], name="panel", daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # which ends `accept`
            path.unlink(missing_ok=True)


def _serve(listener: socket.socket, plant: Imposing) -> None:
    with suppress(OSError):
        while True:
            connection, _ = listener.accept()
            with connection, suppress(OSError):
                connection.settimeout(_PATIENCE)
                answer = _answer(receive(connection, MAX_REQUEST), plant)
                connection.sendall(frame(json.dumps(answer, default=dict).encode()))


def _answer(message: bytes, plant: Imposing) -> dict[str, object]:
    try:
        return {"result": _obey(_Request.model_validate_json(message), plant)}
    except ValidationError as error:
        return {"error": first_cause(error)}
    except (ValueError, ModelError) as error:
        return {"error": str(error)}


def _obey(request: _Request, plant: Imposing) -> object:
    match request.do:
        case "inject":
            plant.inject(Fault(request.kind, request.target, request.amount))
        case "clear":
            plant.clear(request.target)
        case "impose":
            plant.impose(request.readings)
        case "silence":
            plant.silence(request.target)
        case "list":
            return [(fault.kind, fault.target, fault.amount) for fault in plant.faults]
        case "truth":
            return plant.truth()
        case "time":
            return plant.time
        case "orders":
            return plant.orders
    return None
