"""`aliquot doctor` on a real API server where aliquot does not run: before it, and after it."""

import json

import pytest

from aliquot.model import names
from tests.support.builders import annotated, container, namespace, pod, quota, workload
from tests.support.commands import assert_one_message
from tests.support.doctor import amiss, commands_in, doctor

GPU_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}


def node(name, runtime, labels=(), has=()):
    info = {"kubeletVersion": "v1.34.0", "containerRuntimeVersion": runtime}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": dict(labels)},
        "spec": {"taints": [GPU_TAINT]},
        "status": {"nodeInfo": info, "capacity": dict(has), "allocatable": dict(has)},
    }


def create(plane, *items, where="default"):
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    plane.kubectl("create", "--validate=false", "-n", where, "-f-", input=manifest)


def named(kind, name, api="v1", **metadata):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **metadata}}


@pytest.fixture(scope="module")
def plane(plane):
    labels = {"nvidia.com/cuda.driver-version.full": "580.95.05", "nvidia.com/gpu.present": "true"}
    create(
        plane,
        node("cpu", "docker://28.1.1"),
        node("new", "containerd://2.1.4", labels),
        node("old", "containerd://1.6.20", has={"nvidia.com/gpu": "4"}),
        named("ServiceAccount", "default"),
    )
    return plane


def test_before_installing_it_names_what_stands_in_the_way(plane):
    scaler = pod("scaler", container(extra={"image": "example.com/cluster-autoscaler:1"}))
    create(plane, workload("Deployment", scaler), where="kube-system")
    checks = doctor(plane.place)
    found = {id: status for id, status in amiss(checks).items() if status != "not-tested"}
    assert found == {"runtime-cdi": "fail", "other-plugins": "warn", "autoscaler": "warn"}
    assert checks["runtime-cdi"]["detail"].startswith("old: containerd://1.6.20 has no CDI")
    assert "Deployment kube-system/scaler" in checks["autoscaler"]["detail"]
    assert "new: driver 580.95.05" in checks["driver"]["detail"]
    text = plane.place.run("aliquot", "doctor", "--node=new").stdout
    assert "pass        runtime-cdi" in text and "Fix: list its pool under `pools`" in text
    result = plane.place.run("aliquot", "doctor", "--node=neww", check=False)
    assert_one_message(result, "there is no node neww; did you mean new?")


def test_with_few_rights_it_checks_what_it_can_but_clears_nobody_to_leave(plane):
    plane.kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
    binding = ("nodes", "--clusterrole=nodes", "--serviceaccount=default:default")
    plane.kubectl("create", "clusterrolebinding", *binding)
    token = plane.kubectl("create", "token", "default").stdout.strip()
    as_user = f"--kubeconfig={plane.write_kubeconfig('user', token)}"
    checks = doctor(plane.place, as_user)
    assert (checks["runtime-cdi"]["status"], checks["books"]["status"]) == ("fail", "not-tested")
    assert "forbidden" in checks["books"]["detail"]
    result = plane.place.run("aliquot", "doctor", "--leaving", as_user, check=False)
    assert_one_message(result, "forbidden")


def test_leaving_lists_every_kind_of_tie_and_its_commands_cut_them(plane):
    def owned(manifest, kind, name):
        owner = {
            "apiVersion": "apps/v1",
            "kind": kind,
            "name": name,
            "uid": "1",
            "controller": True,
        }
        return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}}

    helms = {"meta.helm.sh/release-namespace": names.DEFAULT_NAMESPACE}
    urgent = named("PriorityClass", "urgent", "scheduling.k8s.io/v1", annotations=helms)
    create(plane, urgent | {"value": 9}, namespace("shop", managed="true"))
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    first = {"initContainers": [container("first", gpus=2)], "priorityClassName": "urgent"}
    here = {"nodeSelector": {names.NODE_LABEL: "true"}, "schedulerName": "aliquot"}
    create(
        plane,
        workload("Deployment", pod("native", memory="4Gi", compute=30, spec=first)),
        owned(workload("ReplicaSet", pod("native-1", memory="4Gi")), "Deployment", "native"),
        workload("DaemonSet", pod("stored", nvidia=1000100)),
        workload("Deployment", pod("placed", spec=here)),
        workload("Job", pod("job", memory="1Gi")),
        pod("waiting", spec={"schedulerName": "aliquot"}),
        quota(memory="8Gi"),
        # None of these needs aliquot.
        owned(workload("ReplicaSet", pod("native-0", gpus=1), replicas=0), "Deployment", "native"),
        workload("Deployment", pod("plain")),
        workload("Deployment", pod("whole", nvidia=1, spec=tolerant)),
    )
    create(plane, workload("Deployment", pod("others", gpumem=3000)), where="kube-public")
    create(
        plane,
        workload("StatefulSet", pod("hami", nvidia=2, gpumem=3000)),
        workload("CronJob", pod("kai", metadata=annotated(gpu_fraction="0.5"))),
        workload("Deployment", pod("tainted", nvidia=1)),
        where="shop",
    )
    plane.kubectl("label", "node", "new", f"{names.NODE_LABEL}=true")

    to_hami = doctor(plane.place, "--leaving", "--to=hami")
    assert "asks for" not in to_hami["statefulset/shop/hami"]["detail"]
    assert '"nvidia.com/gpumem":"4096"' in to_hami["deployment/default/native"]["fix"]
    for checks in (
        to_hami,
        *(doctor(plane.place, "--leaving", f"--to={to}") for to in ("kai", "volcano")),
    ):
        for patch in (fix for fix in commands_in(checks) if fix[1] == "patch"):
            plane.place.run(*patch, "--dry-run=server")

    checks = doctor(plane.place, "--leaving")
    assert list(amiss(checks)) == [
        *("deployment/default/native", "deployment/default/placed", "deployment/shop/tainted"),
        *("statefulset/shop/hami", "daemonset/default/stored", "replicaset/default/native-1"),
        *("job/default/job", "cronjob/shop/kai", "pod/default/waiting", "node/new"),
        "resourcequota/default/gpus",
    ]
    assert "asks for 0.1 of a GPU" in checks["daemonset/default/stored"]["detail"]
    *fixes, release = commands_in(checks)
    assert release == ["aliquot", "operator", "release", "new"]
    for fix in fixes:
        plane.place.run(*fix)
    assert amiss(doctor(plane.place, "--leaving")) == {
        "node/new": "fail",
        "resourcequota/default/gpus": "warn",
    }
    patched = json.loads(plane.kubectl("get", "statefulset/hami", "-nshop", "-ojson").stdout)
    spec = patched["spec"]["template"]["spec"]
    assert spec["containers"][0]["resources"] == {"limits": {"nvidia.com/gpu": "2"}}
    assert spec["tolerations"] == [GPU_TAINT | {"operator": "Exists"}]
