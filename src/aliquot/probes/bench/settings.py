"""What to measure."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Report = dict[str, Any]

ALONE, TIME_SLICING, SLICES, MPS = "alone", "time-slicing", "slices", "mps"
MODES = (TIME_SLICING, SLICES, MPS)

COMPUTE, BANDWIDTH, LATENCY = "compute", "bandwidth", "latency"
BUILT_IN = (COMPUTE, BANDWIDTH, LATENCY)
COMMAND = "command"


class Settings(NamedTuple):
    """It travels to a pod as JSON."""

    tenants: Sequence[int] = (2, 4)
    modes: Sequence[str] = MODES
    workloads: Sequence[str] = BUILT_IN
    command: Sequence[str] = ()
    step: str | None = None
    seconds: float = 2.0
    warm_up: float = 0.5
    repeats: int = 3
    timeout: float = 300.0
    burst: bool = False
    gpu: str | None = None
    allow_busy: bool = False


class Share(NamedTuple):
    """One tenant's equal part of a card."""

    memory_mib: int
    percent: int


def share_of(usable_mib: int, tenants: int) -> Share:
    return Share(usable_mib // tenants, 100 // tenants)
