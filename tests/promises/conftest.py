import pytest

from tests.harness.sharing import SharedBench


@pytest.fixture(scope="module")
def shared_bench(tmp_path_factory):
    with SharedBench(tmp_path_factory) as bench:
        yield bench
