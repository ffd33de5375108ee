"""The example site at work, against libmodbus and lewis's Julabo bath."""

import json

import pytest

from hardgate.client import Failed, Refused, connect
from tests.harness.bench import wax_bench
from tests.harness.dosing import HEATER_MADE_SAFE, PATIENT, refused, sent, until_safe
from tests.harness.waiting import until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    # The envelope allows more than the bath does: it ignores any setpoint over 100 degC.
    changes = [PATIENT, ('max = "60 degC"', 'max = "200 degC"')]
    with wax_bench(tmp_path_factory.mktemp("site"), bath=True, changes=changes) as site:
        yield site


def ledger(site):
    result = site.command("log", "export", site.folder)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def story_of(records, command_id):
    """A command's records, by kind and in order."""
    return {
        record["kind"]: record["data"]
        for record in records
        if record["data"].get("command", record["data"]).get("id") == command_id
    }


def values(readings):
    return {reading["point"]: reading["value"] for reading in readings}


def test_an_agent_melts_wax_sees_smoke_and_the_ledger_tells_it_all(tmp_path):
    with wax_bench(tmp_path, bath=True, changes=[PATIENT]) as site:
        bob = site.client("bob")
        bob.lease("bath", duration=3600)
        bob.write("bath.running", True)
        token = site.token("ada", allow=["heater.*"])
        with connect(site.address, token=token) as lab, lab.lease("heater"):
            receipt = lab.write("heater.setpoint", 40, "degC", reason="melt the wax", id="melt-1")
            lab.write("heater.enabled", True)
            assert receipt.outcome == "confirmed"
            assert (site.heater.holding[0], site.heater.coil[0]) == (400, True)
            assert lab.read("heater.temperature").value == 21.5
            with refused(site, "above_max"):
                lab.write("heater.setpoint", 95, "degC", id="too-hot")
            with sent(site) as changes:
                lab.stop("smoke")
                until_safe(site, "heater")
                until_safe(site, "bath")
        assert changes == [*HEATER_MADE_SAFE, ("bath", "OUT_MODE_05 0")]

    records = ledger(site)
    melt = story_of(records, "melt-1")
    assert list(melt) == ["request", "decision", "observation"]
    assert (melt["request"]["by"], melt["request"]["command"]["reason"]) == ("ada", "melt the wax")
    sensors = {"heater.temperature": 21.5, "guard.temperature": 21.5, "guard.door_closed": True}
    assert values(melt["decision"]["before"]) == {"heater.setpoint": 20, **sensors}
    assert values(melt["observation"]["after"]) == {"heater.setpoint": 40, **sensors}
    too_hot = story_of(records, "too-hot")
    assert list(too_hot) == ["request", "decision"]
    assert too_hot["decision"]["refusals"][0]["rule"] == "limits.heater.setpoint"
    stops = [record["data"]["stop"] for record in records if record["kind"] == "stop"]
    assert [stop["cause"] for stop in stops] == ["startup", "stop", "shutdown"]
    assert (stops[1]["by"], stops[1]["reason"]) == ("ada", "smoke")
    assert token not in json.dumps(records)

    timeline = site.command("log", "show", site.folder).stdout
    assert timeline.index("melt the wax") < timeline.index("above max") < timeline.index("smoke")
    verdict = json.loads(site.command("log", "verify", site.folder, "--json").stdout)
    assert (verdict["ok"], verdict["records"], verdict["unsigned"]) == (True, len(records), 0)
    assert "Traceback" not in site.errors


def test_the_bath_warms_and_is_left_running_on_release_but_not_on_a_stop(site):
    lab = site.client()
    cold = site.bath.temperature
    with sent(site) as changes, lab.lease("bath"):
        assert lab.write("bath.setpoint", 55.5, "degC").outcome == "confirmed"
        assert lab.write("bath.running", True).outcome == "confirmed"
    assert changes == [("bath", "OUT_SP_00 55.5"), ("bath", "OUT_MODE_05 1")]
    until(lambda: lab.read("bath.temperature").value > cold, what="the bath to warm")
    assert site.bath.running

    lab.stop("going home", devices=["bath"])
    until(lambda: not site.bath.running, what="the bath to stop")
    site.reset()


def test_a_setpoint_that_the_bath_acknowledges_and_ignores_ends_failed(site):
    lab = site.client()
    before = site.bath.setpoint
    with lab.lease("bath"), sent(site) as changes, pytest.raises(Failed) as caught:
        lab.write("bath.setpoint", 150, "degC", id="ignored")

    assert changes == [("bath", "OUT_SP_00 150.0")]
    assert site.bath.setpoint == before
    assert (caught.value.receipt.decision, caught.value.receipt.outcome) == ("permitted", "failed")
    observation = story_of(ledger(site), "ignored")["observation"]
    assert observation["outcome"] == "failed"
    assert values(observation["after"])["bath.setpoint"] == before


def test_the_heater_turns_off_when_the_door_opens_and_stays_off_when_it_shuts(site):
    lab = site.client()
    with lab.lease("heater"):
        lab.write("heater.enabled", True)
        with sent(site) as changes:
            site.guard.discrete[0] = False
            until_safe(site, "heater")
            site.guard.discrete[0] = True
            with refused(site, "stopped"):
                lab.lease("heater")
            site.reset()
    assert changes == HEATER_MADE_SAFE


def test_a_refusal_that_ends_a_script_before_its_last_line_leaves_the_heater_off(site):
    def script(lab):
        with lab.lease("heater"):
            lab.write("heater.enabled", True)
            lab.write("heater.setpoint", 95, "degC")
            lab.write("heater.enabled", False)

    with sent(site) as changes, pytest.raises(Refused):
        script(site.client())
    assert changes == [("heater", "coil", 0, [True]), *HEATER_MADE_SAFE]
