"""Everything that depends on aliquot, in the order in which to apply the fixes."""

from collections.abc import Iterator

from aliquot.kube.metadata import name_of
from aliquot.kube.objects import live_pod
from aliquot.model import names
from aliquot.model.findings import Check, Findings
from aliquot.model.operator import DEPLOY_PLUGIN
from aliquot.tools.doctor.agents import forgetting
from aliquot.tools.doctor.leaving.reading import Holdings
from aliquot.tools.doctor.leaving.successors import NVIDIA, SUCCESSORS, Successor
from aliquot.tools.doctor.leaving.workloads import deleting, dependent_workloads, owner_of
from aliquot.tools.doctor.verdicts import command

_WITHOUT_NVIDIAS_PLUGIN = f"{DEPLOY_PLUGIN}=false", "--overwrite"


def leaving_report(held: Holdings, to: Successor = NVIDIA) -> Findings:
    parts = {
        "namespaces": _namespaces,
        "templates": dependent_workloads,
        "pods": _pods,
        "nodes": _nodes,
        "quotas": _quotas,
    }
    checks = (
        check
        for name, find in parts.items()
        for check in list(find(held, to)) or [Check(name, "pass", "None depends on aliquot.")]
    )
    simulated = any(node.published and node.published.simulated for node in held.nodes)
    return Findings(simulated=simulated, checks=tuple(checks))


def _namespaces(held: Holdings, to: Successor) -> Iterator[Check]:
    """These come first: until then, a pod that is made anew is ours again."""
    seen = "New GPU pods there go to aliquot's scheduler."
    if held.config is None:
        return
    if held.config.scope == "all" and held.config.nvidia_gpu != "ignore":
        fix = "set config.scope=labelled with `helm upgrade`, once you have this list"
        yield Check("namespace/*", "fail", seen, fix)
    for name, labels in held.namespaces.items():
        if labels.get(names.MANAGED_LABEL) == "true":
            unlabel = command("kubectl", "label", "namespace", name, f"{names.MANAGED_LABEL}-")
            fix = f"take it out of scope, and keep this list of its templates{unlabel}"
            yield Check(f"namespace/{name}", "fail", seen, fix)


def _pods(held: Holdings, to: Successor) -> Iterator[Check]:
    for raw in held.pods:
        pod, owner = live_pod(raw), owner_of(raw)
        if pod.finished or (pod.node and not pod.request):
            continue
        seen = "It waits for aliquot's scheduler."
        if pod.node:
            seen = f"It has its GPU from the agent on {pod.node}, and cannot restart without it."
        fix = f"delete it, and create it again asking for what {to.title} serves"
        if owner:
            fix = f"once its template is changed, have {owner} replace it"
        yield Check(f"pod/{pod.namespace}/{pod.name}", "fail", seen, fix + deleting("pod", raw))


def _nodes(held: Holdings, to: Successor) -> Iterator[Check]:
    for node in held.nodes:
        id = f"node/{node.name}"
        if node.labels.get(names.NODE_LABEL) == "true":
            fix = "hand it back" + command("aliquot", "operator", "release", node.name)
            if to.has_own_plugin:
                fix += f"\nthen keep NVIDIA's plugin off it, and start that of {to.title} there"
                fix += command("kubectl", "label", "node", node.name, *_WITHOUT_NVIDIAS_PLUGIN)
            yield Check(id, "fail", "It is given to aliquot's agent.", fix)
        elif node.is_ours:
            fix = f"stop that agent, and let {to.title} serve it"
            yield Check(id, "fail", "An agent that the chart did not start serves it.", fix)
        elif node.has_our_annotations:
            seen = "It has the annotations of an agent, which block nothing."
            yield Check(id, "warn", seen, f"tidy up{forgetting(node.name)}")


def _quotas(held: Holdings, to: Successor) -> Iterator[Check]:
    idle = {key for other in SUCCESSORS.values() if other is not to for key in other.quota_keys}
    for quota in held.quotas:
        hard = quota["spec"].get("hard", {})
        if ours := [key for key in hard if names.PREFIX in key or key in idle]:
            id = f"resourcequota/{quota['metadata']['namespace']}/{name_of(quota)}"
            seen = f"Without aliquot, {', '.join(ours)} limits nothing."
            yield Check(id, "warn", seen, to.quota_fix)
