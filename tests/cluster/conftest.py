import contextlib

import pytest

from tests.cluster.sandbox.api_server import running_api_server
from tests.cluster.sandbox.cluster import running_cluster
from tests.cluster.sandbox.control_plane import ControlPlane

SETTINGS = ("CONFIG", "PROFILES", "GUARD_ONLY", "VALUES")


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    with running_api_server(tmp_path_factory.mktemp("api-server")) as it:
        yield it


@pytest.fixture(scope="module")
def plane(api_server, request, tmp_path_factory):
    """The shared API server, as if new. Nothing that the module starts or stores outlives it."""
    api_server.reset()
    folder = tmp_path_factory.mktemp(request.path.stem.replace("test_", "cluster-"))
    with contextlib.closing(ControlPlane(api_server, folder)) as it:
        yield it


@pytest.fixture(scope="module")
def installed(request, plane):
    """A cluster with the module's GPUS, and whichever of SETTINGS it has."""
    settings = (getattr(request.module, name, None) for name in SETTINGS)
    with running_cluster(plane, request.module.GPUS, *settings) as it:
        yield it


@pytest.fixture
def cluster(installed):
    yield installed
    installed.clear()
