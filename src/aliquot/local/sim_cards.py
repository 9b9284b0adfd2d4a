"""The cards that `--gpu MODEL[:MIB]` describes."""

import re
from typing import NamedTuple

from aliquot.model.errors import BadInputError
from aliquot.model.mig import Profile, Shape, parse_layout, usual_shapes
from aliquot.model.quantity import LARGEST_SLICE_MIB

LONGEST_NAME_BYTES = 95
EMPTY = "empty"  # in MIG mode, and without instances

# Total and reserved MiB, as users' cards report them. The first match wins.
_TYPICAL_RESERVE_MIB = 400
_KNOWN = (
    (r"\bT4\b", 15360, 388),
    (r"\bV100\b", 16384, _TYPICAL_RESERVE_MIB),
    (r"\bA10G\b", 23028, 435),
    (r"\bA30\b", 24576, 318),
    (r"\bA100\b.*\b80", 81920, 869),
    (r"\bA100\b", 40960, _TYPICAL_RESERVE_MIB),
    (r"\bL40S\b", 46068, _TYPICAL_RESERVE_MIB),
    (r"\bH100\b", 81559, _TYPICAL_RESERVE_MIB),
    (r"\bH200\b", 143771, _TYPICAL_RESERVE_MIB),
    (r"\bGB10\b", 122570, 0),
    (r"", 16384, _TYPICAL_RESERVE_MIB),
)


class SimulatedCard(NamedTuple):
    model: str
    total_mib: int
    reserved_mib: int = 0
    instances: tuple[Profile, ...] = ()
    shapes: tuple[Shape, ...] = ()  # of those that can be made

    def as_vgpu(self) -> "SimulatedCard":
        """The hypervisor keeps some of the memory."""
        if self.instances or self.shapes:
            raise BadInputError("a vGPU's guest has no MIG; remove --mig")
        return self._replace(total_mib=self.total_mib - self.total_mib // 12)

    def with_mig(self, profiles: str) -> "SimulatedCard":
        if profiles == EMPTY:
            return self._replace(
                instances=(), shapes=tuple(usual_shapes(self.model, self.total_mib))
            )
        layout = parse_layout(profiles.split(","), self.total_mib)
        return self._replace(instances=tuple(layout), shapes=())


def parse_card(text: str) -> SimulatedCard:
    model, colon, size = text.rpartition(":") if ":" in text else (text, "", "")
    model = model.strip()
    if not model or not model.isprintable() or len(model.encode()) > LONGEST_NAME_BYTES:
        raise BadInputError(
            f"{text!r} needs a model name of one line and up to {LONGEST_NAME_BYTES} bytes, "
            "as in A30 or 'NVIDIA A30:24258'"
        )
    if not colon:
        total, reserved = next(sizes for name, *sizes in _KNOWN if re.search(name, model, re.I))
        return SimulatedCard(model, total, reserved)
    if not re.fullmatch(r"[0-9]{1,9}", size.strip()) or not 0 < int(size) <= LARGEST_SLICE_MIB:
        raise BadInputError(
            f"{size!r} is not a card's size; write whole MiB with no unit, as in '{model}:24258'"
        )
    return SimulatedCard(model, int(size))
