import pytest
from nnapi_stand_in import Nnapi, build_stand_in


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("nnapi"))


@pytest.fixture
def nnapi(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in.parent))
    return Nnapi(tmp_path, monkeypatch)
