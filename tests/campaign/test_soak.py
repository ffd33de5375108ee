"""The soak's judges, on made-up samples and on the core's own records."""

import os

import pytest

from campaign.soak import uncaused
from campaign.soak.flatness import RULES, judge, sample
from campaign.soak.load import DRILL
from tests.harness.rig import oven


def flat(figure, what="MB", seconds=1800):
    return judge([(time, figure(time)) for time in range(seconds)], RULES[what]).flat


def test_memory_may_grow_while_it_warms_up_and_then_swing_with_each_segment():
    assert flat(lambda time: 60 + min(time, 500) / 25 + time % 60 / 20)


def test_a_leak_of_two_kilobytes_a_second_shows_through_the_swings():
    assert not flat(lambda time: 60 + time * 0.002 + time % 60 / 20)


@pytest.mark.parametrize("what", ["threads", "handles"])
def test_callers_may_come_and_go_but_one_lost_every_five_minutes_is_a_leak(what):
    assert flat(lambda time: 25 + time % 7, what)
    assert not flat(lambda time: 25 + time % 7 + time // 300, what)


def test_a_spike_that_passes_is_not_flat():
    assert not flat(lambda time: 90 if time == 1200 else 60)


def test_too_few_samples_prove_nothing():
    assert not flat(lambda _: 60, seconds=5)
    assert not flat(lambda _: 60, seconds=0)


def test_a_sample_sees_files_that_are_left_open():
    before = sample(os.getpid())
    files = [os.open(os.devnull, os.O_RDONLY) for _ in range(50)]
    after = sample(os.getpid())
    for file in files:
        os.close(file)
    assert after["handles"] > before["handles"] + 40
    assert after["MB"] > 1


def alarms(rig):
    return " ".join(filter(None, map(uncaused, rig.recorded())))


def test_a_release_and_a_drill_have_a_cause():
    rig = oven()
    rig.lease("heater")
    rig.release("heater")
    rig.lease("heater")
    rig.stop(reason=DRILL)
    assert not alarms(rig)


def test_a_lapse_and_a_trip_are_counted():
    rig = oven()
    rig.lease("heater")
    rig.beating = False
    rig.wait(60, step=0.4)
    assert "lease on heater" in alarms(rig)
    rig.dead.add("guard")
    rig.wait(1)
    assert "trip of monitors.overheat" in alarms(rig)
