"""The webhook and the policies, behind the real API server."""

import json

import pytest

from aliquot.admission.kinds import KINDS
from aliquot.model.keys import TOTAL_MEMORY, TOTAL_SLICES
from aliquot.model.names import ASSIGNMENT_ANNOTATION, REQUEST_ANNOTATION, SEAT
from aliquot.model.podspec import field_at
from aliquot.model.variables import VISIBLE_DEVICES
from tests.support.builders import IMAGE, SIDECAR, container, env, namespace, pod, quota, workload
from tests.support.commands import eventually

GPUS = {"h200-1": ["NVIDIA H200"] * 8}
CONFIG = {"scope": "labelled", "placement": "spread"}


@pytest.fixture(autouse=True)
def managed(cluster):
    cluster.apply(namespace("default", managed="true"))
    cluster.wait_until_serving()


@pytest.mark.parametrize("kind", [name for name in KINDS if name != "Pod"])
def test_every_kind_of_workload_runs_a_fraction(cluster, kind):
    manifest = workload(kind, pod("app", nvidia=0.25))
    cluster.apply(manifest)
    cluster.apply(manifest)
    stored = cluster.get(f"{kind}/app")
    assert stored["metadata"]["generation"] == 1
    limits = field_at(stored, (*KINDS[kind].pod_path, "spec", "containers", 0, "resources"))
    assert limits == {"limits": {"nvidia.com/gpu": "1000250"}}
    if kind == "CronJob":
        cluster.kubectl("create", "job", "now", "--from=cronjob/app")
    assert cluster.total_mib(cluster.wait_running(1)[0]["metadata"]["name"]) == [35840]


@pytest.mark.parametrize("how", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_bare_pod_can_be_applied_again_but_not_resized(cluster, how):
    cluster.apply(pod(nvidia=0.1), *how)
    (before,) = cluster.wait_running(1)
    cluster.apply(pod(nvidia=0.1), *how)
    assert cluster.get("pod/tenant")["spec"] == before["spec"]
    assert "cannot change" in cluster.apply(pod(nvidia=0.2), *how, check=False).stderr


@pytest.mark.parametrize("how", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_containers_without_a_request_are_shown_no_gpu(cluster, how):
    every_gpu = {"metadata": {"name": "gpus"}, "data": {VISIBLE_DEVICES: "all"}}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap"} | every_gpu)
    told = {"envFrom": [{"configMapRef": {"name": "gpus"}}]} | env(A="1", B="2")
    first = {"initContainers": [container("sidecar", SIDECAR)]}
    manifest = pod("p", container(memory="1Gi"), container("logs", told), spec=first)
    cluster.apply(manifest, *how)
    cluster.wait_running(1)
    cluster.kubectl("debug", "p", f"--image={IMAGE}", "--profile=baseline", "--container=debug")
    cluster.apply(manifest, *how)

    def seen_by(name):
        return cluster.execute("p", "sh", "-c", f"echo ${VISIBLE_DEVICES}", flags=("-c", name))

    for name in ("sidecar", "logs", "debug"):
        assert eventually(lambda name=name: seen_by(name)).stdout == "void\n"


def test_only_aliquots_own_pods_may_have_its_priority(cluster):
    cluster.create_namespace("unmanaged")
    pushy = {"priorityClassName": "aliquot-system"}
    for where, limits in (("default", {"memory": "1Gi"}), ("unmanaged", {})):
        result = cluster.apply(pod(spec=pushy, **limits), "-n", where, check=False)
        assert "aliquot-system is for aliquot's own pods" in result.stderr
    cluster.apply(pod(memory="1Gi", spec={"priorityClassName": "aliquot-urgent"}))
    assert cluster.control.pod["spec"]["priorityClassName"] == "aliquot-system"


def test_a_node_with_eight_141_gb_cards_registers_and_serves_them_all(cluster):
    cluster.apply(pod(memory="140Gi", gpus=8))
    cluster.wait_running(1)
    assert cluster.total_mib("tenant") == [140 * 1024] * 8


def test_several_gpus_are_distinct_and_spread_uses_empty_cards(cluster):
    cluster.apply([pod("pair", memory="1Gi", gpus=2), pod("single", memory="2Gi")])
    cluster.wait_running(2)
    assert (cluster.total_mib("pair"), cluster.total_mib("single")) == ([1024, 1024], [2048])
    listed = (cluster.execute(name, "nvidia-smi", "-L").stdout for name in ("pair", "single"))
    seen = [line.split("UUID: ")[1].rstrip(")") for text in listed for line in text.splitlines()]
    booked = [gpu["uuid"] for gpu in cluster.inspect()["nodes"][0]["gpus"] if gpu["pods"]]
    assert sorted(seen) == sorted(booked) and len(booked) == 3


def test_outside_managed_namespaces_only_the_native_form_is_served(cluster):
    cluster.create_namespace("other")

    def limits(**asked):
        answer = cluster.apply(pod(**asked), "-n", "other", "--dry-run=server", "-ojson")
        return json.loads(answer.stdout)["spec"]["containers"][0]["resources"]["limits"]

    assert limits(nvidia=1) == {"nvidia.com/gpu": "1"}
    assert limits(memory="1Gi") == {SEAT: "1", TOTAL_SLICES: "1", TOTAL_MEMORY: "1Gi"}
    bypass = env(NVIDIA_VISIBLE_DEVICES="0")
    assert (
        cluster.apply(pod("p", container(extra=bypass)), "-nother", "--dry-run=server").stderr == ""
    )
    native = pod("p", container(extra=bypass, memory="1Gi"))
    assert "behind the scheduler" in cluster.apply(native, "-nother", check=False).stderr


def test_refusals_reach_the_person_who_applies(cluster):
    privileged = container(extra={"securityContext": {"privileged": True}}, nvidia=1)
    cases = {
        "neither a fraction of one GPU nor whole GPUs": workload("Deployment", pod(nvidia=1.5)),
        "is negative": pod(memory="-1Gi"),
        "skips the scheduler": pod(nvidia=1, spec={"nodeName": "h200-1"}),
        "a privileged container": pod("tenant", privileged),
        "only aliquot may set this": pod(**{SEAT: 1}),
        "did you mean aliquot.dev/gpu-memory?": pod(**{"aliquot.dev/gpu-mem": "1Gi"}),
        "may set aliquot.dev/assignment": pod(
            metadata={"annotations": {ASSIGNMENT_ANNOTATION: "{}"}}
        ),
    }
    for message, manifest in cases.items():
        result = cluster.apply(manifest, check=False)
        assert result.returncode and message in result.stderr


def test_the_books_cannot_be_edited_through_a_pod(cluster):
    cluster.apply([pod(memory="1Gi"), pod("waiting", gpus=16)])
    cluster.wait_running(1)
    for key in (REQUEST_ANNOTATION, ASSIGNMENT_ANNOTATION):
        patch = json.dumps({"metadata": {"annotations": {key: None}}})
        for through in ([], ["--subresource=status"]):
            result = cluster.kubectl("patch", "pod/tenant", "-p", patch, *through, check=False)
            assert "cannot change" in result.stderr
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": "waiting", "annotations": {ASSIGNMENT_ANNOTATION: "{}"}},
        "target": {"name": "h200-1"},
    }
    result = cluster.kubectl("create", "-f-", input=json.dumps(binding), check=False)
    assert "only aliquot's scheduler" in result.stderr


def test_manifests_for_kai_and_hami_run_unchanged(cluster):
    sized = {"annotations": {"nvidia.com/container.main.gpu-memory.request": "6Gi"}}
    linked = {"annotations": {"hami.io/gpu-scheduler-policy": "topology-aware"}}
    runai, hami = ({"schedulerName": f"{name}-scheduler"} for name in ("runai", "hami"))
    cluster.apply(pod("runai", metadata=sized, spec=runai))
    cluster.apply(pod("hami", metadata=linked, spec=hami, nvidia=2, gpumem=4000))
    cluster.wait_running(2)
    cluster.apply(pod("runai", metadata=sized, spec=runai))
    assert (cluster.total_mib("runai"), cluster.total_mib("hami")) == ([6144], [4000, 4000])


def test_what_is_meant_for_a_gpu_and_does_nothing_is_warned_of(cluster):
    misplaced = workload("Job", pod())
    misplaced["metadata"]["annotations"] = {"gpu-fraction": "0.5"}
    cases = {
        "did you mean gpu-memory?": pod(metadata={"annotations": {"nvidia.com/gpu.memory": "5"}}),
        "put it under spec.template.metadata.annotations": misplaced,
        "write requests.nvidia.com/gpumem": quota(**{"nvidia.com/gpumem": 4000}),
    }
    for warning, manifest in cases.items():
        assert warning in cluster.apply(manifest, "--dry-run=server").stderr


def test_a_pod_that_can_never_run_is_told_that_waiting_will_not_help(cluster):
    h20 = pod("h20", metadata={"annotations": {"nvidia.com/use-gputype": "H20"}}, nvidia=1)
    assert "no card matches use-gputype H20" in cluster.apply(h20).stderr
    cluster.apply(quota(memory="8Gi"))
    large = pod("large", memory="9Gi")
    eventually(lambda: "allows in all" in cluster.apply(large, "--dry-run=server").stderr)
    cluster.apply(large)
    for flags in ([], [cluster.viewer_of("default")]):
        for name in ("h20", "large"):
            eventually(lambda n=name, f=flags: "waiting will not help" in cluster.why(n, *f))
    cluster.kubectl("delete", "quota", "--all")


def test_an_export_of_a_full_cluster_is_planned_as_it_runs(cluster):
    kinds = ("Deployment", "StatefulSet")
    cluster.apply([workload(kind, pod(kind.lower(), nvidia=3)) for kind in kinds])
    cluster.apply(pod("bare", nvidia=2))
    cluster.wait_running(3)
    for what in ("all", "pods", "deployments,statefulsets,pods"):
        export = cluster.kubectl("get", what, "-oyaml").stdout
        report = json.loads(cluster.kubectl("aliquot", "plan", "-", "-ojson", input=export).stdout)
        assert sorted(len(each["slices"]) for each in report["pods"]) == [2, 3, 3]
        assert report["notPlanned"] == []
