"""Who has booked what. Nothing here is stored: it is rebuilt from Inventories and Assignments."""

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu, Inventory
from aliquot.placement.load import IDLE, Load, pod_load


class NodeBooks:
    def __init__(self, name: str, inventory: Inventory | None = None) -> None:
        self.name = name
        self.inventory = inventory
        # None stands for an Assignment that could not be read: that pod may hold anything.
        self.pods: dict[str, Assignment | None] = {}
        self._loads: dict[str, Load] = {}

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.inventory.gpus if self.inventory else ()

    def load(self, gpu: Gpu) -> Load:
        return self._loads.get(gpu.uuid, IDLE)

    def free_mib(self, gpu: Gpu) -> int:
        return max(0, gpu.usable_mib - self.load(gpu).memory_mib)

    def why_closed(self) -> str | None:
        if self.inventory is None:
            return "no aliquot agent has reported GPUs there"
        if any(assignment is None for assignment in self.pods.values()):
            return "a pod there has an Assignment that this release cannot read"
        return self.inventory.withheld

    def book(self, pod: str, assignment: Assignment | None) -> None:
        self.release(pod)
        self.pods[pod] = assignment
        self._add(assignment)

    def release(self, pod: str) -> None:
        if pod in self.pods:
            del self.pods[pod]
            self._loads = {}
            for assignment in self.pods.values():
                self._add(assignment)

    def _add(self, assignment: Assignment | None) -> None:
        for uuid, load in pod_load(assignment.slices if assignment else ()).items():
            self._loads[uuid] = self._loads.get(uuid, IDLE).beside(load)


class Ledger:
    """Pods and nodes may be heard of in any order, and more than once."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeBooks] = {}
        self._node_of: dict[str, str] = {}

    def node(self, name: str) -> NodeBooks:
        return self.nodes.get(name) or NodeBooks(name)

    def set_inventory(self, node: str, inventory: Inventory | None) -> None:
        self.nodes[node] = self.node(node)
        self.nodes[node].inventory = inventory
        self._drop_if_empty(node)

    def book(self, pod: str, node: str, assignment: Assignment | None) -> None:
        self.release(pod)
        self.nodes[node] = self.node(node)
        self.nodes[node].book(pod, assignment)
        self._node_of[pod] = node

    def release(self, pod: str) -> bool:
        """Whether the pod had a booking."""
        node = self._node_of.pop(pod, None)
        if node is not None:
            self.nodes[node].release(pod)
            self._drop_if_empty(node)
        return node is not None

    def _drop_if_empty(self, node: str) -> None:
        if self.nodes[node].inventory is None and not self.nodes[node].pods:
            del self.nodes[node]
