"""What is amiss with a node or a card. Code compares reasons, and people read messages."""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum

from aliquot.model.codec import Value

WITHHELD = "Withheld"  # Nothing new may be placed there.
DEGRADED = "Degraded"  # It still takes pods.


class Reason(StrEnum):
    """Where several withhold one node or card, the first of them here is the one that is shown."""

    AGENT_STOPPED = "AgentStopped"
    AGENT_NOT_CONNECTED = "AgentNotConnected"
    RELEASING = "Releasing"
    NO_DRIVER = "NoDriver"
    DRIVER_FAILS = "DriverFails"
    GPU_LOST = "GpuLost"
    GPU_FAULT = "GpuFault"
    UNIFIED_MEMORY = "UnifiedMemory"
    NO_MIG_INSTANCES = "NoMigInstances"
    MIG_NOT_HANDED_OVER = "MigNotHandedOver"
    BASE_SPEC_INCOMPLETE = "BaseSpecIncomplete"
    RUNTIME_IGNORES_CDI = "RuntimeIgnoresCdi"
    BAD_PLUGIN_CONFIG = "BadPluginConfig"
    OFFERED_BY_DRA = "OfferedByDra"
    OFFERED_BY_PLUGIN = "OfferedByPlugin"
    HELD_BY_PLUGINS_POD = "HeldByPluginsPod"
    MPS_NOT_READY = "MpsNotReady"
    MPS_SERVES_ONE_USER = "MpsServesOneUser"
    CORDONED = "Cordoned"
    NO_XID_EVENTS = "NoXidEvents"
    MIG_INSTANCE_STUCK = "MigInstanceStuck"
    MIG_CANNOT_BE_MADE = "MigCannotBeMade"
    MIG_MANAGER_RUNS = "MigManagerRuns"
    UNKNOWN = "Unknown"


class Condition(Value, frozen=True, kw_only=True):
    type: str
    reason: str  # A later release may write one that Reason lacks.
    message: str


Conditions = Mapping[str, Condition]  # by a card's UUID, or by NODE
NODE = ""


def withheld(reason: Reason, message: str) -> Condition:
    return Condition(type=WITHHELD, reason=reason, message=message)


def degraded(reason: Reason, message: str) -> Condition:
    return Condition(type=DEGRADED, reason=reason, message=message)


def gravest(conditions: Iterable[Condition]) -> Condition | None:
    """Of those that withhold."""
    withholding = (each for each in conditions if each.type == WITHHELD)
    return min(withholding, key=lambda each: list(Reason).index(Reason(each.reason)), default=None)


# An Inventory of release 0.1 has only sentences, and so has an agent's log.
_SENTENCES = {
    "^its agent has stopped": Reason.AGENT_STOPPED,
    "^its agent is not connected": Reason.AGENT_NOT_CONNECTED,
    "^it is being released": Reason.RELEASING,
    "^it is lost": Reason.GPU_LOST,
    "^it had a fatal error|^the driver says that it needs a reset": Reason.GPU_FAULT,
    "^NVML gives no figure for its memory": Reason.UNIFIED_MEMORY,
    "^it is in MIG mode": Reason.NO_MIG_INSTANCES,
    "^the container runtime ignores CDI": Reason.RUNTIME_IGNORES_CDI,
    "^(the last good config is in force. )?NVIDIA's device-plugin": Reason.BAD_PLUGIN_CONFIG,
    "^NVIDIA's DRA driver offers it": Reason.OFFERED_BY_DRA,
    "^another plugin offers it": Reason.OFFERED_BY_PLUGIN,
    "^a pod that got it from another plugin": Reason.HELD_BY_PLUGINS_POD,
    "^MPS|^its MPS config": Reason.MPS_NOT_READY,
    "^this driver's MPS serves one": Reason.MPS_SERVES_ONE_USER,
    "^the driver has no Xid events": Reason.NO_XID_EVENTS,
    "^the base CDI spec": Reason.BASE_SPEC_INCOMPLETE,
    "no NVIDIA driver": Reason.NO_DRIVER,
    "base CDI spec|nvidia-ctk|--cdi-spec": Reason.BASE_SPEC_INCOMPLETE,
    "NVIDIA driver|NVML": Reason.DRIVER_FAILS,
}


def reason_of(message: str | None, stored: Iterable[Condition] = ()) -> str | None:
    """The reason that was stored with this message, or else the one that its words mean."""
    if not message:
        return None
    for condition in stored:
        if condition.message == message:
            return condition.reason
    meant = (reason for words, reason in _SENTENCES.items() if re.search(words, message))
    return next(meant, Reason.UNKNOWN)
