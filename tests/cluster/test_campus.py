"""A locked-down platform: tainted nodes, access by permission, time slices, MIG and quotas."""

import json

import pytest
import yaml

from aliquot.model.sharing import PROFILE_LABEL
from tests.support.builders import (
    IMAGE,
    annotated,
    container,
    env,
    namespace,
    pod,
    quota,
    time_slicing,
    workload,
)
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY

GPUS = {
    "sliced-1": ["NVIDIA L40S:24576"],
    "mig-1": ["NVIDIA A100-SXM4-40GB:40960", "--mig=3g.20gb,3g.20gb", "NVIDIA L40S:24576"],
}
TOLERATION = {"key": "campus/gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}
CONFIG = {"access": "labelled", "accessMessage": "ask the desk", "tolerations": [TOLERATION]}
STRICT = {"renameByDefault": True, "failRequestsGreaterThanOne": True}
PROFILES = {
    "default": time_slicing(8, **STRICT),
    "mig": time_slicing(4, "nvidia.com/mig-3g.20gb", flags={"migStrategy": "mixed"}, **STRICT),
}
MIG_SLICE = "nvidia.com/mig-3g.20gb.shared"
LOCKED = {
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
}


@pytest.fixture(scope="module", autouse=True)
def campus(installed):
    installed.apply(namespace("default", access="granted"))
    installed.kubectl("taint", "nodes", "--all", "campus/gpu=yes:NoSchedule")
    installed.kubectl("label", "node/mig-1", f"{PROFILE_LABEL}=mig")
    eventually(lambda: MIG_SLICE in offers(installed))


def offers(cluster):
    return {offer["resource"]: offer for offer in cluster.inspect("--offers")["offers"]}


def test_slices_of_cards_and_of_mig_instances_hold_in_restricted_pods(cluster):
    cluster.kubectl("label", "ns/default", "pod-security.kubernetes.io/enforce=restricted")
    notebook = pod("notebook", container("main", LOCKED, shared=1), container("logs", LOCKED))
    cluster.apply([notebook, pod("vectoradd", container("main", LOCKED, **{MIG_SLICE: 1}))])
    cluster.kubectl("label", "ns/default", "pod-security.kubernetes.io/enforce-")
    assert all(TOLERATION in each["spec"]["tolerations"] for each in cluster.wait_running(2))
    for name, mib in (("notebook", 3072), ("vectoradd", 4992)):
        tenant = cluster.probe(name).start()
        assert tenant.must("cuMemGetInfo_v2", "&", "&")[1] == mib * MIB
        assert (tenant.allocate(mib * MIB), tenant.allocate(2048 * MIB)) == (OUT_OF_MEMORY, 0)
        tenant.finish()
    assert cluster.execute("vectoradd", "nvidia-smi", "-L").stdout.count("MIG 3g.20gb") == 1
    assert cluster.kubectl("aliquot", "inspect", "--offers", "-omarkdown").stdout.splitlines()[
        2:5
    ] == [
        f"| NVIDIA A100-SXM4-40GB (simulated) | {MIG_SLICE} | 1 | 8 | 4992 | 7 of 8 |",
        "| NVIDIA L40S (simulated) | nvidia.com/gpu | 1 | 1 | 24576 | 1 of 1 |",
        "| NVIDIA L40S (simulated) | nvidia.com/gpu.shared | 1 | 8 | 3072 | 7 of 8 |",
    ]


def test_every_form_reaches_its_container(cluster):
    shows_all = env(NVIDIA_VISIBLE_DEVICES="all")
    pods = [
        pod("hami", container("main", shows_all, nvidia=1, gpumem=3000)),
        pod("volcano", vgpus=1, vgpu_memory=2000, spec={"schedulerName": "volcano"}),
        pod("huawei", huawei=8),
        pod("kai", metadata=annotated(gpu_fraction="0.1"), spec={"schedulerName": "kai-scheduler"}),
    ]
    mig = pod("mig", gpumem=8000, metadata=annotated(**{"nvidia.com/vgpu-mode": "mig"}))
    said = cluster.apply([*pods, mig]).stderr
    assert "=all is removed" in said and "kai-scheduler is replaced" in said
    cluster.wait_running(5)
    cluster.apply(pods)
    names = [each["metadata"]["name"] for each in pods]
    assert list(map(cluster.total_mib, names)) == [[3000], [2000], [1024], [2457]]
    tenant = cluster.probe("mig").start()
    assert tenant.must("cuMemGetInfo_v2", "&", "&")[1] == 19968 * MIB
    tenant.finish()


def test_refusals_and_warnings_are_those_of_plan(cluster):
    home_made = env(NVIDIA_VISIBLE_DEVICES="0", NVIDIA_MEMORY_LIMIT="4096MiB")
    cluster.create_namespace("strangers")
    cases = {
        "failRequestsGreaterThanOne": pod(shared=2),
        "no access to GPUs; ask the desk": pod(shared=1, metadata={"namespace": "strangers"}),
        "and NVIDIA_MEMORY_LIMIT limits nothing": pod("p", container(extra=home_made)),
        "gpu-memory: 2Gi under": pod("p", container(extra=env(NVIDIA_MEMORY_LIMIT="2G"))),
        "does not serve amd.com/gpu": pod(**{"amd.com/gpu": 1}),
        "only aliquot may set aliquot.dev/request": json.loads(
            cluster.apply(pod(memory="1Gi"), "--dry-run=server", "-ojson").stdout
        ),
    }
    for message, manifest in cases.items():
        applied = cluster.apply(manifest, "--dry-run=server", check=False)
        planned = cluster.kubectl("aliquot", "plan", "-", input=json.dumps(manifest), check=False)
        assert message in applied.stderr and message in planned.stdout
        assert applied.returncode == planned.returncode
    plain = json.loads(cluster.apply(pod(), "--dry-run=server", "-ojson").stdout)
    assert TOLERATION not in plain["spec"]["tolerations"]


def test_a_running_pod_can_gain_no_way_around(cluster):
    cluster.apply(pod(shared=1))
    cluster.wait_running(1)
    debug = ("debug", "tenant", f"--image={IMAGE}", "--profile=baseline")
    for change in (
        (*debug, "--env=NVIDIA_VISIBLE_DEVICES=all"),
        ("annotate", "pod/tenant", "cdi.k8s.io/a=b"),
        ("annotate", "pod/tenant", "nvidia.cdi.k8s.io/container.main=b"),
    ):
        assert "behind the scheduler's back" in cluster.kubectl(*change, check=False).stderr
    cluster.kubectl(*debug)


def test_a_change_of_config_needs_no_restart_and_running_pods_keep_theirs(cluster):
    def label(name):
        return cluster.get("node/sliced-1")["metadata"]["labels"][f"nvidia.com/{name}"]

    cluster.apply(pod("old", shared=1))
    cluster.wait_running(1)
    assert (label("gpu.product"), label("gpu.replicas")) == ("NVIDIA-L40S", "8")
    cluster.kubectl("label", "node/sliced-1", "nvidia.com/gpu.family=mine", "--overwrite")
    cluster.set_profiles({"default": "sharing: {timeSlicing: []}"})
    eventually(lambda: "the last good config is in force" in str(cluster.inspect()))
    cluster.set_profiles({"default": yaml.safe_dump(time_slicing(2, **STRICT))})
    eventually(lambda: label("gpu.replicas") == "2")
    cluster.apply(pod("new", shared=1))
    cluster.wait_running(2)
    assert (cluster.total_mib("old"), cluster.total_mib("new")) == ([3072], [12288])
    assert label("gpu.family") == "mine"
    cluster.set_profiles({"default": yaml.safe_dump(PROFILES["default"])})
    eventually(lambda: label("gpu.replicas") == "8")


def test_a_burst_waits_at_its_quota_and_starts_when_that_is_raised(cluster):
    cluster.apply([quota(memory="9Gi"), quota("vendor", shared=2)])
    eventually(lambda: all(q["status"] for q in cluster.get("quota")["items"]))
    cluster.apply([workload("Deployment", pod("web", gpumem=2048), replicas=6)])
    cluster.wait_running(4)
    cluster.apply(pod("notebook", shared=1))
    eventually(
        lambda: "allows 9216 MiB of requests.aliquot.dev/gpu-memory" in cluster.events("notebook")
    )
    assert [(q["name"], q["used"], q["hard"]) for q in cluster.inspect("--quota")["quotas"]] == [
        *(("gpus", 8192, 9216), ("vendor", 0, 2))
    ]
    answer = cluster.why("deployment/web")
    assert (
        "waits for 2048 MiB (1 more like it)" in answer and "mig-1, sliced-1: quota gpus" in answer
    )
    assert "What would fit now: aliquot.dev/gpu-memory: 1024Mi\n" in answer
    as_viewer = cluster.viewer_of("default")
    answer = cluster.why("notebook", as_viewer)
    assert "8192 MiB is in use" in answer and "This is from events" in answer
    assert (
        "8192/9216 MiB"
        in cluster.kubectl("aliquot", "inspect", "--quota", "-ndefault", as_viewer).stdout
    )

    before = cluster.get("pods")
    planned = cluster.kubectl(
        "aliquot",
        "plan",
        "-",
        "-ojson",
        input=json.dumps(workload("Job", pod(memory="1Gi"), parallelism=2)),
        check=False,
    )
    assert [each["status"] for each in json.loads(planned.stdout)["pods"]] == ["placed", "pending"]
    assert len(cluster.get("pods")["items"]) == len(before["items"])

    again = json.dumps(workload("Deployment", pod("web", gpumem=2048), replicas=4))
    assert "in place of its 4 there" in cluster.kubectl("aliquot", "plan", "-", input=again).stdout

    cluster.apply(quota(memory="100Gi"))
    cluster.wait_running(7)
    cluster.apply(pod("more", container("a", shared=1), container("b", shared=1)))
    eventually(
        lambda: "allows 2 of requests.nvidia.com/gpu.shared; 1 is in use" in cluster.events("more")
    )
    cluster.kubectl("delete", "quota", "--all")
    cluster.wait_running(8)


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_why_finds_the_refusal_of_a_workloads_pods(cluster, kind):
    paused = {"replicas": 0} if kind == "Deployment" else {"suspend": True}
    cluster.apply(workload(kind, pod("app", shared=1), **paused))
    cluster.kubectl("label", "ns/default", "aliquot.dev/access-")
    change = {"replicas": 1} if kind == "Deployment" else {"suspend": False}
    cluster.kubectl("patch", f"{kind}/app", "-p", json.dumps({"spec": change}))
    viewer = cluster.viewer_of("default")
    eventually(
        lambda: "refused:\n  namespace default has no access" in cluster.why(f"{kind}/app", viewer)
    )
    cluster.kubectl("label", "ns/default", "aliquot.dev/access=granted")
    cluster.wait_running(1)
    eventually(
        lambda: "with 3072 MiB." in (said := cluster.why(f"{kind}/app")) and "refused" not in said
    )


def test_why_names_other_causes_and_suggests_only_what_the_pod_would_accept(cluster):
    only_a100 = annotated(**{"nvidia.com/use-gputype": "A100"})
    cluster.apply(
        [
            workload("Job", pod("late", memory="99Gi"), activeDeadlineSeconds=1),
            workload("Job", pod("queued", memory="1Gi"), suspend=True),
            workload("DaemonSet", pod("daemon", memory="1Gi")),
            pod("picky", memory="1Gi", metadata=only_a100),
            pod("theirs", nvidia=1, spec={"schedulerName": "yunikorn"}),
        ]
    )
    answers = {
        "job/late": "has ended:\n  Job was active longer than specified deadline",
        "job/queued": "waits:\n  Job suspended",
        "ds/daemon": "taint must be tolerated",
        "picky": "What would fit now: nothing smaller\n",
        "theirs": "yunikorn has not looked at it; is it running?\n  aliquot left it alone",
    }
    for target, answer in answers.items():
        eventually(lambda target=target, answer=answer: answer in cluster.why(target), seconds=20)
