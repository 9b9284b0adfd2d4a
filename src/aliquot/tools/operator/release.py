"""Moves nodes from our device plugin back to NVIDIA's, or to none."""

from aliquot.kube.client import ApiError, Client
from aliquot.kube.objects import live_pod, pods_on
from aliquot.model import names
from aliquot.model.operator import DEPLOY_PLUGIN
from aliquot.model.pod import LivePod
from aliquot.tools.operator.change import Change, StalledError
from aliquot.tools.operator.edits import Fields, annotation, label
from aliquot.tools.operator.moving import Move
from aliquot.tools.operator.nodes import Choice, Node
from aliquot.tools.operator.survey import is_enabled, read_policy
from aliquot.tools.render.text import Report


async def release(change: Change, choice: Choice, evict: bool) -> Report:
    """NVIDIA's plugin knows nothing of our pods, so it starts only after the last has gone."""
    client = change.client
    move = await Move.begin(change, choice)
    policy = await read_policy(client)
    for node in move.nodes:
        if pods := await _our_pods(client, node):
            fate = "evicts" if evict else "waits, without --evict, for"
            change.note(f"{node.name}: this {fate} {_listed(pods)}")

    async def tenants() -> list[str]:
        return [line for node in move.nodes for line in await _tenants(client, node, evict)]

    try:
        await move.write(_closed)
        await move.wait(_still_open)
        await change.wait(tenants)
        await move.wait(_still_under_mps)
        await move.write(lambda _: {label(names.NODE_LABEL): None})
        await move.wait(lambda node: "aliquot's agent is still there" if node.has_seats else None)
        # A pod may have been bound just as the node was closed. Now the kubelet admits none.
        await change.wait(tenants)
        await move.write(_handed_back)
        if policy and is_enabled(policy, "devicePlugin"):
            await change.wait(move.unready)
    except StalledError as error:
        return change.report("unfinished", f"{error}; run this again, or `adopt`")
    return change.report()


def _closed(node: Node) -> Fields:
    return {label(names.RELEASING_LABEL): "true"} if names.NODE_LABEL in node.labels else {}


def _still_open(node: Node) -> str | None:
    return None if node.why_agent_is_not_serving else "the agent still takes new pods"


def _still_under_mps(node: Node) -> str | None:
    """A daemon would outlive the agent, and keep the card in exclusive mode."""
    is_stopping = node.inventory and node.inventory.is_stopping_mps
    return "aliquot's MPS daemons still run" if is_stopping and node.has_seats else None


def _handed_back(node: Node) -> Fields:
    ours = node.inventory.labels if node.inventory else {}
    labels = [names.RELEASING_LABEL, *(key for key in ours if node.labels.get(key) == ours[key])]
    annotations = names.INVENTORY_ANNOTATION, names.ENDPOINT_ANNOTATION
    removed = dict.fromkeys([*map(label, labels), *map(annotation, annotations)])
    is_plugin_off = node.labels.get(DEPLOY_PLUGIN) == "false"
    return removed | {label(DEPLOY_PLUGIN): "true"} if is_plugin_off else removed


async def _our_pods(client: Client, node: Node) -> list[LivePod]:
    pods, _ = await client.list(pods_on(node.name), live_pod)
    return [pod for pod in pods if pod.holds_gpus]


async def _tenants(client: Client, node: Node, evict: bool) -> list[str]:
    lines = []
    for pod in await _our_pods(client, node):
        lines.append(f"{node.name}: {_listed([pod])} still has its GPU")
        if evict and pod.is_staying:
            try:
                await client.evict(pod.namespace, pod.name, pod.key)
            except ApiError as error:
                if error.status not in (404, 409, 429):
                    raise
                lines[-1] += ", and a disruption budget keeps it" * (error.status == 429)
    return lines


def _listed(pods: list[LivePod]) -> str:
    return ", ".join(sorted(f"{pod.namespace}/{pod.name}" for pod in pods))
