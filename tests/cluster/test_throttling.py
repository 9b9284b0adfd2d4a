"""`control` under the real API server's priority and fairness."""

import contextlib
import json
import re
import threading

import httpx2

from aliquot.control.manifests.rbac import CONTROL
from aliquot.model.names import DEFAULT_NAMESPACE
from tests.cluster.sandbox.control_plane import LEASE
from tests.cluster.sandbox.isolation import in_network_of
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.builders import inventory, pod
from tests.support.commands import eventually

FLOW_SCHEMA = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/narrow"


def one_call_at_a_time():
    """For all calls of our account that no earlier FlowSchema takes."""
    head = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "narrow"}}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": limited | {"limitResponse": {"type": "Reject"}}}
    account = {"name": CONTROL, "namespace": DEFAULT_NAMESPACE}
    everything = {key: ["*"] for key in ("apiGroups", "resources", "verbs", "namespaces")}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [everything | {"clusterScope": True}],
    }
    schema = {"priorityLevelConfiguration": {"name": "narrow"}, "rules": [rule]}
    return [
        head | {"kind": "PriorityLevelConfiguration", "spec": level},
        head | {"kind": "FlowSchema", "spec": schema},
    ]


@contextlib.contextmanager
def throttled(cluster):
    """A call whose body is slow to come takes the one seat. Yields our account's status codes."""
    cluster.create(one_call_at_a_time())
    token = cluster.kubectl("create", "token", CONTROL, "-n", DEFAULT_NAMESPACE).stdout.strip()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    is_over = threading.Event()

    def call(method, path, content=None):
        with in_network_of(cluster.plane.place), cluster.plane.client() as http:
            return http.request(method, path, content=content, headers=headers).status_code

    def slow_body():
        yield b"{"
        is_over.wait(20)

    def hold_the_seat():
        while not is_over.is_set():
            with contextlib.suppress(httpx2.HTTPError):
                call("POST", "/api/v1/namespaces/default/events", slow_body())

    eventually(lambda: cluster.plane.read(FLOW_SCHEMA)["status"].get("conditions"))
    holder = threading.Thread(target=hold_the_seat)
    holder.start()
    try:
        eventually(lambda: call("GET", "/api/v1/nodes") == 429)
        yield lambda path: call("GET", path)
    finally:
        is_over.set()
        holder.join()
        cluster.kubectl("delete", "-f-", input="\n".join(map(json.dumps, one_call_at_a_time())))


def refusals(cluster):
    metrics = cluster.kubectl("get", "--raw=/metrics").stdout
    return int(re.search(r'rejected_requests_total{flow_schema="narrow".*} (\d+)', metrics)[1])


def test_control_starts_through_429s_and_the_lease_is_never_among_them(plane):
    cluster = PaperCluster(plane)
    with contextlib.ExitStack() as running:
        cluster.create([paper_node("n1", inventory(24000))])
        with throttled(cluster) as status_of:
            before = refusals(cluster)
            starting = threading.Thread(target=running.enter_context, args=[cluster.control()])
            starting.start()
            eventually(lambda: refusals(cluster) >= before + 3)
            assert status_of(LEASE) == 404  # Nobody has made it yet.
        starting.join()
        with cluster.our_scheduler():
            cluster.create([pod(memory="1Gi")])
            assert cluster.nodes_by_pod() == {"tenant": "n1"}
