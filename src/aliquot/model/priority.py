"""A PriorityClass."""

from typing import NamedTuple

from aliquot.model.podspec import View
from aliquot.model.validation import convert


class PriorityClass(NamedTuple):
    value: int = 0
    may_preempt: bool = True
    is_default: bool = False


class _Written(View, kw_only=True):
    value: int = 0
    preemption_policy: str = ""
    global_default: bool = False


def parse_priority_class(raw: object) -> PriorityClass:
    written = convert(raw, _Written)
    return PriorityClass(
        written.value, written.preemption_policy != "Never", written.global_default
    )
