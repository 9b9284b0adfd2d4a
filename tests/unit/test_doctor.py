"""Each of doctor's checks on a sound cluster, and on one with a single fault."""

import base64
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
from msgspec import structs

from aliquot.agent.devices.cdi import read_base_spec
from aliquot.agent.devices.toolkit import Order, Toolkit
from aliquot.gpu.nvml import find_library
from aliquot.kube.client import ApiError
from aliquot.kube.objects import live_quota
from aliquot.model import names
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import encode
from aliquot.model.conditions import Reason, withheld
from aliquot.model.config import Config
from aliquot.model.enforcement import Enforcement
from aliquot.model.errors import AliquotError
from aliquot.model.health import LOST
from aliquot.model.host import Host
from aliquot.model.kueue import COVERED, transformations
from aliquot.model.pod import LivePod
from aliquot.model.trust import Unscrubbed
from aliquot.tools.doctor.facts import Facts, KueueFacts, NodeFacts
from aliquot.tools.doctor.gathering import foreign_pod
from aliquot.tools.doctor.report import CHECKS, diagnose
from tests.support.builders import inventory, pod, quota, request, uuid
from tests.support.commands import ROOT

NOW = datetime(2030, 1, 1, tzinfo=UTC)
AUTHORITY = trustme.CA()
FORBIDDEN = ApiError(403, "forbidden; ask for that permission")
UNCONNECTED = {"withheld": "its agent is not connected"}
CALL_FAILED = 'failed calling webhook "gpu.pods.aliquot.dev": '


def ready(is_ready):
    return [{"type": "Ready", "status": str(is_ready)}]


def own_pod(component, name=None, is_ready=True, image="aliquot:2"):
    return {
        "metadata": {
            "name": name or component,
            "labels": {"app.kubernetes.io/component": component},
        },
        "spec": {"containers": [{"name": component, "image": image}]},
        "status": {"conditions": ready(is_ready)},
    }


def usage(*tenants, guard_only=False, compute=0):
    card = {"index": 0, "usedComputePercent": compute, "tenants": tenants}
    return {"guard": "enforce", "guardOnly": guard_only, "gpus": [card]}


def tenant(mode="enforced", used=900, booked=1024):
    names = {"uid": "web", "namespace": "shop", "name": "web"}
    return names | {"mode": mode, "usedMiB": used, "bookedMiB": booked}


def booked(name="web", mib=1024, card=0):
    assignment = Assignment(slices=(Slice(container="main", uuid=uuid(card), memory_mib=mib),))
    wanted = request(memory=f"{mib}Mi")
    return LivePod(name, "shop", name, "n1", False, wanted, True, assignment, (("main", name),))


def plain_node(name="n1", labels=(), annotations=(), has=(), is_ready=True, **versions):
    """One that aliquot has never seen."""
    usual = {"kubeletVersion": "v1.34.1", "containerRuntimeVersion": "containerd://2.1.4"}
    status = {"allocatable": dict(has), "nodeInfo": usual | versions, "conditions": ready(is_ready)}
    metadata = {"name": name, "labels": dict(labels), "annotations": dict(annotations)}
    return NodeFacts({"metadata": metadata, "status": status})


def served(gpu=(), says=(), seats="9", raw=(), **facts):
    cards = inventory(24000, **{"driver_version": "580.95.05", **dict(says)})
    cards = structs.replace(cards, gpus=(structs.replace(cards.gpus[0], **dict(gpu)),))
    marks = {names.NODE_LABEL: "true"}, {names.INVENTORY_ANNOTATION: encode(cards)}
    node = plain_node("n1", *marks, {names.SEAT: seats}, **dict(raw))
    return replace(node, **{"agent_pod": own_pod("agent"), "usage": usage(tenant())} | facts)


INCOMPLETE = "the base CDI spec is incomplete: the node has no /dev/nvidia-uvm"
LOST_AND_INCOMPLETE = {
    "withheld": LOST.message,
    "conditions": (withheld(Reason.BASE_SPEC_INCOMPLETE, INCOMPLETE), LOST),
}


def unable_to_start(attempt):
    """A node whose agent has ended with the error that `attempt` really gives."""
    with pytest.raises(AliquotError) as caught:
        attempt()
    node = plain_node(labels={names.NODE_LABEL: "true"})
    return replace(node, agent_pod=own_pod("agent", is_ready=False), last_words=str(caught.value))


def certificate(first_day=-10, last_day=80, authority=AUTHORITY):
    start, end = (NOW + timedelta(days=day) for day in (first_day, last_day))
    return authority.issue_cert("hook", not_before=start, not_after=end).cert_chain_pems[0].bytes()


def trusting(pem):
    return {"webhooks": [{"clientConfig": {"caBundle": base64.b64encode(pem).decode()}}]}


def lease(age):
    renewed = (NOW - timedelta(seconds=age)).isoformat()
    return {
        "spec": {"holderIdentity": "control_1", "renewTime": renewed, "leaseDurationSeconds": 13}
    }


BARE = Facts(NOW, "v1.34.1-eks-113cf36", "aliquot-system", [plain_node()])
SOUND = replace(
    BARE,
    nodes=[served()],
    config=Config(),
    own_pods=[own_pod("control"), own_pod("agent")],
    pods=[booked()],
    still_running=frozenset({"web"}),
    webhooks=trusting(AUTHORITY.cert_pem.bytes()),
    trial={"spec": {"schedulerName": "aliquot"}},
    certificate=certificate(),
    lease=lease(1),
    console={"until": "2030-01-01T00:00:00Z", "isRecording": True},
    ticket_nodes=frozenset({served().name}),
    has_device_class=True,
)


def on(node):
    return replace(SOUND, nodes=[node])


def looking_in(folder, is_ready=False, **facts):
    pod = own_pod("agent", is_ready=is_ready)
    pod["spec"]["volumes"] = [{"name": "plugins", "hostPath": {"path": f"{folder}/device-plugins"}}]
    return on(served(agent_pod=pod, **facts))


def before(**node):
    return replace(BARE, nodes=[plain_node(**node)])


def but(**facts):
    return replace(SOUND, **facts)


def with_kueue(covered=COVERED, **resources):
    text = json.dumps({"resources": {"transformations": transformations(24000)} | resources})
    return but(config=Config(kueue=True), kueue=KueueFacts({"q": covered}, {"a/b": text}))


def checks(facts):
    return {check.id: check for check in diagnose(facts).checks}


def crowded(cpu="5", owner="Job", **spec):
    """A node of 8 CPUs, whose GPU pod takes a quarter of the card and 2 CPUs."""
    node = served()
    node.raw["status"]["allocatable"]["cpu"], node.raw["spec"] = "8", spec
    metadata = {"namespace": "batch", "ownerReferences": [{"kind": owner}]}
    other = foreign_pod("own", pod(cpu=cpu, spec={"nodeName": "n1"}, metadata=metadata))
    return but(nodes=[node], pods=[booked(mib=6000)._replace(host=Host(2000))], other_pods=[other])


HELD = {
    "karpenter.sh/do-not-disrupt": "true",
    "aliquot.dev/autoscaler-marks": "karpenter.sh/do-not-disrupt",
}
NOWHERE = Path("/nonexistent")
OLD_CONTAINERD = {"containerRuntimeVersion": "containerd://1.7.27-k3s1"}
UNLIMITED = {"web/main": Enforcement(limiter=False, problem="the loader did not load it")}
GUEST = {
    "vgpu_guest": True,
    "notes": ("the driver has no Xid events, so only the loss of a card is noticed",),
}
GARBLED = plain_node(annotations={names.INVENTORY_ANNOTATION: "{"})
FAULTS = {
    "kubernetes": [
        (but(version="v1.29.15+k3s1"), "fail", "1.30 or later"),
        (but(version="v1.35.0"), "warn", "only 1.34"),
        (before(kubeletVersion="v1.28.3"), "fail", "n1: the kubelet is v1.28.3"),
    ],
    "gpu-nodes": [
        (replace(BARE, nodes=[]), "warn", "--node"),
        (on(plain_node()), "warn", "$ kubectl label node n1 aliquot.dev/node=true"),
    ],
    "runtime-cdi": [
        (before(containerRuntimeVersion="containerd://1.6.20"), "fail", "1.7 or later"),
        (before(containerRuntimeVersion="docker://28.1.1"), "warn", "containerd or CRI-O"),
        (before(**OLD_CONTAINERD), "not-tested", "--smoke"),
        (
            on(served(says={"withheld": "the container runtime ignores CDI"})),
            "fail",
            "enable_cdi = true",
        ),
    ],
    "base-cdi-spec": [
        (on(served({"withheld": "the base CDI spec has no device"})), "fail", "GPU 0: the base"),
        (on(served(LOST_AND_INCOMPLETE)), "fail", "nvidia-uvm"),
        (on(served({"withheld": INCOMPLETE}, says={"withheld": INCOMPLETE})), "fail", "nvidia-uvm"),
        (
            on(unable_to_start(lambda: Toolkit(NOWHERE).generate(Order(None, NOWHERE)))),
            "fail",
            "nvidia-ctk",
        ),
        (on(unable_to_start(lambda: read_base_spec(NOWHERE))), "fail", "No such file"),
    ],
    "driver": [
        (on(unable_to_start(lambda: find_library("/nonexistent"))), "fail", "driver root"),
        (on(served(says={"driver_version": "470.256.02"})), "warn", "R535 or later"),
        (before(labels={"nvidia.com/cuda.driver-version.full": "525.60.13"}), "warn", "525.60.13"),
    ],
    "vgpu-guest": [
        (on(served(says=GUEST, usage=usage(compute=None))), "warn", "noticed; utilization by"),
        (before(labels={"nvidia.com/vgpu.present": "true"}), "warn", "may lack"),
    ],
    "cards": [
        (on(served({"withheld": "it had a fatal error (Xid 48)"})), "fail", "Xid 48"),
        (on(served({"unscrubbed": Unscrubbed(domain="a", problem="it hung")})), "warn", "it hung"),
        (on(served({"blind": "NVML hides the figures"})), "warn", "cannot see GPU 0"),
        (on(served(says={"notes": ("GPU 1 cannot be read",)})), "warn", "GPU 1 cannot be read"),
    ],
    "other-plugins": [
        (on(served({"withheld": "NVIDIA's DRA driver offers it"})), "fail", "operator adopt"),
        (on(served({"held_by": ("old/job",)})), "warn", "held by old/job"),
        (before(has={"nvidia.com/gpu": "4"}), "warn", "offers nvidia.com/gpu"),
        (replace(BARE, nodes=[replace(plain_node(), has_dra_driver=True)]), "warn", "gpu.nvidia"),
    ],
    "autoscaler": [
        (but(autoscalers=["Deployment a/b"]), "warn", "scale-down-disabled=true"),
        (before(labels={"karpenter.sh/nodepool": "gpu"}), "warn", "do-not-disrupt=true"),
        (before(labels={"karpenter.sh/nodepool": "gpu"}, annotations=HELD), "warn", "no slice"),
    ],
    "webhook": [
        (but(webhooks=None), "fail", "is missing"),
        (but(trial=ApiError(503, '"gpu.pods.aliquot.dev" denied the request')), "fail", "is ready"),
        (but(trial={"spec": {}}), "fail", "went past"),
        (but(trial=ApiError(500, CALL_FAILED + "context deadline exceeded")), "fail", "firewall"),
        (but(trial=ApiError(500, CALL_FAILED + "x509: expired")), "fail", "`certificate`"),
        (but(trial=ApiError(500, 'failed calling webhook "a.example"')), "not-tested", "with -n"),
    ],
    "certificate": [
        (but(certificate=certificate(-90, -1)), "fail", "expired at 2029-12-31"),
        (but(certificate=certificate(-88, 2)), "warn", "has not been renewed"),
        (but(certificate=certificate(1, 90)), "fail", "clock"),
        (but(certificate=certificate(authority=trustme.CA())), "fail", "No authority"),
        (but(webhooks=trusting(b"")), "fail", "holds no certificate"),
        (but(trial=ApiError(500, CALL_FAILED + "x509: valid for a, not b")), "fail", "a, not b"),
        (but(certificate=b"", denied={"certificate": FORBIDDEN}), "not-tested", "forbidden"),
    ],
    "leader": [
        (but(lease=None), "fail", "No scheduler holds"),
        (but(lease=lease(14)), "fail", "14 s ago"),
        (but(own_pods=[own_pod("control", is_ready=False)]), "fail", "is not ready"),
        (but(own_pods=[own_pod("control", "other", is_ready=False)]), "warn", "standby"),
    ],
    "agents": [
        (
            looking_in("/k0s", mount_failures=["/k0s/device-plugins is not a"]),
            "fail",
            "no folder /k0s",
        ),
        (
            looking_in("/k0s", says=UNCONNECTED),
            "fail",
            "leave agent.kubeletDir at /var/lib/kubelet",
        ),
        (looking_in("/var/lib/kubelet", says=UNCONNECTED), "fail", "find device-plugins/kubelet"),
        (looking_in("/k0s", True, usage=usage(guard_only=True)), "warn", "only if /k0s/device"),
        (looking_in("/k0s", mount_failures=["/other is not a directory"]), "fail", "/other is not"),
        (on(served(raw={"is_ready": False})), "fail", "the node is not ready"),
        (on(served(agent_pod=own_pod("agent", is_ready=False), last_words="oh")), "fail", ": oh"),
        (on(served(says={"withheld": "its agent has stopped"})), "fail", "has stopped"),
        (on(plain_node(labels={names.NODE_LABEL: "true"})), "fail", "has no agent"),
        (on(served(seats="0")), "fail", "Inventory is stale"),
        (on(served(agent_pod=own_pod("agent", image="aliquot:1"))), "warn", "runs aliquot:1"),
        (on(served(usage=None, silence=ApiError(503, "timeout"))), "warn", "reach its port"),
        (on(served(usage=None, agent_pod=None)), "fail", "does not answer"),
        (on(served(usage=None, silence=ApiError(426, "earlier"))), "not-tested", "helm upgrade"),
        (on(served(usage=None, silence=FORBIDDEN)), "not-tested", "pods/proxy"),
        (on(plain_node(annotations={names.ENDPOINT_ANNOTATION: ""})), "warn", "aliquot.dev/agent-"),
    ],
    "books": [
        (but(pods=[booked(), booked("big", 23000)]), "fail", "shop/big has booked more of GPU 0"),
        (but(pods=[booked(card=7)]), "fail", "no longer has"),
        (but(pods=[booked()._replace(assignment=None)]), "fail", "without an Assignment"),
        (on(plain_node()), "fail", "no agent has reported"),
        (on(served(says={"enforcement": UNLIMITED})), "fail", "without the limiter"),
        (on(served(usage=usage())), "fail", "the agent does not know"),
        (on(served(usage=usage(tenant("unbooked", booked=0)))), "fail", "has booked none"),
        (on(served(usage=usage(tenant("unmanaged", booked=0)))), "warn", "outside any pod"),
        (on(served(usage=usage(tenant(used=1281)))), "warn", "holds 1281 MiB"),
    ],
    "stranded": [
        (crowded(), "warn", "strand 0.75 of 1 cards"),
        (crowded(), "warn", "$ kubectl taint nodes n1 nvidia.com/gpu=present:NoSchedule"),
        (crowded(cpu="4"), "warn", "Cards by node: n1 0.5. Such pods by namespace: batch 1"),
        (crowded(taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]), "warn", "take the"),
    ],
    "dra": [
        (replace(SOUND, ticket_nodes=frozenset()), "fail", "no ResourceSlice"),
        (replace(SOUND, has_device_class=False), "fail", "aliquot manifests device-class"),
        (
            replace(SOUND, why_no_claims="it drops", config=Config(dra_alpha=True)),
            "warn",
            "it drops",
        ),
    ],
    "kueue": [
        (with_kueue(transformations=[]), "fail", "$ aliquot manifests --kueue --card-memory="),
        (replace(with_kueue(), config=Config()), "fail", "config.kueue=true"),
        (with_kueue(excludeResourcePrefixes=["aliquot.dev"]), "fail", "free"),
        (with_kueue(transformations=transformations(16000)), "warn", "costs 16000 MiB, but"),
        (with_kueue(covered=["nvidia.com/gpu"]), "warn", "q: without aliquot.dev/gpu-memory"),
        (with_kueue(transformations=7), "warn", "cannot be read"),
    ],
    "console": [
        (
            but(console={"until": "2029-12-01T00:00:00Z", "isRecording": False}),
            "fail",
            "2029-12-01",
        ),
        (but(console={"until": None, "isRecording": False}), "warn", "nothing yet"),
        (but(console=ApiError(503, "no endpoints")), "fail", "It has no pod"),
        (
            but(console=ApiError(503, ""), own_pods=[own_pod("console", is_ready=False)]),
            "fail",
            "pod console is not ready",
        ),
        (but(console=ApiError(0, "timed out"), own_pods=[own_pod("console")]), "warn", "timed out"),
    ],
    "objects": [
        (on(GARBLED), "warn", "node n1: annotation aliquot.dev/inventory"),
        (on(plain_node(annotations={names.ENDPOINT_ANNOTATION: "{"})), "warn", "aliquot.dev/agent"),
        (but(quotas=[live_quota(quota(memory="lots"))]), "warn", "quota default/gpus"),
        (but(pods=[booked()._replace(problem="pod shop/web: ...")]), "warn", "pod shop/web"),
        (but(config_problem="ConfigMap a/b: ..."), "warn", "ConfigMap a/b"),
    ],
}


def test_a_sound_cluster_passes_every_check():
    assert {(check.status, check.fix) for check in checks(SOUND).values()} == {("pass", "")}


def test_before_installing_nothing_fails_and_nothing_unseen_passes():
    passed = {"kubernetes", "gpu-nodes", "runtime-cdi", "other-plugins", "autoscaler"}
    for id, check in checks(BARE).items():
        assert check.status == ("pass" if id in passed else "not-tested")


@pytest.mark.parametrize("id", [entry.id for entry in CHECKS])
def test_each_fault_is_found_and_has_a_fix(id):
    for facts, status, text in FAULTS[id]:
        check = checks(facts)[id]
        assert check.status == status and check.fix, check
        assert text in f"{check.detail}\n{check.fix}"
        assert status != "fail" or diagnose(facts).exit_status == 1


@pytest.mark.parametrize("id", [entry.id for entry in CHECKS])
def test_the_manual_lists_each_check(id):
    assert f"| `{id}` |" in (ROOT / "docs/admin/troubleshooting.md").read_text()


@pytest.mark.parametrize(
    "facts",
    [
        on(served(raw=OLD_CONTAINERD, passed_smoke_test=True)),
        on(
            served(
                raw=OLD_CONTAINERD, says={"enforcement": {"web/main": Enforcement(limiter=True)}}
            )
        ),
        but(nodes=[served(), plain_node("n2", has={"nvidia.com/gpu": "4"})]),
        but(trial=ApiError(403, 'webhook "gpu.pods.aliquot.dev" denied the request: no access')),
        but(webhooks=trusting(certificate(-90, -1) + SOUND.certificate)),
        replace(on(served(usage=usage())), still_running=frozenset()),
    ],
    ids=[
        "smoke",
        "a limited container",
        "a node not ours",
        "refusal",
        "its own authority",
        "a pod ends",
    ],
)
def test_these_are_no_faults(facts):
    found = {id: check.status for id, check in checks(facts).items() if check.status != "pass"}
    assert found == ({"driver": "not-tested"} if len(facts.nodes) > 1 else {})


def test_only_a_pod_that_could_move_and_whose_cpu_is_missed_strands_a_card():
    ample = replace(crowded(), pods=[booked(mib=6000)._replace(host=Host(500))])
    for facts in (ample, crowded(owner="DaemonSet")):
        assert checks(facts)["stranded"].status == "pass"
    assert checks(replace(crowded(), pods=[]))["stranded"].status == "not-tested"


def test_the_guard_alone_needs_no_cdi_and_wants_the_other_plugin():
    node = plain_node(has={"nvidia.com/gpu": "4"}, containerRuntimeVersion="containerd://1.6.20")
    node = replace(node, usage=usage(guard_only=True))
    found = checks(replace(BARE, nodes=[node], autoscalers=["Deployment a/b"]))
    assert {check.status for check in found.values()} == {"pass", "not-tested"}


def test_nobody_is_told_to_delete_a_pod_for_its_nodes_garbled_inventory():
    assert checks(on(GARBLED))["books"].status == "not-tested"


def test_kueue_passes_with_our_settings_or_without_a_queue_for_gpus():
    for facts in (with_kueue(), with_kueue(covered=["cpu"], transformations=[])):
        assert checks(facts)["kueue"].status == "pass"


def test_what_may_not_be_read_is_not_tested():
    check = checks(but(lease=None, denied={"lease": FORBIDDEN}))["leader"]
    assert check.status == "not-tested" and "ask for that permission" in check.detail


def test_nodes_that_are_alike_share_a_line_and_every_faulty_one_is_named():
    old = {"containerRuntimeVersion": "containerd://1.6.2"}
    nodes = [plain_node(f"n{n:02}", **old if n % 2 else {}) for n in range(20)]
    faulty, sound = checks(replace(BARE, nodes=nodes))["runtime-cdi"].detail.split("\n")
    assert faulty.startswith("n01, n03") and "n19: " in faulty and "n08 and 5 more: " in sound
