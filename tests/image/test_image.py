"""The chart, from the image that the Dockerfile builds. Only `make test-image` runs this."""

import pytest

from aliquot import __version__
from aliquot.model.names import DEFAULT_NAMESPACE
from tests.cluster.sandbox.api_server import skip_unless_possible
from tests.cluster.sandbox.cluster import empty_cluster
from tests.cluster.sandbox.control_plane import own_control_plane
from tests.cluster.sandbox.product_image import REPOSITORY
from tests.image.buildah import TOOLKIT_PROGRAMS, build_image
from tests.support.commands import EXAMPLES
from tests.support.probe import MIB, OUT_OF_MEMORY

NODE, TAG = "gpu-1", "from-the-dockerfile"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    skip_unless_possible()
    folder = tmp_path_factory.mktemp("cluster")
    archive = build_image(folder, f"{REPOSITORY}:{TAG}")
    with own_control_plane(folder) as plane, empty_cluster(plane, {NODE: ["A30"]}) as it:
        it.nodes[NODE].load_image(archive)
        it.install({"image": {"tag": TAG}, "mps": {"enabled": True}})
        yield it


def in_control(cluster, *command):
    flags = ("-n", DEFAULT_NAMESPACE, "-c", "control")
    return cluster.execute("deploy/aliquot-control", *command, flags=flags).stdout


def test_every_server_runs_from_it(cluster):
    pods = cluster.wait_running(3, DEFAULT_NAMESPACE)
    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {f"{REPOSITORY}:{TAG}"}
    assert not any(c["restartCount"] for pod in pods for c in pod["status"]["containerStatuses"])


def test_its_limiter_holds_the_first_slice(cluster):
    cluster.apply((EXAMPLES / "fraction.yaml").read_text())
    cluster.wait_running(1)
    assert cluster.total_mib("deploy/captioner") == [2304]
    probe = cluster.probe("deploy/captioner")
    probe.start()
    assert [probe.allocate(1500 * MIB) for _ in range(2)] == [0, OUT_OF_MEMORY]
    probe.finish()


def test_anyone_can_run_its_programs_and_it_has_no_compiler(cluster):
    assert in_control(cluster, "id", "-u") == "65532\n"
    assert __version__ in in_control(cluster, "aliquot", "--version")
    for program in TOOLKIT_PROGRAMS:
        assert "version" in in_control(cluster, program, "--version")
    installed = in_control(cluster, "pip", "list")
    assert "aliquot" in installed and "ziglang" not in installed
