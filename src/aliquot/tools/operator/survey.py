"""The GPU Operator's objects at one moment."""

from typing import Any, NamedTuple

from aliquot.kube.client import Client, Ignoring, Object, Selection, field_value, list_all
from aliquot.kube.metadata import is_ready
from aliquot.model.errors import UnavailableError
from aliquot.model.podspec import field_at
from aliquot.model.sharing import Profiles
from aliquot.tools.files.plugin_config import profiles_of_config_map
from aliquot.tools.operator.edits import Target
from aliquot.tools.operator.nodes import Node

POLICIES = Selection("clusterpolicies", api="/apis/nvidia.com/v1")
POOLS = Selection("nvidiadrivers", api="/apis/nvidia.com/v1alpha1")
CONFIG_NAME = ("spec", "devicePlugin", "config", "name")
CONFIG_DEFAULT = ("spec", "devicePlugin", "config", "default")
OWN_CONFIG_MAP = "aliquot-sharing"  # for a ClusterPolicy that names none
_DRIVER_CONTAINER = "nvidia-driver-ctr"


class OperandPod(NamedTuple):
    owner: str
    node: str
    is_ready: bool
    driver_image: str | None
    driver_waits_for: Object  # the `waiting` state of the driver's container


class Operand(NamedTuple):
    name: str
    pool: str | None
    selector: dict[str, str]
    ready: int
    desired: int
    is_ready: bool
    driver_image: str | None


class Survey(NamedTuple):
    policy: Object
    namespace: str
    operands: list[Operand]
    pods: dict[str, list[OperandPod]]  # by node
    profiles: Profiles

    @property
    def policy_target(self) -> Target:
        name = self.policy["metadata"]["name"]
        return Target("ClusterPolicy", POLICIES.resource, name, api=POLICIES.api)

    @property
    def config_map_target(self) -> Target:
        name = field_at(self.policy, CONFIG_NAME) or OWN_CONFIG_MAP
        return Target("ConfigMap", "configmaps", name, self.namespace)

    def unready_on(self, node: Node) -> list[str]:
        """Trouble on another node is no reason to undo a change to this one."""
        ready = {pod.owner for pod in self.pods.get(node.name, ()) if pod.is_ready}
        return [
            operand.name
            for operand in self.operands
            if node.matches(operand.selector) and not operand.is_ready and operand.name not in ready
        ]

    def driver_pod_on(self, node: Node) -> OperandPod | None:
        return next((pod for pod in self.pods.get(node.name, ()) if pod.driver_image), None)


def is_enabled(policy: Object, operand: str) -> bool:
    return field_at(policy, ("spec", operand, "enabled")) is not False


async def list_if_served(client: Client, selection: Selection) -> list[Object]:
    with Ignoring(404):
        return await list_all(client, selection, dict)
    return []


async def read_policy(client: Client) -> Object | None:
    """The Operator serves one, and marks any other as ignored."""
    policies = await list_if_served(client, POLICIES)
    return next((p for p in policies if field_at(p, ("status", "state")) != "ignored"), None)


async def take_survey(client: Client) -> Survey:
    policy = await read_policy(client)
    if policy is None:
        raise UnavailableError(
            "this cluster has no ClusterPolicy; install NVIDIA's GPU Operator, or pass --context"
        )
    namespace = field_at(policy, ("status", "namespace"))
    if not namespace:
        raise UnavailableError(
            f"ClusterPolicy {policy['metadata']['name']} has no status yet; "
            "check that the GPU Operator's pod is running"
        )
    daemon_sets = Selection("daemonsets", namespace=namespace, api="/apis/apps/v1")
    operands = await list_all(client, daemon_sets, _operand)
    pods: dict[str, list[OperandPod]] = {}
    for pod in await list_all(client, Selection("pods", namespace=namespace), _pod):
        pods.setdefault(pod.node, []).append(pod)
    name = field_at(policy, CONFIG_NAME) or ""
    config_map = await read_config_map(client, namespace, name) if name else None
    data = (config_map or {}).get("data", {})
    profiles = profiles_of_config_map(f"ConfigMap {namespace}/{name}", data)
    return Survey(policy, namespace, operands, pods, profiles)


async def read_config_map(client: Client, namespace: str, name: str) -> Object | None:
    selection = Selection("configmaps", f"metadata.name={field_value(name)}", namespace)
    return next(iter(await list_if_served(client, selection)), None)


def _operand(raw: Object) -> Operand | None:
    owner, status, pod = _owner(raw), raw.get("status", {}), raw["spec"]["template"]["spec"]
    if owner.get("kind") not in ("ClusterPolicy", "NVIDIADriver"):
        return None
    ready, desired = status.get("numberReady", 0), status.get("desiredNumberScheduled", 0)
    is_current = status.get("observedGeneration", 0) >= raw["metadata"]["generation"]
    return Operand(
        name=raw["metadata"]["name"],
        pool=owner["name"] if owner["kind"] == "NVIDIADriver" else None,
        selector=pod.get("nodeSelector", {}),
        ready=ready,
        desired=desired,
        is_ready=is_current and ready >= desired,
        driver_image=_of_driver(pod["containers"], "image"),
    )


def _pod(raw: Object) -> OperandPod:
    status = raw.get("status", {})
    state = _of_driver(status.get("containerStatuses", []), "state") or {}
    return OperandPod(
        owner=_owner(raw).get("name", ""),
        node=raw["spec"].get("nodeName", ""),
        is_ready=is_ready(raw) and "deletionTimestamp" not in raw["metadata"],
        driver_image=_of_driver(raw["spec"]["containers"], "image"),
        driver_waits_for=state.get("waiting", {}),
    )


def _owner(raw: Object) -> Object:
    return next(iter(raw["metadata"].get("ownerReferences", ())), {})


def _of_driver(containers: list[Object], key: str) -> Any:
    return next((each.get(key) for each in containers if each["name"] == _DRIVER_CONTAINER), None)
