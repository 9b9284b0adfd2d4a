"""Short ways to write manifests and clusters."""

from aliquot.admission.admit import admit, refuse_forgery
from aliquot.admission.kinds import KINDS
from aliquot.admission.policy import Namespace
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.names import PARK_AFTER_ANNOTATION
from aliquot.model.quota import PodInfo
from aliquot.placement.filter.fit import fit
from aliquot.placement.placer import Placer
from aliquot.placement.state.ledger import NodeInfo

IMAGE = "localhost/tenant:1"
KEYS = {
    "memory": "aliquot.dev/gpu-memory",
    "compute": "aliquot.dev/gpu-compute",
    "gpus": "aliquot.dev/gpus",
    "thousandths": "aliquot.dev/thousandths",
    "nvidia": "nvidia.com/gpu",
    "aliyun": "aliyun.com/gpu-mem",
    "shared": "nvidia.com/gpu.shared",
    "gpumem": "nvidia.com/gpumem",
    "gpumem_percent": "nvidia.com/gpumem-percentage",
    "gpucores": "nvidia.com/gpucores",
    "vgpus": "volcano.sh/vgpu-number",
    "vgpu_memory": "volcano.sh/vgpu-memory",
    "vgpu_cores": "volcano.sh/vgpu-cores",
    "huawei": "volcano.sh/gpu-mem.128Mi",
    "huawei_compute": "volcano.sh/gpu-core.percentage",
    "aliyun_compute": "aliyun.com/gpu-core.percentage",
}
OPT_OUT = {"env": [{"name": "CGPU_DISABLE", "value": "true"}]}
SIDECAR = {"restartPolicy": "Always"}


def annotated(**annotations):
    """Pass it as `metadata`. A key that is no Python name goes in with `**`."""
    return {"annotations": {key.replace("_", "-"): value for key, value in annotations.items()}}


def env(**variables):
    return {"env": [{"name": name, "value": value} for name, value in variables.items()]}


def parkable(name="tenant", memory="8Gi", after="5m", host="64Gi", **settings):
    limits = {"memory": memory, **settings}
    made = pod(name, container(**limits), metadata={"annotations": {PARK_AFTER_ANNOTATION: after}})
    made["spec"]["containers"][0]["resources"]["requests"] = {"memory": host} if host else {}
    return made


def quota(name="gpus", in_namespace="default", spec=None, **hard):
    hard = {f"requests.{KEYS[k]}" if k in KEYS else k: str(value) for k, value in hard.items()}
    head = {"apiVersion": "v1", "kind": "ResourceQuota"}
    metadata = {"name": name, "namespace": in_namespace}
    return head | {"metadata": metadata, "spec": {"hard": hard, **(spec or {})}}


def time_slicing(replicas, name="nvidia.com/gpu", method="timeSlicing", flags=None, **settings):
    resources = [{"name": name, "replicas": replicas}]
    sharing = {method: {"resources": resources, **settings}}
    return {"version": "v1", "flags": flags or {}, "sharing": sharing}


def container(name="main", extra=None, **limits):
    resources = {"limits": {KEYS.get(key, key): value for key, value in limits.items()}}
    return {"name": name, "image": IMAGE, "resources": resources, **(extra or {})}


def pod(name="tenant", *containers, spec=None, metadata=None, **limits):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"containers": list(containers or [container(**limits)]), **(spec or {})},
    }


def workload(kind, template, **spec):
    name = template["metadata"]["name"]
    marks = {k: v for k, v in template["metadata"].items() if k in ("labels", "annotations")}
    template = {
        "metadata": marks | {"labels": {"app": name, **marks.get("labels", {})}},
        "spec": dict(template["spec"]),
    }
    if KINDS[kind].group == "batch":
        template["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    spec["template"] = template
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
    head = {"apiVersion": KINDS[kind].api_version, "kind": kind}
    return head | {"metadata": {"name": name}, "spec": spec}


def namespace(name, **labels):
    labels = {f"aliquot.dev/{key.replace('_', '-')}": value for key, value in labels.items()}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def admitted(manifest, in_namespace=None, first_look=True, **config):
    metadata = (in_namespace or namespace("default"))["metadata"]
    where = Namespace(metadata["name"], metadata["labels"])
    if first_look:
        refuse_forgery(KINDS[manifest["kind"]], manifest)
    return admit(KINDS[manifest["kind"]], manifest, where, Config(**config))


def request(*containers, **settings):
    return admitted(pod("tenant", *containers, **settings)).request


def uuid(number):
    return f"GPU-{number:08x}-0000-0000-0000-000000000000"


def inventory(*sizes, **settings):
    gpus = (Gpu(uuid=uuid(i), index=i, model="A30", memory_mib=mib) for i, mib in enumerate(sizes))
    return Inventory(gpus=tuple(gpus), **settings)


def node(*sizes, name="n1", **settings):
    return NodeInfo(name, inventory(*sizes, **settings))


def place(node_info, wanted, **settings):
    assignment = fit(wanted, node_info, Config(**settings)) or None
    if assignment:
        node_info.book(f"pod-{len(node_info.pods)}", assignment)
    return assignment


def rank(wanted, nodes, config):
    return Placer(config).rank(PodInfo("", "default", wanted), nodes)


def claim_template(name="gpu", *selectors, device_class="gpu.aliquot.dev", count=1, **capacity):
    exactly = {"deviceClassName": device_class, "count": count}
    exactly |= {"capacity": {"requests": capacity}} if capacity else {}
    exactly |= {"selectors": [{"cel": {"expression": e}} for e in selectors]} if selectors else {}
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    devices = {"requests": [{"name": "gpu", "exactly": exactly}]}
    return head | {"metadata": {"name": name}, "spec": {"spec": {"devices": devices}}}


def claiming(name="tenant", *templates, **settings):
    """Its first container uses a claim of each template."""
    made, templates = pod(name, **settings), templates or ["gpu"]
    made["spec"]["resourceClaims"] = [
        {"name": t, "resourceClaimTemplateName": t} for t in templates
    ]
    made["spec"]["containers"][0]["resources"]["claims"] = [{"name": t} for t in templates]
    return made
