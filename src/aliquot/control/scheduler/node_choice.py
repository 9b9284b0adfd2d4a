"""The nodes on which a waiting pod could run once others have left.

The scheduler offers only nodes that have CPU and memory for it now, and a large pod finds none.
"""

from collections.abc import Set
from functools import lru_cache

from aliquot.kube.objects import LiveNode
from aliquot.model.inventory import Inventory
from aliquot.model.node import Node
from aliquot.model.pod import LivePod
from aliquot.placement.filter.scheduling import constraints_in
from aliquot.placement.placer import Placer

MOST_RULES = 64
_UNREAD = Inventory(gpus=())


class NodeChoice:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._nodes: dict[str, LiveNode] = {}
        self._selected = lru_cache(MOST_RULES)(self._select)

    def see_node(self, name: str, node: LiveNode | None) -> None:
        old = self._nodes.pop(name, None)
        if node:
            self._nodes[name] = node
        if not (old and node and (old.labels, old.taints) == (node.labels, node.taints)):
            self._selected.cache_clear()

    def now(self, pod: LivePod, offered: frozenset[str] | None) -> frozenset[str]:
        """`offered` is None if an earlier process was asked."""
        return offered if offered is not None else self._selected(pod.node_rules) or frozenset()

    def later(self, pod: LivePod, offered: frozenset[str] | None, kept: Set[str]) -> frozenset[str]:
        """`kept` are the nodes where it has room kept, and which may have just come free."""
        if (selected := self._selected(pod.node_rules)) is None or offered is None:
            return self.now(pod, offered)
        others, info = selected - offered if any(pod.host) else (), pod.info
        busy = (n for n in others if n in kept or not self._placer.has_host_for(info, n))
        return (offered & selected).union(busy)

    def _select(self, rules: bytes) -> frozenset[str] | None:
        if (constraints := constraints_in(rules)) is None:
            return None
        nodes = (Node(n.key, dict(n.labels), n.taints, {}, _UNREAD) for n in self._nodes.values())
        return frozenset(node.name for node in nodes if not constraints.why_not_selected(node))
