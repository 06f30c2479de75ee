import pytest

from opparity_cli.local.check import local_cache


@pytest.fixture(scope="session")
def cache_dir(_private_settings):
    """The command's own cache, so that all tests share one precompiled header."""
    return local_cache()
