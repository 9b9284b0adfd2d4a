"""A pod in each form, with the totals that it must get."""

from msgspec import structs

from aliquot.admission.admit import admit
from aliquot.admission.kinds import KINDS
from aliquot.admission.policy import Namespace
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Instance, Offer
from aliquot.model.keys import TOTAL_MEMORY, TOTALS
from aliquot.model.podspec import Pod
from aliquot.model.quantity import MIB
from aliquot.model.validation import convert
from tests.support.builders import KEYS, annotated, pod, uuid, workload

A30 = Gpu(uuid=uuid(0), index=0, model="A30", memory_mib=24000)
REPLICAS = structs.replace(A30, offer=Offer(replicas=4))
MIG = structs.replace(
    A30,
    memory_mib=12000,
    mig=Instance(profile="2g.12gb", number=0, card_mib=24000),
    offer=Offer(resource="nvidia.com/mig-2g.12gb"),
)


def _case(name, totals, **asked):
    return name, (pod(name, **asked), {"slices": 1} | totals)


_TWO = {"labels": {"volcano.sh/gpu-num": "2", "aliyun.com/gpu-count": "2"}}
_PAIR = {"slices": 2, "memory": 2048, "compute": 60}
_WHOLE = {"thousandths": 1000}
EVERY_FORM = dict(
    [
        _case("native", {"memory": 4096}, memory="4Gi"),
        _case("decimal", {"memory": 954}, memory="1G"),
        _case("native-pair", _PAIR, memory="1Gi", compute=30, gpus=2),
        _case("thousandths", {"thousandths": 100}, thousandths=100),
        _case("cards", {"slices": 2, "thousandths": 2000}, gpus=2),
        _case("fraction", {"thousandths": 100}, nvidia="100m"),
        _case("nvidia", _WHOLE, nvidia=1),
        _case("hami", _PAIR, nvidia=2, gpumem=1024, gpucores=30),
        _case("hami-unit", {"memory": 16384}, gpumem="16Gi"),
        _case("hami-no-count", {"memory": 3000}, gpumem=3000, nvidia=0),
        _case("hami-percent", {"thousandths": 330}, gpumem_percent=33),
        _case("hami-cores", _WHOLE | {"compute": 30}, gpucores=30),
        _case("volcano", _PAIR, vgpus=2, vgpu_memory=1024, vgpu_cores=30),
        _case("huawei", _PAIR, huawei=16, huawei_compute=60, metadata=_TWO),
        _case("huawei-whole", _WHOLE, huawei=8, huawei_compute=100),
        _case("aliyun", _PAIR, aliyun=2, aliyun_compute=30, metadata=_TWO),
        _case("kai", {"thousandths": 334}, metadata=annotated(gpu_fraction="0.3333")),
        _case("kai-memory", {"memory": 2000}, metadata=annotated(gpu_memory="2000")),
        _case(
            "mutex",
            _WHOLE,
            memory="1Gi",
            metadata=annotated(**{"hami.io/gpu-scheduler-policy": "mutex"}),
        ),
    ]
)


def admitted_on(cards, manifest, old=None, **config):
    where = Namespace("default", {})
    return admit(KINDS[manifest["kind"]], manifest, where, Config(**config), lambda: cards, old)


def totals_in(made):
    """As Kubernetes adds them up. Memory is in MiB."""
    view = convert(made, Pod)
    sums = {key: view.demand(key) / (MIB if key == TOTAL_MEMORY else 1) for key in TOTALS}
    return {key.rpartition("-")[2]: amount for key, amount in sums.items() if amount}


def queued(kind, template, **spec):
    manifest = workload(kind, template, **spec)
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    return manifest


def limit_range(scope="Container", **sections):
    item = {name: {KEYS.get(k, k): n for k, n in part.items()} for name, part in sections.items()}
    head = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "sizes"}}
    return head | {"spec": {"limits": [{"type": scope, **item}]}}


def ray_cluster(parameters=(), **limits):
    group = {"rayStartParams": dict(parameters), "template": {"spec": pod(**limits)["spec"]}}
    head = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}}
    return head | {"spec": {"headGroupSpec": group}}
