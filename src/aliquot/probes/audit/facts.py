"""What an audit saw, before it is judged: counts and settings, never the contents of memory."""

from dataclasses import dataclass, field
from typing import Literal

from aliquot.gpu.confidential import Confidential
from aliquot.model.grant import CONTEXT_MIB

Mode = Literal["whole", "time-sliced", "MPS", "MIG", "vGPU"]


@dataclass(frozen=True)
class Target:
    """The card or MIG instance under test."""

    index: int
    uuid: str
    model: str
    driver: str
    compute_capability: tuple[int, int] | None
    usable_mib: int  # as it is shown here, so a slice's in a slice
    mode: Mode
    confidential: Confidential
    is_busy: bool  # something held memory before the audit began
    context_mib: int = CONTEXT_MIB


@dataclass(frozen=True)
class Handover:
    """One process left a marker, and the next one looked."""

    ending: str
    marked_bytes: int
    searched_bytes: int
    marker_bytes: int
    nonzero_bytes: int


@dataclass(frozen=True)
class Residue:
    problem: str = ""
    handovers: tuple[Handover, ...] = ()
    control_bytes: int = 0
    control_found_bytes: int = 0
    shown_mib: int = 0
    is_of_slice: bool = False
    was_held_back: bool = False


@dataclass(frozen=True)
class OnChip:
    """Words of the marker, by store."""

    problem: str = ""
    found_by_writer: dict[str, int] = field(default_factory=dict)
    found_by_other: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Rotation:
    problem: str = ""
    before_mib: int = 0
    during_mib: int = 0
    after_mib: int = 0
    is_busy: bool = False

    @property
    def has_returned(self) -> bool:
        return self.after_mib <= self.before_mib + 16  # the driver's own use wavers


@dataclass(frozen=True)
class Limit:
    """Something here says that memory is limited. `mib` is None if its size cannot be read."""

    source: str
    mib: int | None


@dataclass(frozen=True)
class Limits:
    claimed: tuple[Limit, ...]
    layers: tuple[str, ...]  # that were seen in place
    problem: str = ""
    asked_mib: int = 0
    got_mib: int = 0
    shown_mib: int = 0


@dataclass(frozen=True)
class Sight:
    reachable: tuple[tuple[str, ...], ...]  # each card's UUID, and those of its instances
    granted: tuple[str, ...]  # by aliquot, to this container
    variable: str | None  # NVIDIA_VISIBLE_DEVICES
    trusting_config: str = ""  # of a runtime on this machine that takes that variable from any pod


@dataclass(frozen=True)
class Surface:
    is_tenant: bool
    user: int
    device_nodes: tuple[str, ...]
    capabilities: tuple[str, ...] | None  # the ones that matter here; None if they are hidden
    seccomp: int | None
    sandbox: str


@dataclass(frozen=True)
class Parameters:
    """Of NVIDIA's kernel module."""

    path: str
    values: dict[str, str]
    problem: str = ""


@dataclass(frozen=True)
class Facts:
    simulated: bool
    target: Target
    residue: Residue
    on_chip: OnChip
    rotation: Rotation
    limits: Limits
    sight: Sight
    surface: Surface
    parameters: Parameters


@dataclass(frozen=True)
class Stranger:
    """A pod that asked for no GPU, and set NVIDIA_VISIBLE_DEVICES=all."""

    cards: int = 0
    problem: str = ""
