"""The agent's settings, and what its parts share."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from aliquot.agent.changes import Changes
from aliquot.agent.devices.driver_root import DriverRoot, below
from aliquot.agent.devices.hardware import Hardware
from aliquot.agent.devices.sharing import SharingSettings
from aliquot.agent.kubelet.other_plugins import OtherPlugins
from aliquot.agent.publish.events import NodeEvents
from aliquot.kube.client import Client
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.nodes import KubeNode
from aliquot.kube.running_config import RunningConfig
from aliquot.model.config import Config
from aliquot.model.pod import LivePod
from aliquot.serving.status import Address, Status


class AgentSettings(NamedTuple):
    cluster: ClusterChoice
    node: str
    own_namespace: str
    own_pod: str  # empty outside one
    config: Config | None  # None follows that of the running `control`
    guard_only: bool
    address: Address
    host_root: Path
    driver_root: DriverRoot | None  # None searches for it
    cdi_spec: Path | None
    driver_cdi_spec: str | None  # the same, below the driver root
    kubelet_folder: Path
    cdi_folder: Path
    state_folder: Path
    run_folder: Path
    sharing: SharingSettings

    @property
    def plugin_folder(self) -> Path:
        return self.kubelet_folder / "device-plugins"

    def ready_made_spec(self, root: DriverRoot) -> Path | None:
        return below(root.path, self.driver_cdi_spec) if self.driver_cdi_spec else self.cdi_spec


class OwnNode(KubeNode):
    @property
    def key(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """A heartbeat is no change, or each would have the agent go over all its pods."""
        return isinstance(other, OwnNode) and self._substance() == other._substance()

    def _substance(self) -> object:
        status = self.raw.get("status", {}) | {"conditions": None, "images": None}
        return self.labels, self.annotations, self.raw.get("spec"), status


class Context(NamedTuple):
    settings: AgentSettings
    client: Client
    changes: Changes
    status: Status
    events: NodeEvents
    config: RunningConfig
    hardware: Hardware
    pods: Mapping[str, LivePod]  # those of this node, by UID
    nodes: Mapping[str, OwnNode]
    other_plugins: OtherPlugins

    @property
    def node(self) -> OwnNode | None:
        return self.nodes.get(self.settings.node)
