"""Who may have GPUs, and the ways around the scheduler."""

import pytest

from aliquot.model.errors import RefusedError
from tests.support.builders import admitted, annotated, container, env, namespace, pod, workload
from tests.support.planning import Planning, gpu_node

FROM_ELSEWHERE = {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"fieldRef": {}}}]}
MOUNT = {"volumeMounts": [{"name": "v", "mountPath": "/var//run/nvidia-container-devices/all"}]}
QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}


@pytest.mark.parametrize("limits", [{}, {"memory": "1Gi"}], ids=["no-request", "request"])
@pytest.mark.parametrize(
    ("extra", "metadata", "named"),
    [
        (env(NVIDIA_VISIBLE_DEVICES="0"), {}, "NVIDIA_VISIBLE_DEVICES"),
        (FROM_ELSEWHERE, {}, "NVIDIA_VISIBLE_DEVICES"),
        (env(NVIDIA_GPU_MEMORY_LIMIT="80G"), {}, "NVIDIA_GPU_MEMORY_LIMIT"),
        (MOUNT, {}, "nvidia-container-devices"),
        ({}, annotated(**{"cdi.k8s.io/x": "nvidia.com/gpu=all"}), "cdi.k8s.io/"),
        ({}, annotated(**{"nvidia.cdi.k8s.io/container.main": "0"}), "nvidia.cdi.k8s.io/"),
        ({}, annotated(**{"nvidia.cdi.k8s.io": "nvidia.com/gpu=all"}), "nvidia.cdi.k8s.io/"),
    ],
)
def test_ways_around_the_scheduler_are_refused(extra, metadata, named, limits):
    in_init = pod(spec={"initContainers": [container("first", extra)]}, metadata=metadata)
    for manifest in (pod("p", container(extra=extra, **limits), metadata=metadata), in_init):
        for sent in (manifest, workload("CronJob", manifest)):
            with pytest.raises(RefusedError, match=named):
                admitted(sent)


@pytest.mark.parametrize("value", ["", "void", "none"])
def test_a_variable_that_hides_gpus_is_left(value):
    manifest = pod("p", container(extra=env(NVIDIA_VISIBLE_DEVICES=value)))
    assert admitted(manifest)[:3] == (manifest, None, ())


@pytest.mark.parametrize(
    ("spec", "config"),
    [({}, {}), ({"schedulerName": "other"}, {}), ({}, {"nvidia_gpu": "ignore"})],
    ids=["served", "other-scheduler", "other-plugin"],
)
def test_all_is_removed_only_beside_a_real_request(spec, config):
    variables = env(A="1", NVIDIA_VISIBLE_DEVICES="all")
    admission = admitted(pod("p", container(extra=variables, nvidia=1), spec=spec), **config)
    assert admission.object["spec"]["containers"][0]["env"] == env(A="1")["env"]
    assert "NVIDIA_VISIBLE_DEVICES=all is removed" in admission.warnings[0]
    with pytest.raises(RefusedError, match="behind the scheduler"):
        admitted(pod("p", container(nvidia=1), container("b", variables), spec=spec), **config)


@pytest.mark.parametrize(
    ("written", "size"), [("4096MiB", "4096Mi"), ("8 GB", "8Gi"), ("2048", "2048Mi"), ("?", "4Gi")]
)
def test_the_limit_that_is_only_believed_is_translated(written, size):
    fix = f"NVIDIA_MEMORY_LIMIT limits nothing; .*aliquot.dev/gpu-memory: {size} "
    with pytest.raises(RefusedError, match=f"NVIDIA_VISIBLE_DEVICES .*{fix}"):
        both = env(NVIDIA_VISIBLE_DEVICES="0", NVIDIA_MEMORY_LIMIT=written)
        admitted(pod("p", container(extra=both)))
    (warning,) = admitted(pod("p", container(extra=env(NVIDIA_MEMORY_LIMIT=written)))).warnings
    assert f"gpu-memory: {size} " in warning


def test_another_scheduler_is_no_way_past_access():
    manifest = pod(nvidia=1, spec={"schedulerName": "other"})
    with pytest.raises(RefusedError, match=r"no access to GPUs; open a ticket$"):
        admitted(manifest, access="labelled", access_message="open a ticket")
    assert (
        admitted(manifest, namespace("a", access="granted"), access="labelled").object == manifest
    )


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (pod(**{"amd.com/gpu": 1}), "amd.com/gpu"),
        (pod(**{"volcano.sh/gpu-memory": 1024}), "volcano.sh/gpu-memory"),
        (pod(spec={"resourceClaims": [{"name": "shared-gpu"}]}), "DRA claim shared-gpu"),
    ],
)
def test_what_is_not_served_is_named(manifest, named):
    admission = admitted(manifest)
    assert admission.object == manifest
    assert named in admission.ignored_because and named in admission.warnings[0]


def test_hamis_priority_is_removed_with_a_warning():
    admission = admitted(pod(gpumem=1000, **{"nvidia.com/priority": 1}))
    assert "priority" not in str(admission.object) and "priority" in admission.warnings[0]


def test_without_kueues_settings_a_template_is_told_the_size_of_its_fraction(tmp_path):
    planned = Planning(tmp_path, [gpu_node(mib=24258, model="A30")])
    on_job = workload("Job", pod("a", nvidia=0.1))
    on_job["metadata"] |= QUEUED
    in_cron_job = workload("CronJob", pod("b", nvidia=0.1))
    in_cron_job["spec"]["jobTemplate"]["metadata"] = QUEUED
    *refused, bare = planned(
        on_job,
        in_cron_job,
        workload("StatefulSet", pod("c", nvidia=0.1, metadata=QUEUED)),
        pod(nvidia=0.1, metadata=QUEUED),
    )
    assert len(refused) == 3 and bare["status"] == "placed"
    for each in refused:
        assert "Kueue" in each["reason"] and "aliquot.dev/gpu-memory: 2304Mi" in each["reason"]


def test_only_the_gpu_container_may_not_be_privileged():
    privileged = {"securityContext": {"privileged": True}}
    with pytest.raises(RefusedError, match="a privileged container reaches every GPU"):
        admitted(pod("p", container(extra=privileged, nvidia=1)))
    # As JupyterHub adds one.
    beside = pod(nvidia=1, spec={"initContainers": [container("block-cloud-metadata", privileged)]})
    assert admitted(beside).warnings == (
        "container block-cloud-metadata is privileged, and can reach every GPU",
    )
