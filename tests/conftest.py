import pytest


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PALMTOP_CACHE_DIR", str(tmp_path_factory.mktemp("palmtop-cache")))
        yield
