import pytest

from tests.cluster.operator import objects
from tests.cluster.operator.api import NAMESPACE, POLICIES, POOLS, Api
from tests.cluster.operator.world import World
from tests.cluster.sandbox.isolation import in_network_of
from tests.support.builders import namespace
from tests.support.commands import eventually

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@pytest.fixture(scope="module")
def plane(plane):
    with in_network_of(plane.place):
        yield plane


@pytest.fixture(scope="module")
def api(plane):
    api = Api(plane)
    for definition in objects.definitions():
        api.create(DEFINITIONS, definition)
    api.create("/api/v1/namespaces", namespace(NAMESPACE))
    for name in (NAMESPACE, "default"):
        api.create(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
    eventually(lambda: api.get(POLICIES) and api.get(POOLS))
    yield api
    api.http.close()


@pytest.fixture
def world(api, plane):
    world = World(api, plane.folder)
    try:
        world.wait_until_ready()
        yield world
    finally:
        world.close()
