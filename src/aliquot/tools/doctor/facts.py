"""What `doctor` has read from a cluster. Every check is a pure function of this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from aliquot.kube.client import ApiError, Object
from aliquot.kube.metadata import labels_of
from aliquot.kube.nodes import KubeNode
from aliquot.model import names
from aliquot.model.conditions import Reason, reason_of
from aliquot.model.config import Config
from aliquot.model.host import Host
from aliquot.model.inventory import Inventory
from aliquot.model.pod import LivePod
from aliquot.model.quota import Quota
from aliquot.queries.history import Recording

NAME_LABEL = "app.kubernetes.io/name"
COMPONENT_LABEL = "app.kubernetes.io/component"
AGENT_ANNOTATIONS = (names.INVENTORY_ANNOTATION, names.ENDPOINT_ANNOTATION)


@dataclass(frozen=True)
class NodeFacts(KubeNode):
    agent_pod: Object | None = None
    last_words: str = ""  # from the log of an agent that is not ready
    mount_failures: Sequence[str] = ()  # of an agent that has not started
    usage: Object | None = None  # the agent's own account of its cards
    silence: ApiError | None = None  # why there is none
    has_dra_driver: bool = False
    passed_smoke_test: bool = False

    @property
    def has_our_annotations(self) -> bool:
        return any(key in self.annotations for key in AGENT_ANNOTATIONS)

    @property
    def published(self) -> Inventory | None:
        """It outlasts the agent that wrote it."""
        return super().inventory

    @property
    def is_ours(self) -> bool:
        """Whether an agent runs here, or should."""
        is_labelled = self.labels.get(names.NODE_LABEL) == "true"
        is_on_offer = self.published and self.published.reason != Reason.AGENT_STOPPED
        return bool(is_labelled or self.agent_pod or self.usage or is_on_offer)

    @property
    def is_guard_only(self) -> bool:
        return bool(self.usage and self.usage["guardOnly"])

    @property
    def inventory(self) -> Inventory | None:
        """Only while an agent serves its cards."""
        return self.published if self.is_ours and not self.is_guard_only else None

    @property
    def complaint(self) -> str:
        """Why its agent does not serve, in the agent's words."""
        return self.last_words or (self.inventory and self.inventory.withheld) or ""

    @property
    def reason(self) -> str | None:
        """Of that complaint."""
        return reason_of(self.complaint, self.inventory.conditions if self.inventory else ())


class KueueFacts(NamedTuple):
    queues: Mapping[str, list[str]]  # the resources that each ClusterQueue covers
    settings: Mapping[str, str]  # by ConfigMap


class ForeignPod(NamedTuple):
    """One that another scheduler has placed."""

    namespace: str
    node: str
    host: Host
    could_move: bool  # It takes CPU or memory, and neither a GPU nor a DaemonSet ties it there.


@dataclass(frozen=True)
class Facts:
    now: datetime  # by the API server's clock
    version: str
    own_namespace: str
    nodes: Sequence[NodeFacts] = ()
    config: Config | None = None
    config_problem: str = ""
    why_no_claims: str = ""
    ticket_nodes: frozenset[str] = frozenset()
    has_device_class: bool = False
    quotas: Sequence[Quota] = ()
    own_pods: Sequence[Object] = ()
    pods: Sequence[LivePod] = ()  # those of our scheduler, before the agents were asked
    still_running: frozenset[str] = frozenset()  # their containers' ids, after that
    other_pods: Sequence[ForeignPod] = ()
    webhooks: Object | None = None
    trial: Object | ApiError | None = None  # what became of a GPU pod in a dry run
    certificate: bytes = b""
    lease: Object | None = None
    console: Recording | ApiError | None = None  # None if it is not installed
    autoscalers: Sequence[str] = ()
    kueue: KueueFacts | None = None
    denied: Mapping[str, ApiError] = field(default_factory=dict)  # by the name of a field here

    def component(self, name: str) -> list[Object]:
        return [pod for pod in self.own_pods if labels_of(pod).get(COMPONENT_LABEL) == name]

    @property
    def has_control(self) -> bool:
        """Whether aliquot is installed, and not as the guard alone."""
        return bool(self.webhooks or self.config or self.component("control"))

    @property
    def is_simulated(self) -> bool:
        return any(
            (node.published and node.published.simulated) or (node.usage or {}).get("simulated")
            for node in self.nodes
        )
