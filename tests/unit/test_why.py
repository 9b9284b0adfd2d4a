"""What `why` makes of the facts."""

import json
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from aliquot.admission.kinds import KINDS
from aliquot.kube.objects import live_pod
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.names import ASSIGNMENT_ANNOTATION, REQUEST_ANNOTATION
from aliquot.model.node import Node
from aliquot.model.quota import PodInfo
from aliquot.queries.pods import SeenEvent
from aliquot.queries.waiting import Surveyor
from aliquot.tools.why.facts import Facts, Family, Target
from aliquot.tools.why.report import why_report
from aliquot.tools.why.text import why_text
from tests.support.builders import inventory, pod, request, uuid

THEN = "2026-09-01T00:00:00Z"
REFUSED = {"type": "PodScheduled", "status": "False", "message": "no room"}


def taking(mib, compute=None, card=0):
    piece = Slice(container="main", uuid=uuid(card), memory_mib=mib, compute_percent=compute)
    return Assignment(slices=(piece,))


def cluster_with(*assignments, cards=(24000,)):
    bookings = [
        Booking(PodInfo(f"old-{n}", "default", None), f"old-{n}", "n1", each)
        for n, each in enumerate(assignments)
    ]
    return Cluster(Config(), [Node("n1", {}, (), {}, inventory(*cards))], (), bookings)


def fits_now(cluster, **limits):
    info = PodInfo("new", "default", request(**limits))
    return Surveyor(cluster).survey(pod(), info)["fitsNow"]


@pytest.mark.parametrize(
    ("taken", "limits", "said"),
    [
        ([taking(20000, 10)], {"memory": "8Gi", "compute": 50}, ["4000Mi with gpu-compute: 50"]),
        (
            [taking(1000, 80)],
            {"memory": "2Gi", "compute": 50},
            ["2048Mi with gpu-compute: 20 in place of 50"],
        ),
        ([taking(1000)], {"memory": "2Gi", "compute": 50}, ["2048Mi without its compute share"]),
        ([taking(1000, 10)], {"memory": "2Gi"}, ["2048Mi, with a compute share"]),
        ([], {"memory": "2Gi", "gpus": 2}, ["2048Mi on one GPU in place of 2"]),
    ],
)
def test_a_suggestion_says_what_it_gives_up(taken, limits, said):
    found = fits_now(cluster_with(*taken), **limits)
    assert [re.sub("aliquot.dev/(gpu-memory: )?", "", each) for each in found] == said


def test_a_suggestion_for_a_claim_is_in_a_claims_words():
    native = request(memory="8Gi", compute=50)
    wanted = structs.replace(native.containers[0], form="claim")
    info = PodInfo("new", "default", structs.replace(native, containers=(wanted,)))
    assert Surveyor(cluster_with(taking(20000, 10))).survey(pod(), info)["fitsNow"] == [
        "memory: 4000Mi with compute: 50 under capacity.requests, in a new template for its claim"
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(128, 24000), st.none() | st.integers(1, 100)), max_size=2),
    st.integers(512, 24000),
    st.none() | st.integers(1, 100),
    st.integers(1, 3),
)
def test_no_suggestion_is_more_than_was_asked(taken, mib, share, gpus):
    cluster = cluster_with(*(taking(*t, card=n) for n, t in enumerate(taken)), cards=(24000,) * 2)
    limits = {"memory": f"{mib}Mi", "gpus": gpus} | ({"compute": share} if share else {})
    for text in fits_now(cluster, **limits) or ():
        size = re.search(r"(\d+)Mi", text)
        assert (int(size[1]) if size else 24000) <= mib
        kept = re.search(r"gpu-compute: (\d+)", text)
        assert not share or (int(kept[1]) <= share if kept else "without its compute share" in text)


def made(name, owner=None, spec=None, status=None, **annotations):
    metadata = {"name": name, "uid": name, "namespace": "default", "creationTimestamp": THEN}
    metadata["ownerReferences"] = [{"uid": owner, "kind": "", "name": ""}] * bool(owner)
    metadata["annotations"] = annotations
    return {"metadata": metadata, "spec": spec or {}, "status": status or {}}


def member(name, owner, mib, is_bound=False, **status):
    marks = {REQUEST_ANNOTATION: encode(request(memory=f"{mib}Mi"))}
    spec = pod()["spec"] | {"schedulerName": "aliquot"}
    if is_bound:
        marks[ASSIGNMENT_ANNOTATION], spec["nodeName"] = encode(taking(mib)), "n1"
    usual = {"phase": "Running"} if is_bound else {"conditions": [REFUSED]}
    return made(name, owner, spec, usual | status, **marks)


def answer(kind, name, makers, pods, events=(), cluster=None, **more):
    found = next(iter([*makers, *pods]), None)
    facts = Facts(
        Target(KINDS[kind], name),
        "default",
        found,
        makers,
        pods,
        list(events),
        cluster,
        Config(),
        {},
    )
    return "\n".join(why_text(why_report(facts._replace(**more))))


def rollout(new_mib, others_mib, sees_nodes=True, replicas=1):
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}}
    revision = "deployment.kubernetes.io/revision"
    makers = [made("web", spec={"strategy": strategy, "replicas": replicas})]
    makers += [made(f"web-{n}", "web", **{revision: str(n)}) for n in (9, 10)]
    pods = [member("old-0", "web-9", 14000, is_bound=True), member("new", "web-10", new_mib)]
    cluster = cluster_with(live_pod(pods[0]).assignment, taking(others_mib)) if sees_nodes else None
    return answer("Deployment", "web", makers, pods, (), cluster, rollout=Family(makers, pods))


def test_a_rollout_that_its_old_pods_block_is_named_with_its_remedy():
    def strategy(text):
        command = shlex.split(re.search("kubectl patch deployment/web .*", text)[0])
        return json.loads(command[-1])["spec"]["strategy"]

    assert "deployment/web is blocked by its own old pods" in (text := rollout(14000, 1000))
    assert strategy(text)["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert strategy(rollout(14000, 1000, replicas=4))["type"] == "Recreate"
    assert "may be blocked by its own old pods" in rollout(14000, 1000, sees_nodes=False)
    assert "rollout" not in rollout(20000, 9000) + rollout(2000, 1000)


def preemption_of(name):
    return SeenEvent(THEN, "Pod", name, name, True, "Preempted", "Evicted from node n1.")


def test_the_idle_warning_goes_once_the_pod_is_reclaimed():
    idle = SeenEvent(THEN, "Pod", "lab", "lab", True, "GpuIdle", "It may be evicted.")
    events = [idle, idle._replace(reason="GpuReclaimed", message="Evicted from node n1.")]
    running = member("lab", None, 1000, is_bound=True)
    assert idle.message in answer("Pod", "lab", [], [running], [idle])
    evicted = {"type": "DisruptionTarget", "status": "True"}
    for pods in ([member("lab", None, 1000, is_bound=True, conditions=[evicted])], []):
        said = answer("Pod", "lab", [], pods, events)
        assert "it was reclaimed" in said and idle.message not in said


def test_a_preemption_is_named_while_the_pod_ends_once_it_is_gone_and_for_its_job():
    evicted = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    events = list(map(preemption_of, ("train-x7k2p", "train-2-b4n6m", "unnamed")))
    ending = member("train-x7k2p", "train", 1000, is_bound=True, conditions=[evicted])
    for pods in ([ending], []):
        assert "it was preempted: Evicted from" in answer(
            "Pod", "train-x7k2p", [], pods, events[:1]
        )
    failed = {"type": "Failed", "status": "True", "message": "Job has reached the backoff limit"}
    job = made("train", status={"conditions": [failed]})
    assert answer("Job", "train", [job], [], events, former_pods={"unnamed"}).splitlines() == [
        "job/train in default has ended:",
        "  Job has reached the backoff limit",
        "  its pod train-x7k2p was preempted: Evicted from node n1.",
        "  its pod unnamed was preempted: Evicted from node n1.",
    ]
    again = member("train-zzzzz", "train", 1000, is_bound=True)
    assert "train-x7k2p was preempted" in answer("Job", "train", [made("train")], [again], events)
