"""How a running container's size changes. Each of the three annotations has one writer.

The owner wishes (`resize`), `control` books and grants (`resized`), and the agent puts that in
force and says how much the container still holds (`in-force`). A booking rises before the grant,
and falls only on the agent's word.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, field, structs

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import Value
from aliquot.model.conditions import Condition
from aliquot.model.errors import BadInputError
from aliquot.model.parking import Parking
from aliquot.model.quantity import LARGEST_SLICE_MIB, parse_slice_mib
from aliquot.model.validation import suggestion

Mib = Annotated[int, Meta(ge=0, le=LARGEST_SLICE_MIB)]

RESIZE_PENDING = "ResizePending"  # It waits, and is granted once it can be.
RESIZE_REFUSED = "ResizeRefused"
LONGEST_WISH = 16 << 10
_EXAMPLE = '8Gi, or {"NAME": {"memory": "8Gi", "compute": 50}}'


class Obstacle(StrEnum):
    NO_ROOM = "NoRoom"
    OVER_QUOTA = "OverQuota"
    MIXED_MODES = "MixedModes"
    OLD_LIMITER = "OldLimiter"


class Size(Value, frozen=True, kw_only=True):
    """On each of a container's cards."""

    memory_mib: Annotated[int, Meta(ge=1, le=LARGEST_SLICE_MIB)] = field(name="memoryMiB")
    compute_percent: Annotated[int, Meta(ge=1, le=100)] | None = None

    @classmethod
    def of(cls, piece: Slice) -> "Size":
        return cls(memory_mib=piece.memory_mib, compute_percent=piece.compute_percent)

    def covering(self, other: "Size") -> "Size":
        compute = max(self.compute_percent or 0, other.compute_percent or 0) or None
        return Size(memory_mib=max(self.memory_mib, other.memory_mib), compute_percent=compute)

    def with_memory(self, memory_mib: int) -> "Size":
        return structs.replace(self, memory_mib=memory_mib)

    def __str__(self) -> str:
        compute = f" and {self.compute_percent}% compute" if self.compute_percent else ""
        return f"{self.memory_mib} MiB{compute}"


class Granted(Value, frozen=True, kw_only=True):
    """What `control` has decided for one container."""

    generation: int = 0  # rises whenever `size` changes
    size: Size  # what the limiter is to allow
    booked: Size  # never less than `size`
    floor_mib: Mib = field(name="floorMiB")  # the memory that it has without growing by itself
    wished: Size  # the owner's wish that this answers
    condition: Condition | None = None  # why that wish is not granted
    answered: int = 0  # the last `Held.asked` that has been granted or turned down

    @classmethod
    def as_assigned(cls, piece: Slice) -> "Granted":
        size = Size.of(piece)
        return cls(size=size, booked=size, floor_mib=size.memory_mib, wished=size)


class Resized(Value, frozen=True, kw_only=True):
    containers: dict[str, Granted] = {}

    def booked_in(self, assigned: Assignment) -> Assignment:
        slices = (
            _sized(piece, self.containers[piece.container].booked)
            if piece.container in self.containers
            else piece
            for piece in assigned.slices
        )
        return structs.replace(assigned, slices=tuple(slices))


class Held(Value, frozen=True, kw_only=True):
    """What the agent says of one container."""

    generation: int = 0  # of the `Granted` that is in force
    # The most that the guard lets it hold. Within one generation this only falls.
    memory_mib: Mib = field(name="memoryMiB")
    wants_mib: Mib = field(default=0, name="wantsMiB")  # under `grow-to`: the size that it needs
    asked: int = 0  # rises whenever `wants_mib` does
    refusal: Condition | None = None  # why its size cannot change


class InForce(Value, frozen=True, kw_only=True):
    """Only for pods that use any of this. `control` changes no container that is not listed."""

    containers: dict[str, Held] = {}
    is_idle: bool = field(default=False, name="idle")  # for longer than its `reclaim-after`
    parking: dict[str, Parking] = {}  # by container, under `park-after`


class Elastic(NamedTuple):
    """A pod's three annotations, read at one `resourceVersion`."""

    version: str
    assigned: Assignment  # as it was bound
    wish: str = ""
    resized: Resized = Resized()
    in_force: InForce = InForce()

    def granted(self, container: str) -> Granted:
        known = self.resized.containers.get(container)
        return known or Granted.as_assigned(self.assigned.of(container)[0])


class _Wish(msgspec.Struct, forbid_unknown_fields=True):
    memory: str | int | None = None
    compute: Annotated[int, Meta(ge=1, le=100)] | None = None


def read_wish(text: str, assigned: Assignment) -> dict[str, Size]:
    """By container. Whatever it leaves out is as the pod first asked."""
    slices: dict[str, list[Slice]] = {}
    for piece in assigned.slices:
        slices.setdefault(piece.container, []).append(piece)
    sizes = {}
    for name, wish in _wishes(text.strip(), list(slices)).items():
        if name not in slices:
            fix = suggestion(name, tuple(slices))
            raise BadInputError(f"no container with a GPU is called {name[:63]!r}; {fix}")
        if problem := why_fixed(slices[name]):
            raise BadInputError(f"container {name} cannot be resized: {problem}")
        first = slices[name][0]
        memory_mib = first.memory_mib if wish.memory is None else parse_slice_mib(wish.memory)
        card_mib = min(piece.card_mib or LARGEST_SLICE_MIB for piece in slices[name])
        if memory_mib > card_mib:
            raise BadInputError(
                f"container {name} is on a card of {card_mib} MiB, and cannot change cards; "
                "ask for less, or create a new pod"
            )
        compute = wish.compute or first.compute_percent
        sizes[name] = Size(memory_mib=memory_mib, compute_percent=compute)
    return sizes


def write_wish(sizes: Mapping[str, Size]) -> str:
    wishes = {
        name: {"memory": f"{size.memory_mib}Mi"}
        | ({"compute": size.compute_percent} if size.compute_percent else {})
        for name, size in sizes.items()
    }
    return msgspec.json.encode(wishes).decode()


def why_fixed(slices: Sequence[Slice]) -> str | None:
    """For the slices of one container."""
    if any(piece.place or piece.uuid.startswith("MIG-") for piece in slices):
        return "it has a MIG instance, whose size the hardware fixes"
    if any(piece.whole for piece in slices):
        return "it has a whole card, which no limiter holds"
    if any(piece.mps for piece in slices):
        return "it runs under MPS, which fixes a client's limits at its start"
    if not all(piece.enforced for piece in slices):
        return "its slice is not enforced, so nothing would hold it to a new size"
    if len(set(map(Size.of, slices))) > 1:
        return "its slices on different cards have different sizes"
    return None


def _wishes(text: str, names: list[str]) -> dict[str, _Wish]:
    if len(text) > LONGEST_WISH:
        raise BadInputError(f"it may have at most {LONGEST_WISH} characters; write {_EXAMPLE}")
    if not text:
        return {}
    if text.startswith("{"):
        try:
            return msgspec.json.decode(text, type=dict[str, _Wish])
        except (msgspec.DecodeError, UnicodeError) as error:
            raise BadInputError(f"{error!s:.200}; write {_EXAMPLE}") from error
    if len(names) > 1:
        raise BadInputError(
            f'several containers have a GPU; write {{"{names[0]}": {{"memory": "8Gi"}}}}'
        )
    return {names[0]: _Wish(memory=text)}


def _sized(piece: Slice, size: Size) -> Slice:
    if Size.of(piece) == size:
        return piece
    return structs.replace(
        piece,
        memory_mib=size.memory_mib,
        compute_percent=size.compute_percent,
        assigned_mib=piece.memory_mib,
    )
