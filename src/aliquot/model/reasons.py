"""The reasons of aliquot's events."""

LIMITER_MISSING = "LimiterMissing"
NEAR_LIMIT = "GpuMemoryNearLimit"
REFUSED = "GpuMemoryRefused"
RAISED = "GpuMemoryRaised"
WOULD_END = "GpuMemoryExceededObserved"
ENDED = "GpuMemoryExceeded"
SPARED = "GpuMemoryOverLimit"
CROWDED = "GpuMemoryUnattributed"
UNBOOKED = "GpuUsedWithoutRequest"
UNHEALTHY = "GpuUnhealthy"
RECOVERED = "GpuRecovered"
MPS_FAULT = "GpuMpsFault"
BLIND = "GpuGuardBlind"
SEEING = "GpuGuardRestored"
OVERBOOKED = "GpuOverbooked"
SCRUBBED = "GpuScrubbed"
SCRUB_FAILED = "GpuScrubFailed"
IDLE = "GpuIdle"
NOT_IDLE = "GpuNoLongerIdle"
RECLAIMED = "GpuReclaimed"
PARKED = "GpuParked"
WOKEN = "GpuWoken"
NOT_PARKED = "GpuNotParked"
WAKE_DELAYED = "GpuWakeDelayed"
RESTORE_FAILED = "GpuRestoreFailed"
NODE_REQUESTED = "GpuNodeRequested"
NO_NODE_REQUESTED = "GpuNodeNotRequested"
INSTANCE_STUCK = "GpuInstanceStuck"
ROOM_KEPT = "GpuRoomKept"
GANG_BROKEN = "GangBroken"
PREEMPTED = "Preempted"  # as the scheduler calls its own

GOOD_NEWS = (
    RAISED,
    ROOM_KEPT,
    RECOVERED,
    SEEING,
    SCRUBBED,
    NOT_IDLE,
    NODE_REQUESTED,
    PARKED,
    WOKEN,
)
# What `why` shows of a pod. Within a group, only the latest event still holds.
ON_PODS = (
    (LIMITER_MISSING,),
    (UNBOOKED,),
    (OVERBOOKED,),
    (MPS_FAULT,),
    (CROWDED,),
    (RESTORE_FAILED,),
    (UNHEALTHY, RECOVERED),
    (IDLE, NOT_IDLE),
    (REFUSED, RAISED),
    (ENDED, WOULD_END, SPARED, NEAR_LIMIT),
)
