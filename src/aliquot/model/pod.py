"""The little that the servers keep of a pod."""

from typing import NamedTuple

from aliquot.model.affinity import Affinity, Term
from aliquot.model.assignment import Assignment
from aliquot.model.enforcement import Enforcement
from aliquot.model.gang import Gang
from aliquot.model.host import Host
from aliquot.model.inventory import Inventory
from aliquot.model.lifetime import Lifetime
from aliquot.model.parking import Parking
from aliquot.model.quota import PodInfo, Traits
from aliquot.model.request import Request
from aliquot.model.resize import Elastic


class LivePod(NamedTuple):
    key: str  # the UID
    namespace: str
    name: str
    node: str
    finished: bool
    request: Request | None
    has_assignment: bool
    assignment: Assignment | None  # None also if it cannot be read
    running: tuple[tuple[str, str], ...] = ()  # containers' names, with the runtime's ids
    traits: Traits = Traits()
    priority: int = 0
    may_preempt: bool = True
    labels: tuple[tuple[str, str], ...] = ()
    ends_by: float | None = None  # once it is being deleted: when its grace period is over
    host: Host = Host()
    prefers_some_nodes: bool = False
    steers: tuple[str, ...] = ()  # namespaces
    was_turned_down: bool = False
    problem: str = ""
    created_at: str = ""  # RFC 3339 in UTC, so it sorts as text
    completed: frozenset[str] = frozenset()  # init containers that have ended well
    elastic: Elastic | None = None  # If there is one, `assignment` has the sizes that are booked.
    enforcement: tuple[tuple[str, Enforcement], ...] = ()  # with the containers' names
    avoids: tuple[Term, ...] = ()  # on its cards
    replica_of: str = ""
    gang: Gang | None = None
    lifetime: Lifetime = Lifetime()
    node_rules: bytes = b"{}"  # while it waits: what in its `spec` selects nodes, as JSON
    is_gated: bool = False
    lacks_host: bool = False  # The scheduler has found too little CPU or memory on some node.
    lacks_resources: bool = False  # Or too little of anything else that a node lists.
    was_preempted: bool = False  # by a scheduler's own preemption
    has_succeeded: bool = False
    owner: str = ""  # the UID of its controller
    park_order: str = ""

    def enforcement_of(self, container: str, inventory: Inventory | None) -> Enforcement | None:
        """None until the agent has looked into the running container."""
        earlier = inventory.enforcement.get(f"{self.key}/{container}") if inventory else None
        is_running = container in dict(self.running)
        return earlier or (dict(self.enforcement).get(container) if is_running else None)

    @property
    def info(self) -> PodInfo:
        affinity = Affinity(self.labels, self.avoids, self.replica_of)
        return PodInfo(self.key, self.namespace, self.request, self.traits, self.host, affinity)

    @property
    def holds_gpus(self) -> bool:
        """A pod that is being deleted still does."""
        return bool(self.node) and self.has_assignment and not self.finished

    @property
    def is_staying(self) -> bool:
        return not self.finished and self.ends_by is None

    @property
    def is_reclaimable(self) -> bool:
        has_agreed = bool(self.request and self.request.reclaim_after_seconds)
        return has_agreed and bool(self.elastic and self.elastic.in_force.is_idle)

    @property
    def parking(self) -> dict[str, Parking]:
        return self.elastic.in_force.parking if self.elastic and self.holds_gpus else {}

    @property
    def is_waiting(self) -> bool:
        return self.request is not None and not self.node and not self.finished

    @property
    def is_queued(self) -> bool:
        """A gang's member waits its turn also if it asks for no GPU."""
        is_ours = bool(self.request or self.gang)
        return is_ours and not self.node and self.is_staying and not self.is_gated
