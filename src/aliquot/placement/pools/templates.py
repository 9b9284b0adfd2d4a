"""What a pool's next node will be like: as its nodes are, or else as the config says."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.config import Pool
from aliquot.model.features import FEATURE_KEYS, feature_labels
from aliquot.model.host import AMPLE, Host
from aliquot.model.names import NODE_LABEL
from aliquot.model.node import Node
from aliquot.model.podspec import Requirement
from aliquot.model.pools import HOSTNAME, STARTUP_TAINT, Terms, count_cards, inventory_of
from aliquot.placement.placer import Placer
from aliquot.placement.pools.needs import NODE_NAME, Needs
from aliquot.placement.state.layout import Layout
from aliquot.placement.state.ledger import NodeInfo

# Labels that the autoscaler knows better than we do, such as the zone and the instance type.
_AUTOSCALERS_KEYS = re.compile(
    r"^topology\.|^([^/]+\.)?(kubernetes\.io|k8s\.io|karpenter\.[^/]+|gke\.io|"
    r"cloud\.google\.com|amazonaws\.com|azure\.com)/"
)
_NEW_NAME = "(new)"  # No label can have this value.


class Resident(NamedTuple):
    """A pod with a slice on a node."""

    host: Host
    is_daemon: bool


class Template(NamedTuple):
    pool: Pool
    layout: Layout
    labels: Mapping[str, str]  # those that are certain
    other_keys: frozenset[str] = frozenset()  # of labels that its nodes have besides
    size: Host = AMPLE  # No pod may take more.
    room: Host = AMPLE  # what DaemonSets leave of that
    daemons: tuple[Assignment, ...] = ()

    @property
    def is_sized(self) -> bool:
        return all(ours < ample for ours, ample in zip(self.size, AMPLE, strict=True))

    def new_node(self, name: str) -> NodeInfo:
        node = NodeInfo.holding(self.layout, self.daemons)
        node.name = name
        return node

    def judge(self, needs: Needs, host: Host) -> Terms | str:
        """The terms that are left for the autoscaler, or why the pod would not take a new node."""
        lasting = tuple(taint for taint in self.pool.taints if taint.key != STARTUP_TAINT)
        if taint := needs.untolerated(lasting):
            return f"untolerated taint {taint.key}"
        for resource, need, size in zip(("cpu", "memory"), host, self.size, strict=True):
            if need > size:
                return f"too little {resource}"
        left, failed = [], []
        for term in needs.terms:
            unmet = [r for r in term if not (self._is_open(r) or r.holds(self.labels))]
            failed += unmet
            left += [] if unmet else [tuple(filter(self._is_open, term))]
        if failed and not left:
            return _unmet(failed[0])
        return tuple(dict.fromkeys(left)) if all(left) else ()

    def _is_open(self, requirement: Requirement) -> bool:
        key = requirement.key
        return key not in self.labels and bool(
            key in self.other_keys or _AUTOSCALERS_KEYS.match(key)
        )


def _unmet(requirement: Requirement) -> str:
    if requirement.key in (HOSTNAME, NODE_NAME):
        return "the pod or its volume is tied to certain nodes"
    return f"its labels do not meet what the pod asks of {requirement.key}"


def configured_template(pool: Pool, oversell: float = 1) -> Template:
    inventory, size = inventory_of(pool).oversold(oversell), Host.of_node(pool.capacity)
    labels = _certain_labels(pool, feature_labels(inventory))
    return Template(pool, Layout(inventory), labels, size=size, room=size)


def observed_template(
    pool: Pool, nodes: Sequence[Node], placer: Placer, residents: Mapping[str, Resident]
) -> Template | None:
    """None unless one of these nodes shows all its cards. Their capacity is what is allocatable."""
    rooms = {}
    for node in nodes:
        info = placer.ledger.node(node.name)
        if count_cards(info.gpus) == pool.gpus_per_node:
            room = placer.hosts.left(node.name)
            for resident in filter(None, map(residents.get, info.pods)):
                room = room if resident.is_daemon else room.plus(resident.host)
            rooms[node.name] = room
    if not rooms:
        return None
    sample = max((node for node in nodes if node.name in rooms), key=lambda n: rooms[n.name])
    info = placer.ledger.node(sample.name)
    daemons = (
        given
        for key, given in info.pods.items()
        if given and key in residents and residents[key].is_daemon
    )
    features = {key: text for key, text in sample.labels.items() if re.match(FEATURE_KEYS, key)}
    is_given = bool(pool.capacity)
    return Template(
        pool,
        info.layout.at_best,
        _certain_labels(pool, features or feature_labels(inventory_of(pool))),
        frozenset().union(*(node.labels for node in nodes)),
        Host.of_node(sample.capacity | pool.capacity),
        Host.of_node(sample.capacity | pool.capacity) if is_given else rooms[sample.name],
        tuple(daemons),
    )


def _certain_labels(pool: Pool, features: Mapping[str, str]) -> dict[str, str]:
    """The agent sets the feature labels, so no autoscaler knows them of an empty pool."""
    ours = {NODE_LABEL: "true", "kubernetes.io/os": "linux"}
    return {**ours, **features, **pool.labels, HOSTNAME: _NEW_NAME, NODE_NAME: _NEW_NAME}
