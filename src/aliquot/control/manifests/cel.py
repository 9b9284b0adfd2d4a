"""Writes conditions on pods in CEL, for the API server to evaluate."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from aliquot.admission import bypass
from aliquot.model.variables import DRIVER_LIMIT, VISIBLE_DEVICES


def text(value: str) -> str:
    return json.dumps(value)


def any_of(*conditions: str) -> str:
    return f"({' || '.join(conditions) or 'false'})"


def is_one_of(values: Iterable[str], subject: str = "k") -> str:
    return f"({subject} in {json.dumps(list(dict.fromkeys(values)))})"


def starts_with(prefixes: Iterable[str]) -> str:
    return any_of(*(f"k.startsWith({text(prefix)})" for prefix in prefixes))


def changes_only(mapping: str, condition: str) -> str:
    """`mapping` is a path in the object, and `condition` is on its key `k`."""
    new, old = (f"{root}.{mapping}.orValue({{}})" for root in ("object", "oldObject"))
    return f"[{new}, {old}].all(m, m.all(k, {condition} || {new}[?k] == {old}[?k]))"


def names_cdi_devices() -> str:
    """A condition on an annotation's key `k`."""
    return any_of(starts_with(bypass.CDI_PREFIXES), is_one_of([bypass.NVIDIA_CDI_DOMAIN]))


class PodText(NamedTuple):
    """A pod or a template, by its expression."""

    root: str
    container_lists: tuple[str, ...] = ("containers", "initContainers")

    @property
    def annotations(self) -> str:
        return f"{self.root}.?metadata.?annotations.orValue({{}})"

    def has_annotation(self, condition: str) -> str:
        """`condition` is on its key `k`."""
        return f"{self.annotations}.exists(k, {condition})"

    def has_key(self, condition: str) -> str:
        """`condition` is on the key `k` of the resource list `m`."""
        lists = ", ".join(f"c.?resources.?{part}.orValue({{}})" for part in ("limits", "requests"))
        return self._has_container(f"[{lists}].exists(m, m.exists(k, {condition}))")

    def has_variable(self, condition: str) -> str:
        """`condition` is on the entry `v` of `env`."""
        return self._has_container(f"c.?env.orValue([]).exists(v, {condition})")

    def bypasses(self) -> dict[str, str]:
        """By their keys in `bypass.PROBLEMS`."""
        harmless = is_one_of(bypass.NO_DEVICES, "v.?value.orValue('')")
        is_device_mount = f"d.mountPath.contains({text(bypass.DEVICE_MOUNTS)})"
        return {
            VISIBLE_DEVICES: self.has_variable(
                f"v.name == {text(VISIBLE_DEVICES)} && (has(v.valueFrom) || !{harmless})"
            ),
            DRIVER_LIMIT: self.has_variable(f"v.name == {text(DRIVER_LIMIT)}"),
            bypass.CDI_PREFIX: self.has_annotation(names_cdi_devices()),
            bypass.DEVICE_MOUNTS: self._has_container(
                f"c.?volumeMounts.orValue([]).exists(d, {is_device_mount})"
            ),
        }

    def _has_container(self, condition: str) -> str:
        lists = (f"{self.root}.?spec.?{name}.orValue([])" for name in self.container_lists)
        return f"({' + '.join(lists)}).exists(c, {condition})"
