"""The CPU and memory that each node has left. Fitting them is the scheduler's job, not ours."""

from aliquot.model.host import AMPLE, Host


class Hosts:
    def __init__(self) -> None:
        self.changed: set[str] = set()  # nodes, until the reader clears it
        self.most_cpu_milli = 1
        self._capacity: dict[str, Host] = {}
        self._taken: dict[str, Host] = {}
        self._pods: dict[str, tuple[str, Host]] = {}

    def capacity(self, node: str) -> Host:
        return self._capacity.get(node, AMPLE)

    def left(self, node: str) -> Host:
        return self._capacity.get(node, AMPLE).plus(self._taken.get(node, Host()), -1)

    def node_of(self, pod: str) -> str:
        """Empty if the pod has no booking."""
        return self._pods[pod][0] if pod in self._pods else ""

    def set_capacity(self, node: str, capacity: Host) -> None:
        self._capacity[node] = capacity
        if capacity == AMPLE:
            del self._capacity[node]
        else:
            self.most_cpu_milli = max(self.most_cpu_milli, capacity.cpu_milli)
        self.changed.add(node)

    def book(self, pod: str, node: str, need: Host) -> None:
        self.release(pod)
        self._pods[pod] = node, need
        self._take(node, need, 1)

    def release(self, pod: str) -> None:
        if pod in self._pods:
            self._take(*self._pods.pop(pod), -1)

    def _take(self, node: str, need: Host, times: int) -> None:
        taken = self._taken.pop(node, Host()).plus(need, times)
        if any(taken):
            self._taken[node] = taken
        self.changed.add(node)
