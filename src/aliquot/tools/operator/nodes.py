"""The nodes that a command is about, and what they advertise."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from aliquot.kube.client import Client, Object
from aliquot.kube.objects import NODES, live_node, pods_on
from aliquot.model import keys, names
from aliquot.model.errors import BadInputError, FieldPath
from aliquot.model.inventory import Inventory
from aliquot.model.operator import DEPLOY_PLUGIN
from aliquot.model.quantity import parse_quantity
from aliquot.model.validation import suggestion
from aliquot.model.withholding import HELD_BY_PLUGINS_POD
from aliquot.tools.operator.edits import Edit, Target


class Choice(NamedTuple):
    names: tuple[str, ...] = ()
    selector: str = ""


class Node:
    def __init__(self, raw: Object) -> None:
        self.raw = raw
        self.name: str = raw["metadata"]["name"]
        self.labels: dict[str, str] = raw["metadata"].get("labels", {})
        self.annotations: dict[str, str] = raw["metadata"].get("annotations", {})
        self.inventory: Inventory | None = live_node(raw).inventory
        has = raw.get("status", {}).get("allocatable", {})
        self.has_seats: bool = has.get(names.SEAT, "0") != "0"
        self.from_other_plugins = {
            key: int(parse_quantity(amount))
            for key, amount in sorted(has.items())
            if key.startswith(keys.FAMILIES) and key != names.SEAT and amount != "0"
        }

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
        for gpu in self.inventory.gpus if self.inventory else ():
            is_usable = not self.why_agent_is_not_serving and gpu.withheld in (
                None,
                HELD_BY_PLUGINS_POD,
            )
            if gpu.offer.resource and (is_usable or not only_usable):
                counts[gpu.offer.resource] += gpu.offer.replicas
        return dict(counts)

    def matches(self, selector: Mapping[str, str]) -> bool:
        return selector.items() <= self.labels.items()

    def edit(self, fields: Mapping[FieldPath, str | None]) -> Edit:
        return Edit(Target("Node", "nodes", self.name), self.raw, fields)


async def read_nodes(client: Client, choice: Choice) -> list[Node]:
    nodes, _ = await client.list(NODES._replace(labels=choice.selector), Node)
    if choice.selector and not nodes:
        raise BadInputError(f"no node matches {choice.selector}; see `kubectl get nodes -L KEY`")
    known = {node.name: node for node in nodes}
    for name in choice.names:
        if name not in known:
            fix = suggestion(name, known) if known else "the cluster has none"
            raise BadInputError(f"there is no node {name}; {fix}")
    return [known[name] for name in sorted(set(choice.names) or known)]


async def gpu_pods(client: Client, node: Node) -> list[str]:
    """Those that have a card from any plugin."""
    pods, _ = await client.list(pods_on(node.name), _name_if_it_has_a_gpu)
    return sorted(filter(None, pods))


def _name_if_it_has_a_gpu(pod: Object) -> str | None:
    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    limits = (each.get("resources", {}).get("limits", {}).items() for each in containers)
    has_gpu = any(key.startswith(keys.FAMILIES) and n != "0" for each in limits for key, n in each)
    is_over = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    metadata = pod["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if has_gpu and not is_over else None
