"""The node's Inventory, as a pure function."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from aliquot.agent.monitor.guard_thread import CardStatus
from aliquot.agent.state.snapshot import Snapshot
from aliquot.model.conditions import NODE, Condition, Conditions, Reason, degraded
from aliquot.model.inventory import Gpu, Inventory, with_conditions
from aliquot.model.pod import LivePod
from aliquot.model.sharing import PluginConfig
from aliquot.model.trust import Unscrubbed
from aliquot.placement.filter.fit import overbooked_gpu

_NO_XIDS = degraded(
    Reason.NO_XID_EVENTS, "the driver has no Xid events, so only the loss of a card is noticed"
)


class Devices(NamedTuple):
    """What is known of the node's cards. They are keyed by their UUIDs."""

    found: Inventory  # as the driver describes them
    statuses: Mapping[str, CardStatus]
    guard: str
    config: PluginConfig = PluginConfig()
    unscrubbed: Mapping[str, Unscrubbed] = {}
    held_by: Mapping[str, tuple[str, ...]] = {}
    cdi_works: bool = False
    is_stopping_mps: bool = False


def build_inventory(
    snapshot: Snapshot,
    pods: Mapping[str, LivePod],
    devices: Devices,
    conditions: Sequence[Conditions],
) -> Inventory:
    def conditions_of(key: str) -> list[Condition]:
        return [each[key] for each in conditions if key in each]

    def described(gpu: Gpu) -> Gpu:
        status = devices.statuses[gpu.uuid]
        gpu = structs.replace(
            gpu,
            unsold_mib=status.unsold_mib,
            blind=status.blind,
            unscrubbed=devices.unscrubbed.get(gpu.uuid),
            held_by=devices.held_by.get(gpu.uuid, ()),
        )
        return with_conditions(gpu, [*filter(None, [status.trouble]), *conditions_of(gpu.uuid)])

    offered = devices.config.applied_to(devices.found)
    oversold = (gpu.oversold(snapshot.oversell.get(gpu.uuid, 1)) for gpu in offered.gpus)
    offered = structs.replace(offered, gpus=tuple(oversold))
    inventory = structs.replace(
        offered,
        gpus=tuple(map(described, offered.gpus)),
        overbooking=_overbooking(snapshot, pods, offered),
        guard=devices.guard,
        cdi_works=devices.cdi_works,
        is_stopping_mps=devices.is_stopping_mps,
    )
    lacks_xids = not all(status.has_xid_events for status in devices.statuses.values())
    return with_conditions(inventory, [_NO_XIDS] * lacks_xids + conditions_of(NODE))


def _overbooking(
    snapshot: Snapshot, pods: Mapping[str, LivePod], inventory: Inventory
) -> tuple[str, ...]:
    """The refused pods that waiting will not help, for `control` to evict."""
    staying = [r for uid, r in snapshot.admitted.items() if uid in pods and pods[uid].is_staying]
    return tuple(
        uid
        for uid, wanted in sorted(snapshot.refused.items())
        if uid in pods and not pods[uid].finished and overbooked_gpu(wanted, staying, inventory)
    )
