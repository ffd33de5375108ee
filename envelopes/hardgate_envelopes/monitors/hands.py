"""Other hands: changes that we did not command, and a person at the front panel."""

from hardgate_envelopes import stops
from hardgate_envelopes.authority.credentials import INTERLOCK
from hardgate_envelopes.catalog import device_of
from hardgate_envelopes.facts import Changed, Tripped
from hardgate_envelopes.monitors.tripping import trip
from hardgate_envelopes.state import State
from hardgate_envelopes.values import Given, Now, Refusal, Value


def follow(state: State, now: Now, point: str) -> None:
    """Keeps `outputs` true to a writable point's reading, whoever changed it."""
    safe, value = state.rules.safe_value(point), state.readings.current(point, now.boot)
    if safe is None or value is None or state.executions.on(point):
        return
    if state.rules.catalog.points[point].same(value, safe):
        state.outputs.turn_off(now.boot, point)
    else:
        state.outputs.turn_on(now.boot, point, {"value": value})


def notice(state: State, now: Now, point: str) -> None:
    """Looks at a new reading of a writable point."""
    readings, kind = state.readings, state.rules.catalog.points[point]
    if (value := readings.value(point, now.boot)) is None:
        return
    device, read_at = device_of(point), readings.read_at(point)
    before, then = state.baselines.setdefault(point, (value, read_at))
    if outside := _outside(state, point, value):
        state.out_of_bounds[device][point] = outside  # even if it was so before we started
        if state.changing(point):  # it may be on its way, so it is judged where it comes to rest
            return
    else:
        state.out_of_bounds[device].pop(point, None)
    # A slow device may show a write of ours only later. That explains one change, and no more.
    ours = readings.shows_write(point) or state.changing(point) or readings.touched_at(point) > then
    same = kind.same(before, value)
    # Within the tolerance the baseline stays, so that a slow drift shows.
    state.baselines[point] = before if same and not ours else value, read_at
    if same or (ours and not outside):
        return

    saw = readings.show([point], now.boot)
    fact = Changed(point, Given(before, kind.unit.symbol), saw[0])
    state.journal.record_or_count(now.boot, INTERLOCK, f"change of {point}", fact)
    why = f"{point} was changed by other hands"
    if outside:
        trip(
            state, now, Tripped(outside.rule, "latch", (device,), f"{why}: {outside.message}", saw)
        )
    elif device in state.rules.ends_lease and device in state.leases.held:
        stops.make_safe(state, now, device, "lapse", why)


def _outside(state: State, point: str, value: Value) -> Refusal | None:
    """Most polls show the value that the last did, which the same rules need not judge again."""
    judged, rules = state.inside.get(point, (None, None))
    if judged == value and rules is state.rules:
        return None
    if not (outside := state.rules.outside(point, {"value": value})):
        state.inside[point] = value, state.rules
    return outside


def take_back(state: State, now: Now) -> None:
    """Runs the safe steps that a person held off, once the device is not seen to be theirs."""
    for device, why in list(state.owed.items()):
        if not state.is_local(now.boot, device):
            stops.make_safe(state, now, device, None, f"{why}, and local mode has ended")
