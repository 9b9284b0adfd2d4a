"""Which pods `plan` makes of custom resources, exports, queued Jobs and Helm's output."""

import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aliquot.model.cluster import Booking
from aliquot.model.errors import BadInputError
from aliquot.tools.plan.report import has_findings
from tests.support.builders import container, pod, time_slicing, workload
from tests.support.control import stored
from tests.support.planning import Planning, gpu_node, outcome
from tests.unit.test_plan import ODD_VALUES, paths_in

QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "research"}}


@pytest.fixture
def planned(tmp_path):
    return Planning(tmp_path, [gpu_node(count=2)])


def template(mib=None, **limits):
    return {"spec": pod(**({"gpumem": mib} if mib else {}), **limits)["spec"]}


def sized(mib):
    return {"limits": {"nvidia.com/gpumem": mib}}


def custom(kind, spec, **metadata):
    version, _, kind = kind.rpartition("/")
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": "x", **metadata},
        "spec": spec,
    }


def sizes(pods):
    """The MiB of each pod that has a GPU, by its name without the workload's."""
    return {
        each["name"].removeprefix("x-"): sum(piece["memoryMiB"] for piece in each["slices"])
        for each in pods
        if each["status"] != "ignored"
    }


RAY = {
    "headGroupSpec": {"template": template()},
    "workerGroupSpecs": [
        {
            "groupName": "a",
            "replicas": 9,
            "maxReplicas": 1,
            "numOfHosts": 2,
            "template": template(900),
        },
        {"groupName": "b", "minReplicas": 1, "template": template(800)},
    ],
}
RAY_PODS = {"a-0": 900, "a-1": 900, "b-0": 800}
TRAINERS = {
    "Master": {"template": template(900)},
    "Worker": {"replicas": 2, "template": template(800)},
}
STEPS = {
    "arguments": {"parameters": [{"name": "mib", "value": "700"}]},
    "templates": [
        {"name": "all", "steps": [[{"name": "a", "template": "a"}]]},
        {"name": "a", "container": {"resources": sized(900)}},
        {
            "name": "b",
            "script": {"resources": sized(1)},
            "podSpecPatch": json.dumps(template(800)["spec"]),
        },
        {
            "name": "c",
            "container": {"image": "{{inputs.parameters.image}}"},
            "podSpecPatch": json.dumps(template("{{workflow.parameters.mib}}")["spec"]),
        },
        {
            "name": "d",
            "containerSet": template(600)["spec"],
            "sidecars": [container("s", gpumem=500)],
        },
    ],
}
STEP_PODS = {"a-0": 900, "b-0": 800, "c-0": 700, "d-0": 1100}
KINDS = [
    (
        custom(
            "serving.kserve.io/v1beta1/InferenceService",
            {
                "predictor": {"minReplicas": 0, "triton": {"resources": sized(900)}},
                "transformer": {"minReplicas": 2, **template(800)["spec"]},
            },
        ),
        {"predictor-0": 900, "transformer-0": 800, "transformer-1": 800},
    ),
    (
        custom(
            "serving.kserve.io/v1beta1/InferenceService",
            {"predictor": {"model": {"modelFormat": {"name": "onnx"}}}},
            annotations={"gpu-memory": "700"},
        ),
        {"predictor-0": 700},
    ),
    (
        custom(
            "serving.kserve.io/v1alpha1/LLMInferenceService",
            {
                "parallelism": {"data": 4, "dataLocal": 2},
                "template": template(900)["spec"],
                "worker": template(800)["spec"],
                "prefill": {"replicas": 2, "template": template(700)["spec"]},
            },
        ),
        {"main-0": 900, "main-worker-0": 800, "prefill-0": 700, "prefill-1": 700},
    ),
    (custom("ray.io/v1/RayCluster", RAY), RAY_PODS),
    (custom("ray.io/v1/RayJob", {"suspend": True, "rayClusterSpec": RAY}, **QUEUED), RAY_PODS),
    (custom("ray.io/v1/RayService", {"rayClusterConfig": RAY}), RAY_PODS),
    (custom("ray.io/v1/RayCronJob", {"jobTemplate": {"rayClusterSpec": RAY}}), RAY_PODS),
    *(
        (
            custom(f"kubeflow.org/v1/{kind}Job", {f"{key}ReplicaSpecs": TRAINERS}),
            {"master-0": 900, "worker-0": 800, "worker-1": 800},
        )
        for kind, key in (("PyTorch", "pytorch"), ("TF", "tf"), ("XGBoost", "xgb"), ("MPI", "mpi"))
    ),
    (
        custom(
            "trainer.kubeflow.org/v1alpha1/TrainJob",
            {"trainer": {"numNodes": 2, "resourcesPerNode": sized(900)}},
        ),
        {"node-0": 900, "node-1": 900},
    ),
    (
        custom(
            "jobset.x-k8s.io/v1alpha2/JobSet",
            {
                "replicatedJobs": [
                    {
                        "name": "a",
                        "replicas": 2,
                        "template": {
                            "spec": {"parallelism": 5, "completions": 2, "template": template(900)}
                        },
                    }
                ]
            },
        ),
        {f"a-{n}": 900 for n in range(4)},
    ),
    (
        custom(
            "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet",
            {"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template(800)}},
        ),
        {"leader-0": 800, "leader-1": 800, "worker-0": 800, "worker-1": 800},
    ),
    (
        custom(
            "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet",
            {
                "leaderWorkerTemplate": {
                    "size": 2,
                    "leaderTemplate": template(),
                    "workerTemplate": template(800),
                }
            },
        ),
        {"worker-0": 800},
    ),
    (
        custom(
            "batch.volcano.sh/v1alpha1/Job",
            {
                "schedulerName": "aliquot",
                "tasks": [{"name": "a", "replicas": 2, "template": template(900)}],
            },
        ),
        {"a-0": 900, "a-1": 900},
    ),
    (custom("argoproj.io/v1alpha1/Workflow", STEPS), STEP_PODS),
    (custom("argoproj.io/v1alpha1/CronWorkflow", {"workflowSpec": STEPS}), STEP_PODS),
]


@pytest.mark.parametrize(("manifest", "expected"), KINDS, ids=[m["kind"] for m, _ in KINDS])
def test_the_pods_of_a_custom_resource(planned, manifest, expected):
    assert sizes(planned(manifest)) == expected
    assert (planned.not_planned, has_findings(planned.plan)) == ([], False)


@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([manifest for manifest, _ in KINDS]), st.data(), ODD_VALUES, st.booleans())
def test_any_wrong_field_gives_a_plan_or_a_message(planned, manifest, data, value, is_known):
    manifest = parent = json.loads(json.dumps(manifest))
    manifest["kind"] += "" if is_known else "2"
    *way, last = data.draw(st.sampled_from(list(paths_in(manifest))))
    for step in way:
        parent = parent[step]
    parent[last] = value
    try:
        assert isinstance(planned(manifest), list)
    except BadInputError as error:
        assert str(error).startswith("f:1: ")


def test_a_refusal_names_the_field_as_the_resource_has_it(planned):
    spec = {"predictor": {"model": {"resources": sized("3G")}}}
    text = yaml.safe_dump(custom("serving.kserve.io/v1beta1/InferenceService", spec))
    (found,) = planned(text)
    assert found["reason"].startswith(
        "f:10: spec.predictor.model.resources.limits[nvidia.com/gpumem]"
    )


def test_volcanos_pods_are_a_gang_as_in_a_cluster(planned):
    def job(replicas, **spec):
        tasks = [{"name": "a", "replicas": replicas, "template": template(nvidia=1)}]
        pods = planned(custom("batch.volcano.sh/v1alpha1/Job", {"tasks": tasks, **spec}))
        return [each["status"] for each in pods].count("placed")

    assert (job(2), job(3), job(3, minAvailable=2)) == (2, 0, 2)


def test_a_workflows_steps_take_turns_and_its_largest_stays_booked(planned):
    steps = [{"name": name, "container": container(nvidia=n)} for name, n in (("a", 2), ("b", 1))]
    pods = planned(custom("argoproj.io/v1alpha1/Workflow", {"templates": steps}), pod(nvidia=1))
    assert [each["status"] for each in pods] == ["placed", "placed", "pending"]


def test_a_step_has_its_own_node_selector_or_else_the_workflows(planned):
    own = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}
    steps = [{"name": "s", "container": container(gpumem=900), **more} for more in (own, {})]
    spec = {"nodeSelector": {"pool": "gone"}, "templates": steps}
    pods = planned(custom("argoproj.io/v1alpha1/Workflow", spec))
    assert [each["status"] for each in pods] == ["placed", "pending"]


def helm_values(values):
    return custom("argoproj.io/v1alpha1/Application", {"source": {"helm": values}})


def idle_ray(mib):
    group = {"groupName": "a", "maxReplicas": 4, "template": template(mib)}
    return custom("ray.io/v1/RayCluster", {"workerGroupSpecs": [group]})


LATE = {"name": "a", "container": {}, "podSpecPatch": json.dumps(template("{{item}}")["spec"])}


@pytest.mark.parametrize(
    ("manifest", "key", "problem"),
    [
        (workload("Job", pod(nvidia=9), suspend=True), "nvidia.com/gpu", None),
        (workload("Deployment", pod(nvidia=1), replicas=0), "nvidia.com/gpu", None),
        (
            custom("a.io/v1/App", {"resources": sized(64)}) | {"status": {"phase": "Failed"}},
            "nvidia.com/gpumem",
            None,
        ),
        (idle_ray(900), "nvidia.com/gpumem", None),
        (idle_ray(40000), "nvidia.com/gpumem", "no node could take it"),
        (custom("a.io/v1/App", {"template": template(40000)}), "nvidia.com/gpumem", "no node"),
        (
            custom("a.io/v1/App", {"resources": sized(64)}),
            "nvidia.com/gpumem",
            "f:1: spec.resources",
        ),
        (custom("a.io/v1/App", {"resources": sized("?*")}), "nvidia.com/gpumem", None),
        (custom("a.io/v1/App", {"resources": {"limits": {"gpu": "1"}}}), "gpu", None),
        (
            custom("a.io/v1/App", {"gpu": {"name": "nvidia.com/gpu", "quantity": 1}}),
            "nvidia.com/gpu",
            None,
        ),
        (
            custom("a.io/v1/App", {"pod": {"resourceClaims": [{"name": "a"}]}}),
            "resourceClaims",
            None,
        ),
        (
            custom("ray.io/v1/RayCluster", {}, annotations={"gpu-fraction": "0.5"}),
            "gpu-fraction",
            None,
        ),
        (custom("argoproj.io/v1alpha1/Workflow", {"templates": [LATE]}), "nvidia.com/gpumem", None),
        (
            helm_values({"values": "resources:\n  limits:\n    nvidia.com/gpu: 1\n"}),
            "nvidia.com/gpu",
            None,
        ),
        (
            helm_values({"values": '{"aliquot.dev/gpu-memory": "4Gi"}'}),
            "aliquot.dev/gpu-memory",
            None,
        ),
        (
            helm_values({"parameters": [{"name": r"resources.limits.nvidia\.com/gpu"}]}),
            "nvidia.com/gpu",
            None,
        ),
        (
            custom(
                "serving.kserve.io/v1beta1/InferenceService",
                {"predictor": {"workerSpec": template(900)["spec"]}},
            ),
            "nvidia.com/gpumem",
            None,
        ),
    ],
)
def test_a_request_that_is_not_planned_is_named_and_tried(planned, manifest, key, problem):
    assert planned(manifest) == []
    (entry,) = planned.not_planned
    assert (entry.kind, entry.place, entry.key) == (manifest["kind"], "f:1", key)
    assert problem in entry.problem if problem else entry.problem is None
    assert has_findings(planned.plan) == bool(problem)


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        ({"devices": {"gpus": [{"deviceName": "nvidia.com/TU104GL"}]}}, "nvidia.com/TU104GL"),
        ({"devices": {"hostDevices": [{"deviceName": "nvidia.com/GA100"}]}}, "nvidia.com/GA100"),
        ({"modelSpec": [{"requestGPU": 1}]}, "requestGPU"),
        ({"values": "modelSpec:\n- requestGPU: 1\n"}, "requestGPU"),
        ({"ollama": {"gpu": {"enabled": True, "number": 1}}}, "gpu.number"),
        ({"gpu": {"value": "0.5"}}, "gpu.value"),
        ({"compute": {"gpuDevicesRequest": 2}}, "gpuDevicesRequest"),
        ({"worker": {"numGpus": 4}}, "numGpus"),
        ({"conf": {"spark.task.resource.gpu.amount": "1"}}, "spark.task.resource.gpu.amount"),
    ],
)
def test_a_count_of_gpus_in_a_projects_own_field_is_named(planned, spec, key):
    planned(custom("a.io/v1/App", spec))
    assert [entry.key for entry in planned.not_planned] == [key]


@pytest.mark.parametrize(
    "manifest",
    [
        custom("karpenter.sh/v1/NodePool", {"limits": {"nvidia.com/gpu": 100}}),
        custom("a.io/v1/App", {"nodeSelector": {"nvidia.com/gpu": "true"}, "resources": sized(0)}),
        custom("a.io/v1/App", {"tolerations": [{"key": "nvidia.com/gpu"}]}),
        helm_values({"values": "nvidia.com/gpu.present: 'true'\nnvidia.com/gpu: 0\n"}),
        helm_values({"values": yaml.safe_dump(time_slicing(4))}),
        workload("Deployment", pod(), replicas=0),
        custom("a.io/v1/App", {"gpu": {"enabled": False, "number": 1}}),
        custom("a.io/v1/App", {"gpu": "true", "gpuCount": 0, "NUM_GPUS": "2", "num-gpus": "1"}),
    ],
)
def test_what_asks_for_no_gpu_is_not_named(planned, manifest):
    assert (planned(manifest), planned.not_planned) == ([], [])


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_a_job_that_waits_for_a_queue_is_planned_as_it_will_run(planned, kind):
    job = workload(kind, pod(gpumem=9000), suspend=True, parallelism=3)
    job["metadata"] |= QUEUED
    assert [each["status"] for each in planned(job)] == ["placed", "placed", "pending"]


def owned(manifest, name, owner, **more):
    reference = {"kind": owner["kind"], "name": owner["metadata"]["name"], "controller": True}
    metadata = manifest["metadata"] | {"name": name, "ownerReferences": [reference]}
    return manifest | {"metadata": metadata, **more}


def running(manifest, phase="Running"):
    return manifest | {"spec": manifest["spec"] | {"nodeName": "old"}, "status": {"phase": phase}}


def test_an_export_counts_each_pod_once(planned):
    one = pod("x", gpumem=1000)
    hashed = pod(gpumem=1000, metadata={"labels": {"pod-template-hash": "5d"}})
    sets, cron, web = (workload(kind, one) for kind in ("StatefulSet", "CronJob", "Deployment"))
    job = owned(workload("Job", one), "x-1", cron)
    ray, notebook = custom("ray.io/v1/RayCluster", RAY), custom("a.io/v1/App", template(1000))
    done = {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    items = [
        running(owned(one, "x-0", sets)),
        running(owned(one, "x-1-a", job)),
        running(owned(one, "x-a-worker", ray)),
        running(owned(hashed, "x-5d-a", {"kind": "ReplicaSet", "metadata": {"name": "x-5d"}})),
        running(pod("bare", gpumem=1000)),
        running(stored(pod("ours", gpumem=1000))),
        running(pod("over", gpumem=1000), "Succeeded"),
        *(sets, job, cron, web, ray, notebook, owned(sets, "lab", notebook)),
        workload("Job", pod("done", gpumem=1000)) | done,
    ]
    pods = planned({"apiVersion": "v1", "kind": "List", "items": items})
    assert [each["name"] for each in pods if each["status"] == "placed"] == [
        *("bare", "ours", "x-0", "x-0", "x-0", "x-a-0", "x-a-1", "x-b-0", "lab-0")
    ]
    assert [(each.name, each.reason) for each in planned.not_planned] == [
        *(("over", "it has finished"), ("done", "it has finished"))
    ]
    assert not has_findings(planned.plan) and len(planned.notes) == 1


@pytest.mark.parametrize(("version", "status"), [("7", "placed"), ("", "refused")])
def test_only_a_pod_that_was_stored_may_have_our_marks(planned, version, status):
    waiting = stored(pod(gpumem=1000)) | {"status": {"phase": "Pending"}}
    waiting["metadata"]["resourceVersion"] = version
    assert [each["status"] for each in planned(waiting)] == [status]


def test_an_exported_pod_takes_the_place_of_itself_in_a_live_cluster(planned):
    whole = pod("web-5d-a", nvidia=2)
    planned(whole)
    pod_info, node, given, _ = planned.pods[0].placed
    booking = Booking(
        pod_info._replace(key="uid"), "web-5d-a", node.name, given, ("Deployment", "web")
    )
    planned.cluster = planned.cluster._replace(bookings=[booking])
    assert [each["status"] for each in planned(running(whole), pod(nvidia=1))] == [
        "placed",
        "pending",
    ]


def test_objects_that_own_each_other_are_still_planned(planned):
    one, other = pod("one", gpumem=1000), pod("other", gpumem=1000)
    assert len(planned(owned(one, "one", other), owned(other, "other", one))) == 2


POD = yaml.safe_dump(pod(gpumem=1000, metadata={"annotations": {"sum": "a"}}))


@pytest.mark.parametrize(
    ("old", "new", "notes"),
    [
        ("    sum: a\n", "    sum: a\n    sum: b\n", 1),
        ("    name: main\n", "    name: main\n    image: other\n", 1),
        ("gpumem: 1000\n", "gpumem: 1000\n        nvidia.com/gpumem: 1000\n", 0),
        ("    name: main\n", "    name: main\n    resources: {}\n", 1),
        ("apiVersion", "Pulled: a/chart:1\nDigest: sha256:0\n---\napiVersion", 0),
    ],
)
def test_helms_output_is_read_as_helm_installs_it(planned, old, new, notes):
    assert old in POD
    assert list(map(outcome, planned(POD.replace(old, new)))) == [("n1", (0, 1000))]
    assert len(planned.notes) == notes


@pytest.mark.parametrize(
    "text",
    [
        POD + "        nvidia.com/gpumem: 2000\n",
        POD + "    resources: {limits: {cpu: 1}}\n",
        POD + POD,
        "apiVersion: v1\nkind: List\nitems:\n- metadata: {name: a}\n  metadata: {name: b}\n",
    ],
)
def test_a_repeated_key_may_lose_no_request_and_no_object(planned, text):
    with pytest.raises(BadInputError, match=r"is given on line \d+ too"):
        planned(text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{", "// a pod\n{", "f:1: JSON has no // comments"),
        ('"limits"', '/* small */ "limits"', r"f:13: JSON has no /\* \*/ comments"),
        ("1000", "1000 // MiB", "f:14: JSON has no // comments"),
    ],
)
def test_a_comment_in_json_is_named_wherever_it_stands(planned, old, new, message):
    text = json.dumps(pod(gpumem=1000), indent=1)
    with pytest.raises(BadInputError, match=message):
        planned(text.replace(old, new, 1))
    assert planned(text.replace("localhost/", "a // b /* c"))[0]["status"] == "placed"


def test_limit_ranges_and_runtime_classes_add_to_a_pods_cpu(tmp_path):
    planned = Planning(tmp_path, [gpu_node() | {"cpu": 4}])
    ranges = custom("v1/LimitRange", {"limits": [{"type": "Container", "default": {"cpu": 3}}]})
    kata = custom("node.k8s.io/v1/RuntimeClass", {}) | {"overhead": {"podFixed": {"cpu": 1}}}
    boxed = pod("boxed", gpumem=1000, cpu="1m", spec={"runtimeClassName": "x"})
    pods = planned(ranges, kata, pod(gpumem=1000), boxed, pod("small", gpumem=1000, cpu=1))
    assert [(each["reason"], each["warnings"]) for each in pods] == [
        *(("", []), ("1 node: too little cpu", []), ("", []))
    ]


def test_replicas_that_count_mib_are_told_what_to_write(tmp_path, planned):
    with pytest.raises(BadInputError, match="If replicas stand for MiB, drop this sharing config"):
        Planning(tmp_path, [gpu_node(plugin=time_slicing(16000, method="mps"))])
    assert "aliquot.dev/gpu-memory: 6144Mi" in planned(pod(shared=6144))[0]["reason"]


@pytest.mark.parametrize("kind", ["raycluster", "RayCluster.", "Ray Cluster", "\uff32ayCluster"])
def test_a_slip_in_a_custom_kind_is_named(planned, kind):
    with pytest.raises(BadInputError, match="did you mean RayCluster"):
        planned(custom(f"ray.io/v1/{kind}", RAY))


def test_a_slip_in_a_lists_kind_is_named(planned):
    with pytest.raises(BadInputError, match="did you mean List"):
        planned({"apiVersion": "v1", "kind": "LIST", "items": [pod(nvidia=1)]})


def test_what_many_templates_share_cannot_grow_without_bound(planned):
    spec = {"volumes": [{"name": "v"}] * 1000, "templates": [{"container": {}}] * 1000}
    with pytest.raises(BadInputError, match=r"spec\.volumes: .* over 100 times the size"):
        planned(custom("argoproj.io/v1alpha1/Workflow", spec))
