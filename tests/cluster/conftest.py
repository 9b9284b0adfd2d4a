import pytest

from tests.cluster.sandbox.cluster import running_cluster


@pytest.fixture(scope="module")
def installed(request, tmp_path_factory):
    """A cluster with the module's GPUS, and whichever it has of CONFIG, PROFILES and GUARD_ONLY."""
    folder = tmp_path_factory.mktemp("cluster")
    settings = (
        getattr(request.module, name, None) for name in ("CONFIG", "PROFILES", "GUARD_ONLY")
    )
    with running_cluster(folder, request.module.GPUS, *settings) as it:
        yield it


@pytest.fixture
def cluster(installed):
    yield installed
    installed.clear()
