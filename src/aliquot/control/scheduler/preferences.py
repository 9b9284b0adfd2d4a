"""Whether the scheduler needs a choice of nodes. With only one, it skips a call and its scores."""

from collections import Counter
from collections.abc import Iterable

from aliquot.model.pod import LivePod
from aliquot.model.preferences import ANY_NAMESPACE


class Preferences:
    def __init__(self) -> None:
        self._avoided_nodes: set[str] = set()
        self._steered_by: dict[str, tuple[str, ...]] = {}
        self._steered: Counter[str] = Counter()

    def see_node(self, name: str, is_avoided: bool) -> None:
        (self._avoided_nodes.add if is_avoided else self._avoided_nodes.discard)(name)

    def see_pod(self, uid: str, steers: tuple[str, ...]) -> None:
        for namespace in self._steered_by.pop(uid, ()):
            self._steered[namespace] -= 1
            if not self._steered[namespace]:
                del self._steered[namespace]
        if steers:
            self._steered_by[uid] = steers
            self._steered.update(steers)

    def bear_on(self, pod: LivePod, nodes: Iterable[str]) -> bool:
        return (
            pod.prefers_some_nodes
            or pod.namespace in self._steered
            or ANY_NAMESPACE in self._steered
            or (bool(self._avoided_nodes) and not self._avoided_nodes.isdisjoint(nodes))
        )
