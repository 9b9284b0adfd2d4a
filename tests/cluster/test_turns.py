"""Kept room, preemption and gangs, through the real API server and kube-scheduler."""

import json
import signal

import pytest

from aliquot.control.manifests.validating import policy
from aliquot.model.gang import KUBERNETES, MARKS
from aliquot.model.host import Host
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.builders import inventory, pod
from tests.support.commands import eventually

VERSIONS = {"scheduling.volcano.sh": "v1beta1", "scheduling.run.ai": "v2alpha2"}
VERSIONS["scheduling.x-k8s.io"] = "v1alpha1"
VOLCANO, PLUGINS, KAI = (
    ("annotations", "scheduling.k8s.io/group-name", "volcano"),
    ("labels", "scheduling.x-k8s.io/pod-group", "scheduler-plugins-scheduler"),
    ("annotations", "pod-group-name", "kai-scheduler"),
)


def definition(group):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": VERSIONS[group], "served": True, "storage": True, "schema": anything}
    names = {"plural": "podgroups", "kind": "PodGroup"}
    approval = {"api-approved.kubernetes.io": "unapproved"} if KUBERNETES in group else {}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"podgroups.{group}", "annotations": approval},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def tenant(name, priority=None, metadata=None, scheduler="default-scheduler", **limits):
    """No kubelet would end it, so it has no grace period."""
    spec = {"terminationGracePeriodSeconds": 0, "schedulerName": scheduler}
    spec |= {"priorityClassName": priority} if priority else {}
    return pod(name, spec=spec, metadata=metadata, **limits)


def gang(name, project, *members):
    where, key, scheduler = project
    head = {"apiVersion": f"{MARKS[key]}/{VERSIONS[MARKS[key]]}", "kind": "PodGroup"}
    marks = {"metadata": {where: {key: name}}, "scheduler": scheduler}
    pods = [tenant(f"{name}-{n}", **marks, **limits) for n, limits in enumerate(members)]
    return [head | {"metadata": {"name": name}, "spec": {"minMember": len(pods)}}, *pods]


class Cluster(PaperCluster):
    def pods(self):
        return {each["metadata"]["name"]: each for each in self.plane.items("pods")}

    def bound(self):
        return {name for name, each in self.pods().items() if "nodeName" in each["spec"]}

    def wait_bound(self, *names):
        eventually(lambda: self.bound() == set(names))

    def wait_told(self, name, text):
        eventually(lambda: text in json.dumps(self.pods()[name]["status"]))

    def end(self, *names):
        self.kubectl("delete", "pod", *names)


@pytest.fixture(scope="module")
def running(plane):
    cluster = Cluster(plane)
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    classes = [head | {"metadata": {"name": n}, "value": v} for n, v in (("high", 9), ("low", -9))]
    node = paper_node("n1", inventory(24000, 24000), Host(8000, 1 << 20))
    cluster.create([node, *classes, *map(definition, VERSIONS)])
    with cluster.control() as cluster.server, cluster.our_scheduler():
        yield cluster


@pytest.fixture
def cluster(running):
    yield running
    running.clear()


@pytest.mark.parametrize("cpu", [0, 7], ids=["for cards", "for cards and CPU"])
def test_a_large_pod_starts_once_the_pods_that_ran_at_its_arrival_have_ended(cluster, cpu):
    first = [f"first-{number}" for number in range(4)]
    cluster.create([tenant(name, memory="11Gi", cpu=1) for name in first])
    cluster.wait_bound(*first)
    cluster.create([tenant("large", gpus=1, cpu=cpu)])
    cluster.wait_told("large", "Insufficient cpu" if cpu else "room is kept for it on GPU")
    why = "aliquot", "why", "large", "-n", "default"
    eventually(lambda: "room is kept for it" in cluster.plane.place.run(*why, check=False).stdout)
    assert "number 1 in the queue, of 1" in cluster.plane.place.run(*why, check=False).stdout
    cluster.create([tenant(f"young-{number}", memory="11Gi", cpu=1) for number in range(6)])
    for number, name in enumerate(first):
        cluster.end(name)
        cluster.create([tenant(f"late-{number}", memory="11Gi", cpu=1)])
    eventually(lambda: "large" in cluster.bound())


@pytest.mark.parametrize("cpu", [0, 5], ids=["for cards", "for cards and CPU"])
def test_an_urgent_pod_empties_two_cards_at_once_and_nobody_refills_them(cluster, cpu):
    lesser = [tenant(f"lesser-{number}", "low", memory="11Gi", cpu=1) for number in range(10)]
    cluster.create(lesser)
    eventually(lambda: len(cluster.bound()) == 4)
    cluster.create([tenant("urgent", "high", gpus=2, cpu=cpu)])
    cluster.wait_bound("urgent")
    assert len(cluster.pods()) == 1 + 6


def test_an_idle_card_that_is_kept_is_not_on_offer(cluster):
    def free():
        report = cluster.plane.place.run("aliquot", "inspect", "--offers", "-ojson").stdout
        return json.loads(report)["offers"][0]["free"]

    cluster.create([tenant("small", memory="1Gi")])
    cluster.wait_bound("small")
    assert free() == 1
    cluster.create([tenant("large", gpus=2)])
    cluster.wait_told("large", "room is kept for it")
    assert free() == 0


def test_a_gang_of_three_with_room_for_two_binds_none_and_is_later_preempted_whole(cluster):
    cluster.create([tenant("tenant", memory="12Gi")])
    cluster.wait_bound("tenant")
    objects = gang("g", VOLCANO, {"cpu": 1}, {"nvidia": 1}, {"memory": "16Gi"})
    cluster.create(objects[::-1])
    cluster.wait_told("g-0", "3 members must start together, and there is room for 2")
    cluster.create([tenant("small", memory="1Gi")])
    cluster.wait_bound("tenant", "small")
    cluster.end("tenant")
    cluster.wait_bound("small", "g-0", "g-1", "g-2")
    cluster.kubectl("apply", "-f-", input=json.dumps(objects[1]))
    cluster.create([tenant("urgent", "high", gpus=1)])
    cluster.wait_bound("small", "urgent")


def test_of_two_gangs_exactly_one_runs_also_when_control_is_killed_between_binds(cluster):
    rule = {"!object.metadata.name.endsWith('-2')": "held"}
    hold = {"apiVersion": "v1", "kind": "List"}
    hold["items"] = policy("hold", ("CREATE", "pods/binding"), rule)
    cluster.kubectl("create", "-f-", input=json.dumps(hold))
    probe = {"metadata": {"name": "nobody-2"}, "target": {"name": "n1"}}
    bind = "create", "--raw=/api/v1/namespaces/default/pods/nobody-2/binding", "-f-"
    eventually(
        lambda: "held" in cluster.kubectl(*bind, input=json.dumps(probe), check=False).stderr
    )
    members = [{"gpus": 1}, {"memory": "11Gi"}, {"memory": "11Gi"}]
    both = zip(gang("a", PLUGINS, *members), gang("b", KAI, *members), strict=True)
    cluster.create([each for pair in both for each in pair])
    eventually(lambda: len(cluster.bound()) == 2)
    cluster.server.stop(signal.SIGKILL)
    (winner,) = {name[0] for name in cluster.bound()}
    cluster.kubectl("delete", "-f-", input=json.dumps(hold))
    cluster.server.start()
    cluster.wait_bound(*(f"{winner}-{number}" for number in range(3)))
    cluster.end(*cluster.bound())
    eventually(lambda: len(cluster.bound()) == 3)
