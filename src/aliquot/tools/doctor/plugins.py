"""Which nodes have GPUs, and who else hands them out or takes them away."""

from collections.abc import Iterator

from aliquot.model import names
from aliquot.model.autoscalers import (
    KARPENTER_HANDS_OFF,
    KARPENTER_POOL,
    MARKS_ANNOTATION,
    NO_SCALE_DOWN,
)
from aliquot.model.conditions import Reason
from aliquot.model.pools import pool_of
from aliquot.tools.doctor.facts import Facts, NodeFacts
from aliquot.tools.doctor.pools import pools
from aliquot.tools.doctor.verdicts import Verdict, command, on_each_node

OFFERED_BY_OTHERS = (Reason.OFFERED_BY_PLUGIN, Reason.OFFERED_BY_DRA)

_GPU_LABELS = (
    names.NODE_LABEL,
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.product",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
_ONE_OWNER = (
    "under the GPU Operator, run `aliquot operator adopt NODE`; otherwise keep that plugin's "
    "DaemonSet off the nodes that aliquot is to serve"
)


def has_gpus(node: NodeFacts) -> bool:
    is_labelled = any(node.labels.get(key, "false") != "false" for key in _GPU_LABELS)
    return is_labelled or node.has_our_annotations or bool(node.from_other_plugins)


def gpu_nodes(facts: Facts) -> Iterator[Verdict]:
    ours = sum(node.is_ours for node in facts.nodes)
    if not facts.nodes:
        fix = "name your GPU nodes with --node"
        yield Verdict("warn", "No node shows a GPU in its labels or resources", fix)
    elif (facts.has_control or facts.own_pods) and not ours:
        label = command("kubectl", "label", "node", facts.nodes[0].name, f"{names.NODE_LABEL}=true")
        yield Verdict("warn", "aliquot is installed, and serves no node", f"give it one{label}")
    else:
        yield Verdict("pass", f"GPU nodes: {len(facts.nodes)}, of which aliquot serves {ours}")


def other_plugins(facts: Facts) -> Iterator[Verdict]:
    is_in_use = any(node.is_ours for node in facts.nodes)
    for node in facts.nodes:
        yield _other_plugins_on(node, is_in_use)._replace(about=node.name)


def _other_plugins_on(node: NodeFacts, is_in_use: bool) -> Verdict:
    offers = ", ".join([*node.from_other_plugins, *[names.DRA_DRIVER] * node.has_dra_driver])
    if shared := [gpu for gpu in node.gpus if gpu.reason in OFFERED_BY_OTHERS]:
        labels = ", ".join(gpu.label for gpu in shared)
        return Verdict("fail", f"GPU {labels} is withheld: {shared[0].withheld}", _ONE_OWNER)
    if holders := sorted({pod for gpu in node.gpus for pod in gpu.held_by}):
        seen = f"cards from another plugin are still held by {', '.join(holders)}"
        return Verdict("warn", seen, "let those pods end, or restart them")
    if not offers:
        return Verdict("pass", "no other plugin offers its cards")
    if node.is_guard_only or node.inventory or (is_in_use and not node.is_ours):
        return Verdict("pass", f"another plugin offers {offers}, and aliquot none of those cards")
    return Verdict("warn", f"another plugin offers {offers}, so aliquot could not", _ONE_OWNER)


def autoscaler(facts: Facts) -> Iterator[Verdict]:
    """Outside the config's pools, it removes an empty node, and adds none for a waiting slice."""
    found = [*pools(facts), *on_each_node(lambda node: _autoscalers_of(node, facts))(facts)]
    yield from found or [Verdict("pass", "No autoscaler was found to manage a GPU node")]


def _autoscalers_of(node: NodeFacts, facts: Facts) -> Iterator[Verdict]:
    if node.is_guard_only or (facts.config and pool_of(facts.config.pools, node.labels)):
        return
    if KARPENTER_POOL in node.labels:
        name, opt_out = "Karpenter", KARPENTER_HANDS_OFF
    elif facts.autoscalers:
        name, opt_out = f"the cluster autoscaler ({facts.autoscalers[0]})", NO_SCALE_DOWN
    else:
        return
    is_only_for_its_slices = opt_out in node.annotations.get(MARKS_ANNOTATION, "")
    if node.annotations.get(opt_out) == "true" and not is_only_for_its_slices:
        yield Verdict("pass", f"{name} is told to leave it alone")
    else:
        seen = f"{name} may remove it while it has no slice, and adds no node for a waiting one"
        fix = (
            "list its pool under `pools` in the config, give the pool a fixed size, or have it "
            f"create its nodes with {opt_out}=true"
        )
        yield Verdict("warn", seen, fix)
