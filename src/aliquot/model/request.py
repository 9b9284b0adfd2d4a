"""What a pod's containers want, whichever syntax they used."""

from typing import Annotated, Literal

from msgspec import Meta, field

from aliquot.model.codec import Value
from aliquot.model.grant import MAX_GPUS
from aliquot.model.quantity import LARGEST_SLICE_MIB, SMALLEST_SLICE_MIB

# A plain init container runs alone, beside only the sidecars that started before it.
Role = Literal["init", "sidecar", "main"]


class Ask(Value, frozen=True, kw_only=True):
    """Memory and compute are for each GPU. With no memory given, the GPUs are whole."""

    gpus: Annotated[int, Meta(ge=1, le=MAX_GPUS)] = 1
    memory_mib: Annotated[int, Meta(ge=SMALLEST_SLICE_MIB, le=LARGEST_SLICE_MIB)] | None = field(
        default=None, name="memoryMiB"
    )
    memory_thousandths: Annotated[int, Meta(ge=1, le=999)] | None = None
    compute_percent: Annotated[int, Meta(ge=1, le=100)] | None = None

    @property
    def whole(self) -> bool:
        return self.memory_mib is None and self.memory_thousandths is None

    def memory_on(self, usable_mib: int) -> int:
        if self.memory_thousandths is not None:
            share = usable_mib * self.memory_thousandths // 1000
            return share - share % SMALLEST_SLICE_MIB
        return usable_mib if self.memory_mib is None else self.memory_mib

    def __str__(self) -> str:
        if self.whole:
            return "a whole GPU" if self.gpus == 1 else f"{self.gpus} whole GPUs"
        text = f"{self.memory_mib} MiB"
        if self.memory_thousandths is not None:
            text = f"{self.memory_thousandths / 1000:g} of a GPU"
        if self.compute_percent is not None:
            text += f" and {self.compute_percent}% compute"
        return text if self.gpus == 1 else f"{text} on each of {self.gpus} GPUs"


class ContainerRequest(Value, frozen=True, kw_only=True):
    name: str
    role: Role = "main"
    form: str
    ask: Ask
    enforced: bool = True


class Request(Value, frozen=True, kw_only=True):
    """Lists the GPU containers in the order in which they start."""

    containers: Annotated[tuple[ContainerRequest, ...], Meta(min_length=1)]
