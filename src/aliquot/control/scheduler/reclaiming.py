"""Wakes a waiting pod that would fit in the room of idle ones. Its own attempt then evicts them."""

from collections.abc import Callable, Hashable, Iterator, Set

from aliquot.control.scheduler.cache import Cache
from aliquot.model.pod import LivePod

# Less than any PriorityClass: a pod that agreed to be reclaimed gives way to everyone.
IDLE_PRIORITY = -(1 << 32)
TURN_SECONDS = 2.0  # for a pod that was woken to have its room kept, before the next is tried


class IdlePods:
    def __init__(self, cache: Cache, clock: Callable[[], float]) -> None:
        self._cache = cache
        self._clock = clock
        self._by_node: dict[str, set[str]] = {}
        self._due: dict[str, float] = {}  # by node: when to look for a pod that fits there
        self._tried: dict[str, set[Hashable]] = {}  # by node: the sorts of pod that were woken

    def see_pod(self, old: LivePod | None, new: LivePod | None) -> None:
        was_idle, is_idle = (bool(pod and pod.is_reclaimable) for pod in (old, new))
        if old and was_idle and not is_idle:
            self._by_node[old.node].remove(old.key)
            if not self._by_node[old.node]:
                for known in (self._by_node, self._due, self._tried):
                    known.pop(old.node, None)
        if new and is_idle and not was_idle:
            self._by_node.setdefault(new.node, set()).add(new.key)
            self.look_again(new.node)
        elif old and not new:
            self.look_again(old.node)

    def look_again(self, node: str) -> None:
        if node in self._by_node:
            self._due[node], self._tried[node] = self._clock(), set()

    def take_pods_to_wake(
        self, fits_without: Callable[[LivePod, str, Set[str]], bool]
    ) -> Iterator[LivePod]:
        """At most one for each node."""
        now, queue = self._clock(), self._cache.queue
        for node in [node for node, at in self._due.items() if at <= now]:
            for pod in queue.asleep_for(node):
                if (likeness := queue.likeness(pod.key)) in self._tried[node]:
                    continue
                if fits_without(pod, node, self._by_node[node]):
                    self._tried[node].add(likeness)
                    self._due[node] = now + TURN_SECONDS
                    yield pod
                    break
            else:
                del self._due[node]
