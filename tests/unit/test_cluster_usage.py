"""What `top` asks for, and what one namespace is shown."""

import asyncio

from aliquot.kube.client import ApiError
from aliquot.model.names import ENDPOINT_ANNOTATION, SEAT
from aliquot.model.tokens import USAGE_AUDIENCE, USAGE_TOKEN_HEADER
from aliquot.queries.usage import ClusterUsage, seen_by
from aliquot.tools.top.text import top_text
from tests.support.builders import pod
from tests.support.usage import SECRET, node_usage

FIRST_RELEASE = '{"version":1,"port":9410,"namespace":"ours","pod":"agent"}'
CURRENT = FIRST_RELEASE.replace("}", ',"tls":true}')
BESIDE_OTHERS = f"[AAaa{'=' * 20}{'.' * 16}]"


class Cluster:
    """Its tokens are their audiences."""

    def __init__(self, endpoints, audiences, pods=()):
        self.endpoints, self.audiences, self.pods = endpoints, audiences, pods
        self.asked_for, self.paths = [], []

    async def list(self, selection, keep):
        nodes = [
            {"metadata": {"name": name, "annotations": {ENDPOINT_ANNOTATION: endpoint}}}
            for name, endpoint in self.endpoints.items()
        ]
        return list(map(keep, nodes if selection.resource == "nodes" else self.pods)), "1"

    async def post(self, path, body):
        (audience,) = body["spec"]["audiences"]
        self.asked_for.append(audience)
        if audience not in self.audiences:
            raise ApiError(403, "ValidatingAdmissionPolicy denied request")
        return {"status": {"token": audience}}

    async def get(self, path, headers):
        if "/history/" in path:
            raise ApiError(503, "no endpoints available")
        self.paths.append(path)
        namespace = headers[USAGE_TOKEN_HEADER].removeprefix(USAGE_AUDIENCE).lstrip("/")
        return seen_by(namespace, node_usage("n1")) if namespace else node_usage("n1")


def top(cluster, namespace=None):
    async def twice():
        usage = ClusterUsage(cluster, "ours", None, namespace)
        await usage.fetch()
        return await usage.fetch()

    return "\n".join(top_text(asyncio.run(twice())))


def test_what_a_namespace_sees_does_not_depend_on_its_neighbours_use():
    quiet, busy = (seen_by("mine", node_usage("n1", mib)) for mib in (100, 9000))
    assert quiet == busy and SECRET not in str(busy)
    (card,) = busy["gpus"]
    assert (card["usedMiB"], card["usedComputePercent"], card["bookedMiB"]) == (1200, 10, 14400)


def test_a_namespace_is_not_told_of_a_pod_that_may_have_been_its_forerunners():
    node = node_usage("n1")
    assert seen_by("other", node)["endings"]
    node["endings"][0]["podIsGone"] = True
    assert seen_by("other", node)["endings"] == []


def test_all_nodes_and_all_redraws_share_one_token():
    cluster = Cluster({f"n{n}": CURRENT for n in range(100)}, [USAGE_AUDIENCE])
    assert SECRET in top(cluster) and cluster.asked_for == [USAGE_AUDIENCE]
    assert set(cluster.paths) == {"/api/v1/namespaces/ours/pods/https:agent:9410/proxy/usage"}


def test_an_agent_of_the_first_release_gets_no_token_and_is_named():
    cluster = Cluster({"n1": CURRENT, "old": FIRST_RELEASE}, [USAGE_AUDIENCE])
    text = top(cluster)
    assert "old: its agent does not answer: it is of an earlier release" in text
    assert "mine/notebook" in text and len(cluster.paths) == 2


def test_a_node_whose_endpoint_is_damaged_is_skipped_with_a_note():
    cluster = Cluster({"n1": CURRENT, "n2": "{"}, [USAGE_AUDIENCE])
    report = asyncio.run(ClusterUsage(cluster, "ours", None, None).fetch())
    (note,) = report["skipped"]
    assert "node n2" in note and [node["name"] for node in report["nodes"]] == ["n1"]


def test_a_viewer_asks_only_about_the_nodes_of_their_gpu_pods():
    pods = [pod(spec={"nodeName": "n1"}, **{SEAT: 1}), pod(spec={"nodeName": "n2"}), pod(nvidia=1)]
    own = f"{USAGE_AUDIENCE}/mine"
    cluster = Cluster(dict.fromkeys(("n1", "n2"), CURRENT), [own], pods)
    assert BESIDE_OTHERS in top(cluster, "mine")
    assert cluster.asked_for == [USAGE_AUDIENCE, own]
    assert {path.rpartition("/services/")[2] for path in cluster.paths} == {
        "https:aliquot-usage:usage/proxy/usage/n1"
    }
    cluster.pods = ()
    assert top(cluster, "mine") == "No pod of namespace mine has a GPU."


def test_an_administrator_too_sees_the_room_of_other_namespaces_as_taken():
    text = top(Cluster({"n1": CURRENT}, [USAGE_AUDIENCE]), "mine")
    assert BESIDE_OTHERS in text and SECRET not in text
