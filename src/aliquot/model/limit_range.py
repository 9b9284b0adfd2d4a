"""What a LimitRange says about GPUs."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from msgspec import field

from aliquot.model.keys import FAMILIES
from aliquot.model.names import PREFIX
from aliquot.model.podspec import View, amount_of
from aliquot.model.validation import convert

# Kubernetes stores an item of a type with a domain, and passes over it. Those of ours have PREFIX.
TYPES = ("Container", "Pod")


class Rule(NamedTuple):
    type: str
    section: str  # min, max or default
    key: str
    amount: Fraction
    text: str  # the amount as it is written

    @property
    def is_ours(self) -> bool:
        return self.type.startswith(PREFIX)

    @property
    def is_for_pod(self) -> bool:
        return self.type.endswith("Pod")


class Item(View, kw_only=True):
    type: str
    default_request: dict[str, Any] = {}
    default: dict[str, Any] = {}
    max: dict[str, Any] = {}
    min: dict[str, Any] = {}


class _Spec(View, kw_only=True):
    limits: list[Item] = []


class _LimitRange(View, kw_only=True):
    spec: _Spec = field(default_factory=_Spec)


def items_of(raw: object) -> list[Item]:
    return convert(raw, _LimitRange).spec.limits


def gpu_rules(raw: object) -> Iterator[Rule]:
    for index, item in enumerate(items_of(raw)):
        sections = {"min": item.min, "max": item.max, "default": item.default}
        for section, amounts in sections.items() if item.type.removeprefix(PREFIX) in TYPES else ():
            for key in (key for key in amounts if key.startswith((PREFIX, *FAMILIES))):
                amount = amount_of(amounts, key, ("spec", "limits", index, section))
                yield Rule(item.type, section, key, amount, str(amounts[key]))
