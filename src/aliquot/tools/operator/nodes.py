"""The nodes that a command is about, and what they advertise."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from aliquot.kube.client import Client, Object, list_all
from aliquot.kube.nodes import KubeNode, chosen_names
from aliquot.kube.objects import NODES, limits_of, pods_on
from aliquot.model import keys, names
from aliquot.model.conditions import Reason
from aliquot.model.errors import BadInputError
from aliquot.model.operator import DEPLOY_PLUGIN
from aliquot.tools.operator.edits import Edit, Fields, Target


class Choice(NamedTuple):
    names: tuple[str, ...] = ()
    selector: str = ""


class Node(KubeNode):
    @property
    def is_adopted(self) -> bool:
        """Also where the ClusterPolicy has turned NVIDIA's plugin off, which changes no label."""
        is_alone = self.has_seats and not self.from_other_plugins
        has_agent = self.labels.get(names.NODE_LABEL) == "true"
        return has_agent and (is_alone or self.labels.get(DEPLOY_PLUGIN, "false") == "false")

    @property
    def why_agent_is_not_serving(self) -> str | None:
        if self.inventory is None:
            return "aliquot's agent has not reported"
        if self.inventory.withheld:
            return f"it is withheld: {self.inventory.withheld}"
        return None if self.has_seats else f"the kubelet offers no {names.SEAT}"

    def from_agent(self, only_usable: bool) -> dict[str, int]:
        """Under NVIDIA's names. A card that another plugin's pod still has is booked, not lost."""
        counts: Counter[str] = Counter()
        for gpu in self.gpus:
            is_sound = gpu.reason in (None, Reason.HELD_BY_PLUGINS_POD, Reason.CORDONED)
            is_usable = is_sound and not self.why_agent_is_not_serving
            if gpu.offer.resource and (is_usable or not only_usable):
                counts[gpu.offer.resource] += gpu.offer.replicas
        return dict(counts)

    def matches(self, selector: Mapping[str, str]) -> bool:
        return selector.items() <= self.labels.items()

    def edit(self, fields: Fields) -> Edit:
        return Edit(Target("Node", "nodes", self.name), self.raw, fields)


async def read_nodes(client: Client, choice: Choice) -> list[Node]:
    nodes = await list_all(client, NODES._replace(labels=choice.selector), Node)
    if choice.selector and not nodes:
        raise BadInputError(f"no node matches {choice.selector}; see `kubectl get nodes -L KEY`")
    known = {node.name: node for node in nodes}
    return [known[name] for name in chosen_names(known, choice.names)]


async def gpu_pods(client: Client, node: Node) -> list[str]:
    """Those that have a card from any plugin."""
    return sorted(await list_all(client, pods_on(node.name), _name_if_it_has_a_gpu))


def _name_if_it_has_a_gpu(pod: Object) -> str | None:
    has_gpu = any(key.startswith(keys.FAMILIES) and n != "0" for key, n in limits_of(pod))
    is_over = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    metadata = pod["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if has_gpu and not is_over else None
