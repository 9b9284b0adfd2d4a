"""Short ways to write manifests and clusters."""

from aliquot.admission.admit import admit
from aliquot.admission.kinds import KINDS
from aliquot.admission.policy import Namespace
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Inventory
from aliquot.placement.ledger import NodeBooks

IMAGE = "localhost/tenant:1"
KEYS = {
    "memory": "aliquot.dev/gpu-memory",
    "compute": "aliquot.dev/gpu-compute",
    "gpus": "aliquot.dev/gpus",
    "nvidia": "nvidia.com/gpu",
    "aliyun": "aliyun.com/gpu-mem",
    "aliyun_compute": "aliyun.com/gpu-core.percentage",
}
OPT_OUT = {"env": [{"name": "CGPU_DISABLE", "value": "true"}]}
SIDECAR = {"restartPolicy": "Always"}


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
    template = {"metadata": {"labels": {"app": name}}, "spec": dict(template["spec"])}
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


def admitted(manifest, in_namespace=None, **config):
    metadata = (in_namespace or namespace("default"))["metadata"]
    where = Namespace(metadata["name"], metadata["labels"])
    return admit(KINDS[manifest["kind"]], manifest, where, Config(**config))


def request(*containers, **settings):
    return admitted(pod("tenant", *containers, **settings)).request


def uuid(number):
    return f"GPU-{number:08x}-0000-0000-0000-000000000000"


def inventory(*sizes, **settings):
    gpus = (Gpu(uuid=uuid(i), index=i, model="A30", memory_mib=mib) for i, mib in enumerate(sizes))
    return Inventory(gpus=tuple(gpus), **settings)


def node(*sizes, name="n1", **settings):
    return NodeBooks(name, inventory(*sizes, **settings))
