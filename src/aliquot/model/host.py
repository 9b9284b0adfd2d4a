"""CPU and main memory, as far as they decide whether a node's GPUs can still be used."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from aliquot.model.quantity import MIB

_PLENTY = 10**12


class Host(NamedTuple):
    cpu_milli: int = 0
    memory_mib: int = 0

    @classmethod
    def of(cls, amounts: Mapping[str, Fraction], unlisted: int = 0) -> "Host":
        """From Kubernetes' names and units."""
        cpu, memory = amounts.get("cpu"), amounts.get("memory")
        return cls(
            unlisted if cpu is None else min(_PLENTY, _rounded(cpu, 1000, 1)),
            unlisted if memory is None else min(_PLENTY, _rounded(memory, 1, MIB)),
        )

    @classmethod
    def of_node(cls, capacity: Mapping[str, Fraction]) -> "Host":
        """A node has enough of what is not listed."""
        return cls.of(capacity, _PLENTY)

    def plus(self, other: "Host", times: int = 1) -> "Host":
        return Host(
            self.cpu_milli + times * other.cpu_milli, self.memory_mib + times * other.memory_mib
        )


def _rounded(amount: Fraction, times: int, over: int) -> int:
    """Most amounts come out even, and whole numbers are far quicker than fractions."""
    whole, rest = divmod(amount.numerator * times, amount.denominator * over)
    return round(amount * times / over) if rest else whole


AMPLE = Host.of_node({})
