"""What turns a folder into the simulation of a site: whose files it reads, and where it connects.

That folder has no `site.toml` of its own, and its accepted copy holds the stand-in too. So a
process that is given it either gets the simulators' addresses or gets no site at all.
"""

from pathlib import Path

from pydantic import JsonValue, ValidationError

from hardgate.site.documents import SITE, SiteError, Table
from hardgate_envelopes.schema import Model

STAND_IN = "stand-in.json"


class StandIn(Model):
    #: The real site's folder. It is only ever read.
    source: Path
    #: Where to serve, if not where the real site does.
    listen: str | None
    #: The same for the console. With `listen` alone there is none.
    console: str | None = None
    #: For each device, the keys that lead to its simulator. None removes a key.
    devices: dict[str, dict[str, JsonValue]]

    def settings(self, table: Table) -> Table:
        """Without the e-stop box, since answering the real one could close its relay, and without
        channels, since nobody should be woken for a simulation."""
        table = {key: value for key, value in table.items() if key not in ("estop", "notify")}
        listen = {"grpc": self.listen} if self.listen else table.get("listen", {})
        if self.console and isinstance(listen, dict):
            listen = listen | {"console": self.console}
        return table | {"listen": listen}

    def device(self, name: str, table: Table) -> Table:
        """Raises `ValueError` rather than leave a device at its real address."""
        keys = self.devices.get(name, {})
        if not keys.get("address") or keys.get("driver") != table.get("driver"):
            raise ValueError("has no simulator in this run; start the simulation again")
        return {key: value for key, value in (table | keys).items() if value is not None}


def simulation_folder(site: Path) -> Path:
    return site / "state" / "simulation"


def read_stand_in(folder: Path) -> StandIn | None:
    """None for a real site. Raises `SiteError`."""
    path = folder / STAND_IN
    try:
        stand_in = StandIn.model_validate_json(path.read_bytes())
    except ValidationError:
        raise SiteError([f"{path}: is damaged; start the simulation again"]) from None
    except OSError:  # then the folder needs a site.toml, which a simulation's never has
        return None
    if (folder / SITE).exists():
        raise SiteError([f"{path}: belongs to a simulation, not beside {SITE}; delete it"])
    return stand_in
