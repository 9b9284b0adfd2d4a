"""What a pod's containers want, whichever syntax they used."""

import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Annotated, Literal

from msgspec import Meta, field, structs

from aliquot.model.codec import Value
from aliquot.model.keys import MIG_PREFIX, NVIDIA_GPU
from aliquot.model.quantity import LARGEST_SLICE_MIB, SMALLEST_SLICE_MIB
from aliquot.model.trust import UNLABELLED

# A plain init container runs alone, beside only the sidecars that started before it.
Role = Literal["init", "sidecar", "main"]

MILLION = 1_000_000
MOST_REPLICAS = 1000
WHOLE_CARD = 1000  # in thousandths

_DESIGNATION = re.compile(r"[a-z][0-9]+[a-z]?")  # such as L4, H20 or A10G
_BRANDS = re.compile(r"^((nvidia|tesla|geforce) )+")


class Ask(Value, frozen=True, kw_only=True):
    """Memory and compute are for each GPU. With no memory given, the GPUs are whole.

    With an `offer`, `gpus` counts whatever a node's config makes of that name.
    """

    gpus: Annotated[int, Meta(ge=1, le=MOST_REPLICAS)] = 1
    memory_mib: Annotated[int, Meta(ge=SMALLEST_SLICE_MIB, le=LARGEST_SLICE_MIB)] | None = field(
        default=None, name="memoryMiB"
    )
    memory_thousandths: Annotated[int, Meta(ge=1, le=999)] | None = None  # down to 128 MiB
    memory_millionths: Annotated[int, Meta(ge=1, le=MILLION)] | None = None  # down to 1 MiB
    compute_percent: Annotated[int, Meta(ge=1, le=100)] | None = None
    offer: str = ""
    # When a slice becomes its whole card. The memory is then the least that the card must have.
    takes_card: Literal["never", "always", "when-full"] = "never"
    selectors: tuple[str, ...] = ()  # of a claim, in CEL

    @property
    def share(self) -> Fraction | None:
        if self.memory_thousandths is not None:
            return Fraction(self.memory_thousandths, 1000)
        return None if self.memory_millionths is None else Fraction(self.memory_millionths, MILLION)

    @property
    def is_sized(self) -> bool:
        return self.memory_mib is not None or self.share is not None

    def memory_on(self, usable_mib: int) -> int:
        if self.memory_thousandths is not None:
            share = usable_mib * self.memory_thousandths // 1000
            return share - share % SMALLEST_SLICE_MIB
        if self.memory_millionths is not None:
            return usable_mib * self.memory_millionths // MILLION
        return usable_mib if self.memory_mib is None else self.memory_mib

    def __str__(self) -> str:
        if self.offer:
            return f"{self.gpus} {self.offer}"
        if not self.is_sized:
            return "a whole GPU" if self.gpus == 1 else f"{self.gpus} whole GPUs"
        text = f"{self.memory_mib} MiB"
        if self.share is not None:
            text = "all the memory" if self.share == 1 else f"{float(self.share):g} of a GPU"
        if self.compute_percent is not None:
            text += f" and {self.compute_percent}% compute"
        return text if self.gpus == 1 else f"{text} on each of {self.gpus} GPUs"

    @property
    def meaning(self) -> tuple[object, ...]:
        offer = "" if self.offer == NVIDIA_GPU else self.offer
        return self.gpus, self.memory_mib, self.share, self.compute_percent, offer


class ContainerRequest(Value, frozen=True, kw_only=True):
    name: str
    role: Role = "main"
    form: str
    ask: Ask
    enforced: bool = True
    schedule_only: bool = False
    park_after_seconds: Annotated[int, Meta(ge=1)] | None = None  # in all of a pod's, or in none


class Choice(Value, frozen=True, kw_only=True, cache_hash=True):
    """Which cards a pod accepts and prefers."""

    models: tuple[str, ...] = ()
    not_models: tuple[str, ...] = ()
    # Those names in the two lists that were a card's whole model when the pod was admitted.
    whole_models: tuple[str, ...] = ()
    uuids: tuple[str, ...] = ()
    not_uuids: tuple[str, ...] = ()
    one_numa_node: bool = False
    mig: bool = False
    own_shm: bool = False  # a container with a GPU mounts something at /dev/shm
    node_policy: Literal["binpack", "spread"] | None = None
    card_policy: Literal["binpack", "spread"] | None = None

    def names(self, name: str, model: str) -> bool:
        """Whether a name in one of the lists means this model."""
        return (is_whole_model if name in self.whole_models else _is_part_of)(name, model)

    def of_kinds(self) -> "Choice":
        """Without the UUIDs, which tell cards apart and not kinds of card."""
        return (
            structs.replace(self, uuids=(), not_uuids=()) if self.uuids or self.not_uuids else self
        )


class Request(Value, frozen=True, kw_only=True, cache_hash=True):
    """Lists the GPU containers in the order in which they start."""

    containers: Annotated[tuple[ContainerRequest, ...], Meta(min_length=1)]
    choice: Choice = Choice()
    trust_domain: str = UNLABELLED  # its namespace's, when the pod was made
    grow_to_mib: Annotated[int, Meta(ge=1, le=LARGEST_SLICE_MIB)] | None = field(
        default=None, name="growToMiB"
    )
    reclaim_after_seconds: Annotated[int, Meta(ge=1)] | None = None
    queued: bool = False  # Kueue has charged these sizes, and would not hear of larger ones

    @property
    def parks(self) -> bool:
        return bool(self.containers[0].park_after_seconds)

    @property
    def wants_mig(self) -> bool:
        return self.choice.mig or any(c.ask.offer.startswith(MIG_PREFIX) for c in self.containers)

    def in_domain(self, domain: str) -> "Request":
        return structs.replace(self, trust_domain=domain)


def is_whole_model(name: str, model: str) -> bool:
    return _BRANDS.sub("", _plain(name)) == _BRANDS.sub("", _plain(model))


def _is_part_of(name: str, model: str) -> bool:
    """Any part will do, but one that begins or ends with a designation must not cut a word."""
    words = _plain(name).split(" ")
    before, after = (" " * bool(_DESIGNATION.fullmatch(word)) for word in (words[0], words[-1]))
    return before + " ".join(words) + after in f" {_plain(model)} "


def _plain(text: str) -> str:
    """Feature labels write a model with hyphens, and people copy it from there."""
    return " ".join(text.lower().replace("-", " ").split())


def peak(amounts: Iterable[tuple[Role, Fraction]]) -> Fraction:
    """The most that containers, given in starting order, need at one time."""
    running = most = Fraction(0)
    for role, amount in amounts:
        most = max(most, running + amount)
        running += amount if role != "init" else 0
    return most
