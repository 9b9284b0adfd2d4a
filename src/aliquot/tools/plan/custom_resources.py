"""Where other projects' resources keep their pods, and how many they make.

A path has dots between its steps. It starts at the role's own entry, or with `^` at the resource's
spec, or with `/` at the top of the object. `*` stands for each entry of a list or a mapping.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from aliquot.model.podspec import field_at

Number = Callable[[str, int], int]  # reads a path, or gives the default

# The fields of a pod's spec that bear on its place. KServe and Argo have them among their own.
_POD_FIELDS = (
    *("containers", "initContainers", "resources", "overhead", "resourceClaims", "volumes"),
    *("nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
    *("schedulerName", "schedulingGates", "priorityClassName", "runtimeClassName"),
)
_UNLIMITED = 2**31


class Part(NamedTuple):
    """Something that goes into the pod. A later part is merged over an earlier one."""

    source: str
    target: str = ""
    container: str = ""  # The target lies within the container of this name.
    replaces: bool = False
    is_text: bool = False  # YAML or JSON in a string
    beside: str = ""  # It counts only if this is there too.


class Role(NamedTuple):
    at: str
    how_many: Callable[[Number], int]
    parts: tuple[Part, ...] = (Part("template"),)
    name: str = ""  # By default, its entry's name or key.
    needs: tuple[str, ...] = ()  # Without any of these, an entry makes no pod.


class Resource(NamedTuple):
    roles: tuple[Role, ...]
    spec: str = "spec"
    # What its controller gives every pod, unless the parts say otherwise.
    defaults: Mapping[str, Any] = {}
    # Given the spec: whether each role's pods end before the next one's start.
    takes_turns: Callable[[Any], bool] = lambda spec: False
    has_parameters: bool = False
    is_only_a_template: bool = False
    has_runtime: bool = False  # another object, which may add to its pods


def _one(number: Number) -> int:
    return 1


def _replicas(number: Number) -> int:
    return number("replicas", 1)


def _marks(prefix: str) -> Iterator[Part]:
    return (Part(prefix + key, f"metadata.{key}") for key in ("labels", "annotations"))


def _pod_fields(prefix: str) -> Iterator[Part]:
    return (Part(prefix + key, f"spec.{key}", replaces=True) for key in _POD_FIELDS)


# KServe
_SERVERS = (
    *("model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton", "onnx", "huggingface"),
    *("pmml", "lightgbm", "paddle", "art"),
)
_COMPONENT = (
    *_marks("/metadata."),
    *_marks(""),
    *_pod_fields(""),
    *(Part(server, container="kserve-container") for server in _SERVERS),
)
_INFERENCE_SERVICE = tuple(
    # One that scales to zero still needs a pod to answer.
    Role(component, lambda number: max(1, number("minReplicas", 1)), _COMPONENT)
    for component in ("predictor", "transformer", "explainer")
)


def _llm_workers(number: Number) -> int:
    data = number("parallelism.data", 1) // max(1, number("parallelism.dataLocal", 1))
    return _replicas(number) * (max(1, data, number("parallelism.pipeline", 1)) - 1)


_LLM_INFERENCE_SERVICE = tuple(
    Role(at, count, (*_marks(""), Part(key, "spec")), name + suffix, needs=(key,))
    for at, name in (("", "main"), ("prefill", "prefill"))
    for key, count, suffix in (("template", _replicas, ""), ("worker", _llm_workers, "-worker"))
)


# KubeRay
def _ray_workers(number: Number) -> int:
    wanted = max(number("replicas", 0), number("minReplicas", 0))
    groups = 0 if number("suspend", 0) else min(wanted, number("maxReplicas", _UNLIMITED))
    return groups * number("numOfHosts", 1)


_RAY = Role("headGroupSpec", _one, name="head"), Role("workerGroupSpecs.*", _ray_workers)

# Kubeflow
_TRAINERS = {
    "PyTorchJob": "pytorch",
    "TFJob": "tf",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
    "MPIJob": "mpi",
}
_TRAIN_JOB = Role(
    "trainer",
    lambda number: number("numNodes", 1),
    (Part("resourcesPerNode", "resources", container="node"),),
    name="node",
)


# JobSet
def _replicated_job(number: Number) -> int:
    most = number("template.spec.completions", _UNLIMITED)
    return _replicas(number) * min(number("template.spec.parallelism", 1), most)


def _waits_for_completion(spec: Any) -> bool:
    jobs = field_at(spec, ("replicatedJobs",))
    return isinstance(jobs, list) and any(
        field_at(job, ("dependsOn", 0, "status")) == "Complete" for job in jobs
    )


# LeaderWorkerSet
_LEADER_WORKER_SET = (
    Role(
        "leaderWorkerTemplate",
        lambda number: number("^replicas", 1),
        (Part("workerTemplate"), Part("leaderTemplate", replaces=True)),
        name="leader",
    ),
    Role(
        "leaderWorkerTemplate",
        lambda number: number("^replicas", 1) * max(0, number("size", 1) - 1),
        (Part("workerTemplate"),),
        name="worker",
    ),
)

# Volcano
_TASK = Role(
    "tasks.*",
    lambda number: number("replicas", 0),
    (Part("^schedulerName", "spec.schedulerName"), Part("template")),
)
ITS_JOBS = "its Job's"
_IN_A_GANG = {
    "metadata": {"annotations": {"scheduling.k8s.io/group-name": ITS_JOBS}},
    "spec": {"schedulerName": "volcano"},
}

# Argo
_DEFAULTS = "^templateDefaults."
_STEP = Role(
    "templates.*",
    _one,
    (
        *(part for at in ("^podMetadata.", f"{_DEFAULTS}metadata.") for part in _marks(at)),
        *_marks("metadata."),
        *(part for at in ("^", _DEFAULTS, "") for part in _pod_fields(at)),
        *(Part(at + "podResources", "spec.resources", replaces=True) for at in ("^", "")),
        *(
            Part(at + key, container="main", beside=key)
            for at in (_DEFAULTS, "")
            for key in ("container", "script")
        ),
        Part("containerSet.containers", "spec.containers"),
        Part("sidecars", "spec.containers"),
        *(Part(at + "podSpecPatch", "spec", is_text=True) for at in ("^", _DEFAULTS, "")),
    ),
    needs=("container", "script", "containerSet"),
)
_WORKFLOW = Resource((_STEP,), takes_turns=lambda spec: True, has_parameters=True)

# By group and kind.
RESOURCES = {
    ("serving.kserve.io", "InferenceService"): Resource(_INFERENCE_SERVICE, has_runtime=True),
    ("serving.kserve.io", "LLMInferenceService"): Resource(_LLM_INFERENCE_SERVICE),
    ("ray.io", "RayCluster"): Resource(_RAY),
    ("ray.io", "RayJob"): Resource(_RAY, "spec.rayClusterSpec"),
    ("ray.io", "RayCronJob"): Resource(_RAY, "spec.jobTemplate.rayClusterSpec"),
    ("ray.io", "RayService"): Resource(_RAY, "spec.rayClusterConfig"),
    **{
        ("kubeflow.org", kind): Resource((Role(f"{prefix}ReplicaSpecs.*", _replicas),))
        for kind, prefix in _TRAINERS.items()
    },
    ("trainer.kubeflow.org", "TrainJob"): Resource((_TRAIN_JOB,), has_runtime=True),
    ("jobset.x-k8s.io", "JobSet"): Resource(
        (Role("replicatedJobs.*", _replicated_job, (Part("template.spec.template"),)),),
        takes_turns=_waits_for_completion,
    ),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): Resource(_LEADER_WORKER_SET),
    ("batch.volcano.sh", "Job"): Resource((_TASK,), defaults=_IN_A_GANG),
    ("argoproj.io", "Workflow"): _WORKFLOW,
    ("argoproj.io", "CronWorkflow"): _WORKFLOW._replace(spec="spec.workflowSpec"),
    ("argoproj.io", "WorkflowTemplate"): _WORKFLOW._replace(is_only_a_template=True),
    ("argoproj.io", "ClusterWorkflowTemplate"): _WORKFLOW._replace(is_only_a_template=True),
}
