"""A person takes a device over at its front panel."""

from tests.harness.dosing import device_status, dosing_bench, refused
from tests.harness.waiting import until

PANEL = (
    "[devices.heater.points]",
    'local = "heater.panel"\n\n[devices.heater.points]\npanel = { discrete = 0 }',
)


def test_status_shows_local_mode_and_agents_are_refused_while_it_lasts(tmp_path):
    with dosing_bench(tmp_path, changes=[PANEL]) as site:
        (lab := site.client()).lease("heater")
        site.heater.discrete[0] = True
        until(lambda: device_status(site, "heater").local, what="local mode")

        lines = site.command("status", token=site.token()).stdout.splitlines()
        assert [line.partition(":")[0] for line in lines if "local mode" in line] == ["heater"]
        with refused(site, "local_mode"):
            lab.write("heater.enabled", True)

        site.heater.discrete[0] = False
        until(lambda: not device_status(site, "heater").local, what="remote mode")
        with lab.lease("heater"):
            lab.write("heater.enabled", True)
            assert site.heater.coil[0]
