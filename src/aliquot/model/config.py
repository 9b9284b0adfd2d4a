"""The platform team's settings. The comment above a key is its entry in the manual."""

import re
from collections.abc import Iterable
from fractions import Fraction
from itertools import combinations
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from aliquot.model.errors import BadInputError
from aliquot.model.grant import GUARD_TOLERANCE_MIB
from aliquot.model.inventory import Oversell
from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import PREFIX
from aliquot.model.quantity import LARGEST_SLICE_MIB, MIB, SMALLEST_SLICE_MIB, parse_quantity
from aliquot.model.request import MOST_REPLICAS

POOL_TAINT = PREFIX + "pool"
MOST_POOLS = 64

_WORD = "[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_LABEL = re.compile(f"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_WORD}=({_WORD})?")

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
Policy = Literal["pack", "binpack", "spread"]


class Settings(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    rename="camel",
    forbid_unknown_fields=True,
):
    """A mapping that people write, in which an unknown key is a mistake."""


class Toleration(Settings, frozen=True, kw_only=True):
    key: str = ""
    operator: Literal["", "Exists", "Equal"] = ""
    value: str = ""
    effect: Effect | Literal[""] = ""
    toleration_seconds: int | None = None

    def as_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))


class Taint(Settings, frozen=True, kw_only=True):
    key: Annotated[str, Meta(min_length=1)]
    value: str = ""
    effect: Effect

    def keeps_off(self, tolerations: Iterable[Toleration]) -> bool:
        return self.effect != "PreferNoSchedule" and not any(
            toleration.effect in ("", self.effect)
            and toleration.key in ("", self.key)
            and (toleration.operator == "Exists" or toleration.value == self.value)
            for toleration in tolerations
        )


class Pool(Settings, frozen=True, kw_only=True):
    """Alike nodes that an autoscaler adds and removes."""

    name: Annotated[str, Meta(pattern="^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]
    labels: dict[str, str]
    model: Annotated[str, Meta(min_length=1)]
    memory_mib: Annotated[int, Meta(ge=SMALLEST_SLICE_MIB, le=LARGEST_SLICE_MIB)] = msgspec.field(
        name="memoryMiB"
    )
    gpus_per_node: Annotated[int, Meta(ge=1, le=64)] = 1
    max_nodes: Annotated[int, Meta(ge=0)] | None = None
    cpu: str | float | None = None
    memory: str | float | None = None
    taints: tuple[Taint, ...] = ()
    # What NVIDIA's config makes of each card.
    replicas: Annotated[int, Meta(ge=1, le=MOST_REPLICAS)] = 1
    resource: Literal["nvidia.com/gpu", "nvidia.com/gpu.shared"] = "nvidia.com/gpu"

    def __post_init__(self) -> None:
        if not self.labels:
            raise ValueError("its labels are empty; name one that only this pool's nodes have")
        for label in (f"{key}={value}" for key, value in self.labels.items()):
            if not _LABEL.fullmatch(label):
                raise ValueError(
                    f"no node can have the label {label!r}; copy it from "
                    "`kubectl get nodes --show-labels`"
                )
        try:
            capacity = self.capacity
        except BadInputError as error:
            raise ValueError(f"its cpu or memory cannot be read: {error}") from error
        if capacity.get("memory", MIB) < MIB:
            raise ValueError("its memory is under 1Mi; give it a unit, as in 64Gi")

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def capacity(self) -> dict[str, Fraction]:
        amounts = {"cpu": self.cpu, "memory": self.memory}
        return {key: parse_quantity(each) for key, each in amounts.items() if each is not None}


class Config(Settings, frozen=True, kw_only=True, cache_hash=True):
    # With `labelled`, vendors' keys are served only in namespaces with the label
    # `aliquot.dev/managed=true`. aliquot's own keys are served in either case. The chart sets
    # `labelled`.
    scope: Literal["all", "labelled"] = "all"
    # aliquot never touches these namespaces, or its own.
    exempt_namespaces: tuple[str, ...] = ("kube-system", "gpu-operator")
    # How `nvidia.com/gpu` is served: as enforced slices, only booked, or not at all.
    nvidia_gpu: Literal["isolate", "schedule-only", "ignore"] = "isolate"
    # The unit of `aliyun.com/gpu-mem`.
    aliyun_memory_unit: Literal["GiB", "MiB"] = "GiB"
    # Lets slices with and without a compute share use one card.
    mix_isolation_modes: bool = False
    # `pack` strands the least GPU, `binpack` takes the fullest card and `spread` the emptiest.
    placement: Policy = "pack"
    # With `labelled`, only namespaces with the label `aliquot.dev/access=granted` get GPUs.
    access: Literal["open", "labelled"] = "open"
    # Ends that refusal, and should say whom to ask. By default it says how to set the label.
    access_message: str = ""
    # These are added to GPU pods.
    tolerations: tuple[Toleration, ...] = (
        Toleration(key=NVIDIA_GPU, operator="Exists", effect="NoSchedule"),
    )
    # aliquot takes over the GPU pods, and the members of gangs, that name one of these schedulers.
    adopt_schedulers: tuple[str, ...] = (
        "default-scheduler",
        "*user-scheduler",
        "volcano",
        "kai-scheduler",
        "runai-scheduler",
        "hami-scheduler",
        "scheduler-plugins-scheduler",
    )
    # With `observe` the guard only reports. The default is that under `guardOnly`, else `enforce`.
    guard: Literal["enforce", "observe"] | None = None
    # By how much any container may be over its slice while its card has that much free.
    guard_tolerance_mib: Annotated[int, Meta(ge=0)] = msgspec.field(
        default=GUARD_TOLERANCE_MIB, name="guardToleranceMiB"
    )
    # With `burst`, a compute share may also use GPU time that nobody else wants.
    compute: Literal["cap", "burst"] = "cap"
    # How many times a card's memory may be booked by slices that can be
    # [parked](../users/parking.md).
    oversell: Oversell = 1.0
    # Says that [Kueue](../admin/kueue.md) has aliquot's settings, so queued Jobs of any form count.
    kueue: bool = False
    # Says that Kubernetes 1.34 or 1.35 has the alpha gate that [claims](../users/claims.md) need,
    # and turns it on in aliquot's scheduler.
    dra_alpha: bool = False
    # The node pools that [an autoscaler](../admin/autoscalers.md) may grow for waiting pods.
    pools: Annotated[tuple[Pool, ...], Meta(max_length=MOST_POOLS)] = ()

    def __post_init__(self) -> None:
        names = [pool.name for pool in self.pools]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two pools have the name {twice[0]}; rename one")
        for first, later in combinations(self.pools, 2):
            if first.labels.items() <= later.labels.items():
                raise ValueError(
                    f"the nodes of pool {later.name} would all count for pool {first.name}; "
                    f"give {first.name} a label that they lack"
                )
        ours = Toleration(key=POOL_TAINT, operator="Exists")
        if self.pools and ours not in self.tolerations:
            msgspec.structs.force_setattr(self, "tolerations", (*self.tolerations, ours))

    def exempting(self, namespace: str) -> "Config":
        exempt = tuple(dict.fromkeys((*self.exempt_namespaces, namespace)))
        return msgspec.structs.replace(self, exempt_namespaces=exempt)
