"""The platform team's settings."""

from typing import Annotated, Any, Literal

import msgspec

from aliquot.model.grant import GUARD_TOLERANCE_MIB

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


class Config(Settings, frozen=True, kw_only=True, cache_hash=True):
    scope: Literal["all", "labelled"] = "all"
    exempt_namespaces: tuple[str, ...] = ("kube-system", "gpu-operator")
    nvidia_gpu: Literal["isolate", "schedule-only", "ignore"] = "isolate"
    aliyun_memory_unit: Literal["GiB", "MiB"] = "GiB"
    mix_isolation_modes: bool = False
    placement: Policy = "pack"
    access: Literal["open", "labelled"] = "open"
    access_message: str = ""
    tolerations: tuple[Toleration, ...] = (
        Toleration(key="nvidia.com/gpu", operator="Exists", effect="NoSchedule"),
    )
    adopt_schedulers: tuple[str, ...] = (
        "default-scheduler",
        "*user-scheduler",
        "volcano",
        "kai-scheduler",
        "runai-scheduler",
        "hami-scheduler",
    )
    guard: Literal["enforce", "observe"] | None = None  # observe if it runs alone, else enforce
    guard_tolerance_mib: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(
        default=GUARD_TOLERANCE_MIB, name="guardToleranceMiB"
    )
    compute: Literal["cap", "burst"] = "cap"

    def exempting(self, namespace: str) -> "Config":
        exempt = tuple(dict.fromkeys((*self.exempt_namespaces, namespace)))
        return msgspec.structs.replace(self, exempt_namespaces=exempt)
