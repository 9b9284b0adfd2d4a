"""Moves nodes from NVIDIA's device plugin to ours."""

from collections.abc import Iterator

from aliquot.kube.client import Object
from aliquot.kube.running_config import read_installed_config
from aliquot.model import names
from aliquot.model.conditions import Reason
from aliquot.model.errors import UnavailableError
from aliquot.model.operator import DEPLOY_PLUGIN, GPU_PRESENT
from aliquot.model.podspec import field_at
from aliquot.tools.operator.change import Change, StalledError
from aliquot.tools.operator.edits import Fields, label
from aliquot.tools.operator.health import STRATEGY_LABEL
from aliquot.tools.operator.moving import Move
from aliquot.tools.operator.nodes import Choice, Node, gpu_pods
from aliquot.tools.operator.survey import is_enabled, read_policy
from aliquot.tools.render.text import Report

_TRUE_IN_GO = ("1", "t", "T", "true", "True", "TRUE")


async def adopt(change: Change, choice: Choice, own_namespace: str) -> Report:
    """The agent comes first, and withholds each card until NVIDIA's plugin and pods have left it.
    So a node whose agent cannot start is still served."""
    client = change.client
    move = await Move.begin(change, choice)
    policy = await read_policy(client)
    has_operator = policy is not None
    for node in move.nodes:
        await _check_adoption(change, node, has_operator)
    if any(node.from_other_plugins or names.NODE_LABEL not in node.labels for node in move.nodes):
        for loss in losses_under(policy):
            change.note(loss)
    if not await read_installed_config(client, own_namespace):
        change.note(f"aliquot does not seem to run in {own_namespace}, so no agent may come")

    def without_plugin(node: Node) -> Fields:
        has_plugin = has_operator or node.from_other_plugins or DEPLOY_PLUGIN in node.labels
        return {label(DEPLOY_PLUGIN): "false"} if has_plugin else {}

    try:
        await move.write(
            lambda _: {label(names.NODE_LABEL): "true", label(names.RELEASING_LABEL): None}
        )
        await move.wait(lambda node: node.why_agent_is_not_serving)
        await move.write(without_plugin)
        await move.wait(lambda node: _other_plugin_on(node) or node.why_agent_is_not_serving)
    except StalledError as error:
        return change.report("unfinished", f"{error}; run this again, or `release`")
    return change.report()


def losses_under(policy: Object | None) -> Iterator[str]:
    """What of NVIDIA's stops working on an adopted node."""
    if policy is None or is_enabled(policy, "dcgmExporter"):
        yield (
            "dcgm-exporter's series lose their pod, namespace and container labels on an adopted "
            "node, for whole cards too; by pod, query aliquot_container_memory_used_bytes "
            "and aliquot_container_compute_used_ratio"
        )
    variables = field_at(policy, ("spec", "validator", "plugin", "env")) or ()
    if any(v["name"] == "WITH_WORKLOAD" and v.get("value") in _TRUE_IN_GO for v in variables):
        yield (
            "the ClusterPolicy's validator.plugin.env sets WITH_WORKLOAD, so the validator asks "
            f"for {names.SEAT} by name, which is refused; set it to false, or validation and "
            "driver upgrades fail on an adopted node"
        )


async def _check_adoption(change: Change, node: Node, has_operator: bool) -> None:
    if has_operator and node.labels.get(GPU_PRESENT) != "true":
        raise UnavailableError(f"the GPU Operator sees no GPU on {node.name}; name a GPU node")
    if not node.from_other_plugins:
        return
    if not has_operator:
        change.note(
            f"{node.name}: with no GPU Operator, the other plugin's DaemonSet must itself keep off "
            f"nodes with the label {DEPLOY_PLUGIN}=false"
        )
    if pods := ", ".join(await gpu_pods(change.client, node)):
        if node.labels.get(STRATEGY_LABEL) == "mps":
            raise UnavailableError(
                f"NVIDIA's MPS daemon would stop with its plugin, under {pods}; "
                f"drain {node.name} first"
            )
        change.note(f"{node.name}: these keep their GPUs, which count as booked: {pods}")


def _other_plugin_on(node: Node) -> str | None:
    if node.from_other_plugins:
        return f"another plugin still advertises {', '.join(node.from_other_plugins)}"
    return next((g.withheld for g in node.gpus if g.reason == Reason.OFFERED_BY_PLUGIN), None)
