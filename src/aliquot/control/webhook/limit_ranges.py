"""Follows what the cluster's LimitRanges say about GPUs."""

from typing import NamedTuple

from aliquot.kube.client import Object, Selection
from aliquot.kube.metadata import problem_of
from aliquot.model.errors import BadInputError
from aliquot.model.limit_range import Rule, gpu_rules

LIMIT_RANGES = Selection("limitranges")


class LiveRange(NamedTuple):
    key: str
    rules: tuple[Rule, ...]
    problem: str = ""


def live_range(raw: Object) -> LiveRange:
    key = "{namespace}/{name}".format(**raw["metadata"])
    try:
        return LiveRange(key, tuple(gpu_rules(raw)))
    except BadInputError as error:
        return LiveRange(key, (), problem_of("LimitRange", raw, str(error), "it is passed over"))


class LimitRanges:
    def __init__(self) -> None:
        self._rules: dict[str, dict[str, tuple[Rule, ...]]] = {}  # by namespace and name

    def see(self, key: str, found: LiveRange | None) -> None:
        namespace, _, name = key.partition("/")
        rules = self._rules.pop(namespace, {}) | {name: found.rules if found else ()}
        if rules := {name: each for name, each in rules.items() if each}:
            self._rules[namespace] = rules

    def of(self, namespace: str) -> tuple[Rule, ...]:
        return tuple(rule for rules in self._rules.get(namespace, {}).values() for rule in rules)
