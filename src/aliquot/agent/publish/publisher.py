"""Keeps the node's Inventory annotation and its feature labels true."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from aliquot.agent.context import Context, OwnNode
from aliquot.agent.devices.sharing import Sharing
from aliquot.agent.kubelet.plugin import DevicePlugin
from aliquot.agent.mig.instances import MigInstances
from aliquot.agent.monitor.limiter_check import LimiterCheck
from aliquot.agent.monitor.monitor import Monitor
from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.publish.inventory import build_inventory
from aliquot.agent.trust.gate import TrustGate
from aliquot.kube.client import ApiError, Object, object_path
from aliquot.model.codec import encode
from aliquot.model.conditions import NODE, Reason, withheld
from aliquot.model.endpoint import Endpoint
from aliquot.model.features import feature_labels
from aliquot.model.inventory import Inventory
from aliquot.model.names import ENDPOINT_ANNOTATION, INVENTORY_ANNOTATION, RELEASING_LABEL
from aliquot.model.sharing import PluginConfig
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
ANNOUNCING_SECONDS = 300.0
FEATURE_DISCOVERY_LABEL = "nvidia.com/gfd.timestamp"

# A pod that reaches the kubelet while the plugin is away fails for good.
_STOPPED = withheld(Reason.AGENT_STOPPED, "its agent has stopped")
_NOT_CONNECTED = withheld(Reason.AGENT_NOT_CONNECTED, "its agent is not connected")
_RELEASING = withheld(
    Reason.RELEASING, "it is being released; `aliquot operator adopt` opens it again"
)


class Parts(NamedTuple):
    """Those that have a say in the Inventory."""

    plugin: DevicePlugin
    monitor: Monitor
    limiter_check: LimiterCheck
    sharing: Sharing
    gate: TrustGate
    mps: MpsCards
    mig: MigInstances


class Publisher:
    def __init__(self, context: Context, parts: Parts) -> None:
        self._context = context
        self._parts = parts
        self._stopping = False

    async def run(self) -> None:
        await run_together(
            *map(self._context.changes.reconcile, (self._judge_readiness, self._publish))
        )

    async def announce_stop(self) -> None:
        self._stopping = True
        self._context.changes.notify()
        await self._publish()

    async def _judge_readiness(self) -> None:
        """A rollout must not go on from a node that can start no slice."""
        status = self._context.status
        if self._stopping:
            status.why_not_ready = "it is stopping"
        elif not self._parts.plugin.is_registered:
            status.why_not_ready = "the kubelet is not connected"
        elif status.why_not_ready != (why := self._context.hardware.why_no_spec):
            status.why_not_ready = why
            if why:  # `doctor` quotes the last line.
                log.warning("not ready: %s", why)

    def _describe(self, node: OwnNode) -> Inventory:
        """Also points the sharing config and MPS at what the node's labels ask for."""
        plugin, monitor, limiter_check, sharing, gate, mps, mig = self._parts
        others, pods, devices = self._context.other_plugins, self._context.pods, monitor.devices()
        is_released = RELEASING_LABEL in node.labels
        sharing.follow(node.labels)
        others.look_at_kubelet()  # A plugin that has just gone may have given out a card.
        devices = devices._replace(
            config=sharing.config,
            unscrubbed=gate.unscrubbed(),
            held_by=others.held_by(devices.found, pods),
            cdi_works=limiter_check.cdi_works,
            is_stopping_mps=is_released and mps.has_daemons,
        )
        conditions = [
            limiter_check.conditions(),
            sharing.conditions(),
            others.conditions(devices.found, devices.held_by, node.allocatable),
            *mig.conditions(),
        ]
        without_mps = build_inventory(monitor.snapshot(), pods, devices, conditions)
        if is_released:
            mps.follow(PluginConfig().applied_to(without_mps))  # No card wants a daemon.
            conditions.append({NODE: _RELEASING})
        elif not without_mps.withheld:  # Without a config, no card would seem to want MPS.
            mps.follow(without_mps)
            conditions.append(mps.conditions(without_mps))
        if self._stopping or not plugin.is_registered:
            conditions.append({NODE: _STOPPED if self._stopping else _NOT_CONNECTED})
        return build_inventory(monitor.snapshot(), pods, devices, conditions)

    async def _publish(self) -> float | None:
        if (node := self._context.node) is None:
            return None
        inventory = self._describe(node)
        earlier = node.inventory.labels if node.inventory else {}
        ours, changes = settle_labels(feature_labels(inventory), earlier, node.labels)
        inventory = structs.replace(inventory, labels=ours)
        if inventory == node.stored_inventory and not changes and not self._stopping:
            return None
        metadata = {"annotations": {INVENTORY_ANNOTATION: encode(inventory)}, "labels": changes}
        return await _patch_node(self._context, metadata, "publish the Inventory")


async def keep_announcing(context: Context, port: int) -> None:
    """A patch that changes nothing writes nothing, so this only matters to a node made anew."""
    settings = context.settings
    endpoint = Endpoint(port=port, namespace=settings.own_namespace, pod=settings.own_pod, tls=True)
    metadata = {"annotations": {ENDPOINT_ANNOTATION: encode(endpoint)}}
    while True:
        retry = await _patch_node(context, metadata, "say where `top` finds this agent")
        await asyncio.sleep(retry or ANNOUNCING_SECONDS)


async def _patch_node(context: Context, metadata: Object, purpose: str) -> float | None:
    """After a failure, returns how soon to try again."""
    try:
        await context.client.patch(
            object_path("nodes", context.settings.node), {"metadata": metadata}
        )
    except ApiError as error:
        log.warning("cannot %s: %s", purpose, error)
        return RETRY_SECONDS
    return None


def settle_labels(
    wanted: Mapping[str, str], earlier: Mapping[str, str], present: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str | None]]:
    """The labels that are now ours, and the patch. One that somebody else has set is theirs."""
    if FEATURE_DISCOVERY_LABEL in present:
        return {}, {}
    still_ours = {key for key, value in earlier.items() if present.get(key) == value}
    ours = {key: value for key, value in wanted.items() if key in still_ours or key not in present}
    changes = {key: ours.get(key) for key in still_ours | ours.keys()}
    return ours, {key: value for key, value in changes.items() if present.get(key) != value}
