"""Whether each pool's nodes are what the config says, and safe to scale."""

from collections.abc import Iterator

from aliquot.model.autoscalers import CLOUDS_GPU_LABEL, KARPENTER_POOL
from aliquot.model.config import POOL_TAINT, Config, Pool, Taint, Toleration
from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import NODE_LABEL
from aliquot.model.pools import STARTUP_TAINT, count_cards, pool_of
from aliquot.model.request import is_whole_model
from aliquot.tools.doctor.facts import Facts, NodeFacts
from aliquot.tools.doctor.verdicts import Verdict

# These come and go.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    STARTUP_TAINT,
)
# Clouds add this to every pod that asks for nvidia.com/gpu.
_OF_ANY_GPU_POD = (Toleration(key=NVIDIA_GPU, operator="Exists"),)
_MEMORY_TOLERANCE = 0.02


def pools(facts: Facts) -> Iterator[Verdict]:
    config = facts.config or Config()
    for pool in config.pools:
        nodes = [node for node in facts.nodes if pool.labels.items() <= node.labels.items()]
        found = [
            verdict._replace(about=node.name)
            for node in nodes
            for verdict in _of_node(node, pool, config)
        ]
        yield from found
        if not nodes:
            labels = ",".join(f"{key}={value}" for key, value in pool.labels.items())
            seen = f"No node of pool {pool.name} was found, by the labels {labels}"
            yield Verdict("not-tested", seen, "check again once the pool has a node")
        elif not found:
            yield Verdict("pass", f"Nodes of pool {pool.name}: {len(nodes)}, all as it needs them")


def _of_node(node: NodeFacts, pool: Pool, config: Config) -> Iterator[Verdict]:
    first = pool_of(config.pools, node.labels)
    if first and first != pool:
        seen = f"it has the labels of both pool {first.name} and pool {pool.name}"
        yield Verdict("fail", seen, "give each pool a label that no other pool's nodes have")
        return
    in_the_cloud = f"have the cloud create the nodes of pool {pool.name} with"
    if node.labels.get(NODE_LABEL) != "true":
        fix = f"{in_the_cloud} the label {NODE_LABEL}=true"
        yield Verdict("fail", "no agent comes to it, since it lacks aliquot's label", fix)
    lasting = [
        taint
        for taint in node.taints
        if taint.effect != "PreferNoSchedule" and not taint.key.startswith(_PASSING_TAINTS)
    ]
    yield from _taints(lasting, pool, config, in_the_cloud)
    has_gpu_label = any(map(CLOUDS_GPU_LABEL.search, node.labels))
    starts_tainted = any(taint.key == STARTUP_TAINT for taint in (*pool.taints, *node.taints))
    if not (has_gpu_label or starts_tainted or KARPENTER_POOL in node.labels):
        seen = "it lacks its cloud's GPU label, so Cluster Autoscaler may add too many nodes"
        fix = f"{in_the_cloud} that label, or with the taint {STARTUP_TAINT}:NoSchedule, listed too"
        yield Verdict("fail", seen, f"{fix} in the pool's taints")
    yield from _cards(node, pool)


def _taints(taints: list[Taint], pool: Pool, config: Config, where: str) -> Iterator[Verdict]:
    fix = f"{where} the taint {POOL_TAINT}:NoSchedule"
    seen = f"other pods that ask for {NVIDIA_GPU} can start there, with no GPU"
    if not taints:
        yield Verdict("fail", f"it has no taint, so {seen}", fix)
    elif config.scope != "all" and not any(t.keeps_off(_OF_ANY_GPU_POD) for t in taints):
        yield Verdict("warn", f"most GPU pods tolerate its taint, so {seen}", fix)
    for taint in taints:
        if taint.keeps_off(config.tolerations) and taint not in pool.taints:
            yield Verdict(
                "warn",
                f"slices do not tolerate its taint {taint.key} by themselves",
                f"list it in the taints of pool {pool.name}, or in the config's tolerations",
            )


def _cards(node: NodeFacts, pool: Pool) -> Iterator[Verdict]:
    if not node.gpus:
        return
    gpu, cards = node.gpus[0], count_cards(node.gpus)
    least, most = gpu.card_mib, gpu.card_mib + gpu.reserved_mib
    margin = _MEMORY_TOLERANCE * pool.memory_mib
    facts = (
        ("gpusPerNode", cards, cards == pool.gpus_per_node),
        ("model", gpu.model, is_whole_model(pool.model, gpu.model)),
        ("memoryMiB", gpu.card_mib, least - margin <= pool.memory_mib <= most + margin),
        ("replicas", gpu.offer.replicas, gpu.offer.replicas == pool.replicas),
        ("resource", gpu.offer.resource, gpu.offer.resource == pool.resource or gpu.in_mig_mode),
    )
    if wrong := ", ".join(f"{key}: {value}" for key, value, is_right in facts if not is_right):
        seen = f"its GPUs are not those of pool {pool.name}, which would count wrongly when empty"
        yield Verdict("warn", seen, f"in pool {pool.name}, write {wrong}")
