"""The `simulated_site` fixture. Every pytest run imports this, so it imports next to nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hardgate.simulating import SimulatedSite


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "the folder of the site that the simulated_site fixture runs"
    parser.addini("hardgate_site", about, default=".")


def pytest_configure(config: pytest.Config) -> None:
    about = "hardgate_site(folder, speed=1, reset=True): how simulated_site runs for this test"
    config.addinivalue_line("markers", about)


@pytest.fixture
def simulated_site(request: pytest.FixtureRequest) -> Iterator["SimulatedSite"]:
    """Your hardgate site on simulators, fresh and reset: `client()`, `inject()`, `play()`."""
    from hardgate.simulating import SimulationError, simulate

    marker = request.node.get_closest_marker("hardgate_site")
    options = dict(marker.kwargs) if marker else {}
    folder = options.pop("folder", request.config.getini("hardgate_site"))
    if marker and marker.args:
        [folder] = marker.args
    try:
        with simulate(request.config.rootpath / folder, **options) as site:
            yield site
    except SimulationError as error:
        advice = "The site's folder is set by hardgate_site, in pytest's settings or as a marker."
        raise pytest.fail.Exception(f"{error}\n{advice}", pytrace=False) from None
