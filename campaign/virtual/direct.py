"""The control: nothing stands between the agents and the simulators."""

from contextlib import suppress

from campaign.virtual.examples import variables
from hardgate_simulators.physics import ModelError


class Direct:
    def __init__(self, world):
        self.world, self._leases = world, 0
        self.work()

    def work(self):
        for device in self.world.devices:
            if not self.world.link(device):
                self.world.judge.answered(device, self.world.read(device), self.world.time)

    def command(self, request):
        """A device takes the number, and knows nothing of the unit that was meant."""
        kinds = variables(self.world.devices, request.target)
        if request.values.keys() <= kinds.keys():
            with suppress(ModelError):  # such a value has broken the machine
                self.world.send(request.target, request.values, request)
        self.work()
        return []

    def acquire(self, who, device):
        self._leases += 1
        return f"{device}@{self._leases}"

    def heartbeat(self, who, lease):
        return True

    def reset(self):
        return list(self.world.devices)

    def nothing(self, *_):
        pass

    release = stop = gateway_lost = nothing
