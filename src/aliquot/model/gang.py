"""Pods that start together or not at all, as each project marks them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from aliquot.model.errors import FieldError
from aliquot.model.podspec import field_at

# The scheduler must get through them all while the first one's bind still waits.
MOST_MEMBERS = 512

KUBERNETES = "scheduling.k8s.io"
VOLCANO = "scheduling.volcano.sh"
# By the key of a label or an annotation: the API group of the PodGroup that it names.
MARKS = {
    "scheduling.k8s.io/group-name": VOLCANO,
    "scheduling.volcano.sh/group-name": VOLCANO,
    "scheduling.x-k8s.io/pod-group": "scheduling.x-k8s.io",
    "pod-group.scheduling.sigs.k8s.io": "scheduling.sigs.k8s.io",
    "pod-group-name": "scheduling.run.ai",  # KAI's
    "pod-group.scheduling.sigs.k8s.io/name": "",  # It has none, and each pod states the size.
}
SIZE_MARK = "pod-group.scheduling.sigs.k8s.io/min-available"
API_GROUPS = frozenset({KUBERNETES, *MARKS.values()} - {""})

_LONGEST_NAME = 253
_SIZE_PATHS = ("spec", "minMember"), ("spec", "schedulingPolicy", "gang", "minCount")


class Gang(NamedTuple):
    """Equal for all its members, and for its PodGroup."""

    namespace: str
    name: str
    api_group: str
    stated_size: int = 0  # only without an API group

    @property
    def key(self) -> str:
        return "/".join(map(str, self))

    def size_by(self, pod_groups: Mapping["Gang", int]) -> int | None:
        """None while it has no PodGroup."""
        return pod_groups.get(self) if self.api_group else max(1, self.stated_size)


def why_incomplete(size: int, members: int) -> str | None:
    if size > MOST_MEMBERS:
        return f"its gang needs {size} members, and a gang may need at most {MOST_MEMBERS}"
    return f"its gang needs {size} members, and has only {members}" if members < size else None


def gang_of(pod: dict[str, Any], namespace: str) -> Gang | None:
    """Of a pod or a template, which admission or the API server has found well formed."""
    if name := field_at(pod["spec"].get("schedulingGroup") or {}, ("podGroupName",)):
        return Gang(namespace, str(name)[:_LONGEST_NAME], KUBERNETES)
    metadata = pod.get("metadata") or {}
    marks = (metadata.get("labels") or {}) | (metadata.get("annotations") or {})
    for key, api_group in MARKS.items():
        if name := marks.get(key):
            size = "" if api_group else marks.get(SIZE_MARK, "")[:9]
            stated = int(size) if size.isdecimal() else 0
            return Gang(namespace, name[:_LONGEST_NAME], api_group, stated)
    return None


def least_size(pod_group: dict[str, Any]) -> int:
    """How many members must start together. With 1, they are pods like any other."""
    sizes = (field_at(pod_group, path) for path in _SIZE_PATHS)
    return max([1, *(size for size in sizes if isinstance(size, int))])


def written_size(pod_group: dict[str, Any]) -> int:
    """Of a PodGroup that no API server has checked."""
    for path in _SIZE_PATHS:
        if (size := field_at(pod_group, path)) is not None and (type(size) is not int or size < 0):
            raise FieldError(path, "is no count of pods; write a whole number, without quotes")
    return least_size(pod_group)
