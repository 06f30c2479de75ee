import pytest

from tests.support.simulator import Simulator


@pytest.fixture(scope="session")
def simulator(request):
    """Keeps what it compiles in pytest's cache, where every worker and later run finds it."""
    return Simulator(request.config.cache.mkdir("simulator"))
