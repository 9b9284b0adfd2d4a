import pytest

from tests.cluster.sandbox.cluster import running_cluster


@pytest.fixture(scope="module")
def installed(request, tmp_path_factory):
    """A cluster with the module's GPUS and CONFIG."""
    folder = tmp_path_factory.mktemp("cluster")
    with running_cluster(folder, request.module.GPUS, getattr(request.module, "CONFIG", {})) as it:
        yield it


@pytest.fixture
def cluster(installed):
    yield installed
    installed.clear()
