"""The gateway starts, says how it is, and explains why when it cannot start."""

import json
import socket
import subprocess

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from hardgate.client import Unreachable, connect
from hardgate_proto.v1 import hardgate_pb2 as pb
from tests.harness.programs import program
from tests.harness.waiting import free_port, until
from tests.server.standin import HARDGATE, StandIn, certify, channel, gateway


@pytest.fixture
def interlock(tmp_path):
    return StandIn(tmp_path)


def failure(site):
    result = subprocess.run(
        [*HARDGATE, "gateway", site], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def test_it_is_healthy_only_while_attached_to_an_interlock(interlock):
    with gateway(interlock), channel(interlock) as wire:

        def serving():
            reply = health_pb2_grpc.HealthStub(wire).Check(health_pb2.HealthCheckRequest())
            return reply.status == reply.SERVING

        assert not serving()
        for _ in range(2):
            with interlock:
                until(serving)
            until(lambda: not serving())
    assert len(interlock.asked("Attach")) == 2


def test_it_tells_whoever_runs_it_that_it_lives_and_ends_cleanly(interlock, capfd):
    name = f"hardgate-test-{free_port()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        interlock.answers["Watch"] = [pb.ReadResponse()]
        with interlock, gateway(interlock, NOTIFY_SOCKET=f"@{name}") as process:
            assert listener.recv(999).startswith(b"READY=1")
            assert [listener.recv(999), listener.recv(999)] == [b"WATCHDOG=1"] * 2
            with connect(interlock.address) as lab:
                next(watching := lab.watch("heater"))
                process.terminate()
                assert process.wait() == 0
                with pytest.raises(Unreachable):
                    next(watching)
    logged = map(json.loads, capfd.readouterr().err.splitlines())
    assert [line["event"] for line in logged] == ["gateway_ready"]


def test_a_port_in_use_is_one_line_even_if_its_owner_would_share_it(interlock):
    port = int(interlock.address.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port), reuse_port=True):
        assert "Address already in use" in failure(interlock.site)


def test_a_second_gateway_is_refused_even_on_another_port(interlock):
    with gateway(interlock):
        interlock.address = f"127.0.0.1:{free_port()}"
        interlock.configure()
        assert "another gateway" in failure(interlock.site)


def test_bad_tls_files_are_named(interlock):
    interlock.configure(certify(interlock.site))
    (interlock.site / "site.key").write_text("not a key")
    assert "site.key are not a PEM" in failure(interlock.site)
    (interlock.site / "site.key").unlink()
    assert "site.key: No such file" in failure(interlock.site)


def test_with_tls_only_a_client_that_trusts_the_certificate_gets_through(interlock, tmp_path):
    interlock.configure(certify(interlock.site))
    (other := tmp_path / "other").mkdir()
    certify(other)
    with interlock, gateway(interlock):
        for ca_file in (None, other / "site.pem"):
            with (
                connect(interlock.address, "no", ca_file=ca_file) as lab,
                pytest.raises(Unreachable),
            ):
                lab.status()
        with connect(interlock.address, "yes", ca_file=interlock.site / "site.pem") as lab:
            lab.status()
    assert [question.token for question in interlock.asked("GetStatus")] == ["yes"]


def test_grpcurl_drives_it_by_reflection_alone(interlock):
    interlock.answers["Write"] = pb.Receipt(outcome=pb.OUTCOME_CONFIRMED)
    request = {"point": "heater.setpoint", "command": {"expires_at": "2030-01-01T00:00:00Z"}}
    command = [program("grpcurl"), "-plaintext", "-d", json.dumps(request), interlock.address]
    with interlock, gateway(interlock):
        reply = subprocess.check_output([*command, "hardgate.v1.Gateway/Write"], timeout=60)
    assert json.loads(reply) == {"outcome": "OUTCOME_CONFIRMED"}
    assert pb.WriteRequest.FromString(interlock.asked("Write")[0].body).point == "heater.setpoint"
