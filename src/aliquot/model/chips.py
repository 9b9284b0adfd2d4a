"""How large a model's chip is, and so what a CUDA context takes on it.

`aliquot run` imports this, so it keeps to the parts of the standard library that load quickly.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from aliquot.model.grant import CONTEXT_MIB, HEADROOM_MIB

Capability = tuple[int, int]

COMPUTE_SLICES = 7  # of a card in MIG mode


class Chip(NamedTuple):
    multiprocessors: int
    capability: Capability

    @classmethod
    def with_cores(cls, cores: int, capability: Capability) -> "Chip":
        return cls(cores // (64 if (7, 0) <= capability <= (8, 0) else 128), capability)

    @property
    def threads_per_multiprocessor(self) -> int:
        major, minor = self.capability
        return 1024 if (major, minor) == (7, 5) else 1536 if major > 10 or minor > 5 else 2048

    @property
    def context_mib(self) -> int:
        """As `native/limiter/core/chip.c` estimates it; a test holds the two together."""
        mib = self.multiprocessors * self.threads_per_multiprocessor // 512
        return (mib + mib // 32 + 24) // 2 * 2

    def part(self, compute_slices: int) -> "Chip":
        """Of a MIG instance."""
        if compute_slices >= COMPUTE_SLICES:
            return self
        return self._replace(
            multiprocessors=max(1, self.multiprocessors // COMPUTE_SLICES) * compute_slices
        )


# From NVIDIA's data sheets. The first match wins.
_KNOWN = (
    ("V100S?", 80, (7, 0)),
    ("T4", 40, (7, 5)),
    ("A30", 56, (8, 0)),
    ("A[18]00", 108, (8, 0)),
    ("A10G", 80, (8, 6)),
    ("A10", 72, (8, 6)),
    ("A40|A6000", 84, (8, 6)),
    ("3090", 82, (8, 6)),
    ("L4", 58, (8, 9)),
    ("L40S?", 142, (8, 9)),
    ("4090", 128, (8, 9)),
    (r"H[18]00\W+PCIe", 114, (9, 0)),
    ("H[128]00|GH200", 132, (9, 0)),
    ("H20", 78, (9, 0)),
    ("G?B200", 148, (10, 0)),
    ("5090", 170, (12, 0)),
    (r"PRO\W6000", 188, (12, 0)),
    ("GB10", 48, (12, 1)),
)


@lru_cache
def chip_of(model: str) -> Chip | None:
    known = (Chip(n, kind) for name, n, kind in _KNOWN if re.search(rf"\b({name})\b", model, re.I))
    return next(known, None)


def context_mib_of(chip: Chip | None) -> int:
    return chip.context_mib if chip else CONTEXT_MIB


def why_too_small(memory_mib: int, context_mib: int, model: str = "") -> str | None:
    if memory_mib >= (needed_mib := context_mib + HEADROOM_MIB):
        return None
    return (
        f"{memory_mib} MiB has no room for a CUDA context{f' on {model}' if model else ''}, "
        f"which needs {needed_mib} MiB; ask for more"
    )
