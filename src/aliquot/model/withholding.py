"""What an agent writes in its Inventory about a node or a card, where others tell cases apart."""

AGENT_STOPPED = "its agent has stopped"
AGENT_NOT_CONNECTED = "its agent is not connected"
RELEASING = "it is being released; `aliquot operator adopt` opens it again"
IGNORES_CDI = "the container runtime ignores CDI; enable that, and restart the agent"

NOT_IN_BASE_SPEC = "the base CDI spec has no device with its UUID"
INCOMPLETE_BASE_SPEC = "the base CDI spec is incomplete"
UNIFIED_MEMORY = (
    "NVML gives no figure for its memory, as on a card that shares the host's, which aliquot "
    "cannot book; "
    "serve it with NVIDIA's plugin, or use `aliquot run`"
)
OFFERED_BY_PLUGIN = "another plugin offers it"
OFFERED_BY_DRA = "NVIDIA's DRA driver offers it"
HELD_BY_PLUGINS_POD = "a pod that got it from another plugin still runs"

NO_XIDS = "the driver has no Xid events, so only the loss of a card is noticed"
