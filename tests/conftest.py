"""How the suite runs on a busy machine: with no deadlines, and its workers finishing together."""

import sys

from hardgate import startup

FIRST = ["packaging", "promises", "end_to_end", "cli"]
#: Folders of quick files.
LAST = ["simulators", "server", "model", "ledger", "site", "deployment"]


def pytest_configure():
    startup.begin()
    # Or each worker would rewrite the assertions of every test, and of all of Hypothesis, anew.
    sys.dont_write_bytecode = False
    from hypothesis import HealthCheck, settings

    patient = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
    settings.register_profile("busy", settings.default, **patient)
    settings.load_profile("busy")


def pytest_collection_modifyitems(items):
    places = {folder: place for place, folder in enumerate([*FIRST, "any other", *LAST])}
    items.sort(key=lambda item: places.get(item.path.parent.name, places["any other"]))


def pytest_collection_finish():
    startup.end()
