"""The platform team's settings. The comment above a key is its entry in the manual."""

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
        Toleration(key="nvidia.com/gpu", operator="Exists", effect="NoSchedule"),
    )
    # aliquot takes over the GPU pods that name one of these schedulers.
    adopt_schedulers: tuple[str, ...] = (
        "default-scheduler",
        "*user-scheduler",
        "volcano",
        "kai-scheduler",
        "runai-scheduler",
        "hami-scheduler",
    )
    # With `observe` the guard only reports. The default is that under `guardOnly`, else `enforce`.
    guard: Literal["enforce", "observe"] | None = None
    # By how much any container may be over its slice while its card has that much free.
    guard_tolerance_mib: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(
        default=GUARD_TOLERANCE_MIB, name="guardToleranceMiB"
    )
    # With `burst`, a compute share may also use GPU time that nobody else wants.
    compute: Literal["cap", "burst"] = "cap"

    def exempting(self, namespace: str) -> "Config":
        exempt = tuple(dict.fromkeys((*self.exempt_namespaces, namespace)))
        return msgspec.structs.replace(self, exempt_namespaces=exempt)
