"""What the agent says of a slice with `park-after`."""

from enum import StrEnum

from aliquot.model.codec import Value
from aliquot.model.conditions import Condition
from aliquot.model.reports import ParkingReport

FIRST_DRIVER = 570  # that has the checkpoint calls
PARK, WAKE = "park", "wake"  # An order by hand is one of these, a space, and what makes it unique.
BLOCKED = ", where another pod cannot be parked; to have it placed elsewhere, create it anew"
NOT_PARKABLE = "NotParkable"


class State(StrEnum):
    RUNNING = "running"
    PARKING = "parking"
    PARKED = "parked"
    EMPTY = "empty"  # It has no GPU process, and holds no room until its first call.
    WAITING = "waiting"  # A call waits for room on the card.
    WAKING = "waking"


class Obstacle(StrEnum):
    NODE = "Node"
    DRIVER = "Driver"
    SLICE = "Slice"
    MANAGED_MEMORY = "ManagedMemory"
    SHARED_MEMORY = "SharedMemory"
    NCCL = "Nccl"
    NO_GATE = "NoGate"
    HOST_MEMORY = "HostMemory"
    LONG_WORK = "LongWork"


class Parking(Value, frozen=True, kw_only=True):
    """Of one container. A wake is timed from when the agent hears of a call that waits."""

    state: str  # A later release may write one that State lacks.
    parks: int = 0
    wakes: int = 0
    last_wake_seconds: float | None = None
    all_wake_seconds: float = 0
    obstacle: Condition | None = None  # why it keeps its room
    blocked: bool = False  # It waits beside a tenant that has an obstacle.
    answered: str = ""  # the last order by hand that has been carried out, or has failed

    def __str__(self) -> str:
        said = {
            State.PARKING: "is being parked",
            State.PARKED: "is parked",
            State.EMPTY: "has no GPU process, and holds no room",
            State.WAITING: "waits for room on its card",
            State.WAKING: "is being woken",
        }
        text = {str(state): words for state, words in said.items()}.get(self.state, "is awake")
        text += BLOCKED * self.blocked
        if self.obstacle:
            text += f", and cannot be parked: {self.obstacle.message}"
        if self.last_wake_seconds is not None:
            times = "once" if self.wakes == 1 else f"{self.wakes} times"
            text += f"; it was woken {times}, and the last wake took {self.last_wake_seconds:.1f} s"
        return text


def parking_report(parking: Parking | None) -> ParkingReport | None:
    if parking is None:
        return None
    return {
        "state": parking.state,
        "parks": parking.parks,
        "wakes": parking.wakes,
        "lastWakeSeconds": parking.last_wake_seconds,
        "allWakeSeconds": parking.all_wake_seconds,
        "obstacle": parking.obstacle.reason if parking.obstacle else None,
        "message": str(parking),
    }


def not_parkable(reason: Obstacle, message: str) -> Condition:
    return Condition(type=NOT_PARKABLE, reason=reason, message=message)


def why_driver_cannot_park(version: str, machine: str, is_vgpu: bool) -> str | None:
    branch = version.partition(".")[0]
    if not (branch.isdecimal() and int(branch) >= FIRST_DRIVER):
        return f"that needs driver {FIRST_DRIVER} or later, and this is {version or 'unknown'}"
    if machine != "x86_64":
        return "the driver does that only on x86-64"
    return "the driver is not known to do that in a vGPU's guest" if is_vgpu else None
