"""What the latest pods asked for, which is all that `pack` knows of those to come."""

from collections import Counter, OrderedDict

from aliquot.model.bounds import why_too_large
from aliquot.model.host import Host
from aliquot.model.quota import PodInfo
from aliquot.model.request import Request

MOST_REMEMBERED = 10_000  # pods
MOST_ENTRIES = 40_000  # their GPU containers, and the names in their lists


class Demand:
    def __init__(self) -> None:
        self.arrivals = 0
        self.requests: Counter[Request] = Counter()
        self.host_of_gpu_pods = Host()
        self.host_of_all_pods = Host()
        self._pods: OrderedDict[str, tuple[Request | None, Host]] = OrderedDict()
        self._entries = 0

    def see(self, pod: PodInfo) -> None:
        """A pod counts once, however often it is tried. A claim without a key is no pod."""
        if not pod.key or pod.key in self._pods:
            return
        if pod.request and pod.request not in self.requests and why_too_large(pod.request):
            return  # No more of its like can come.
        self.arrivals += 1
        self._pods[pod.key] = pod.request, pod.host
        self._count(pod.request, pod.host, 1)
        while len(self._pods) > MOST_REMEMBERED or self._entries > MOST_ENTRIES:
            self._count(*self._pods.popitem(last=False)[1], -1)

    def _count(self, request: Request | None, host: Host, times: int) -> None:
        self.host_of_all_pods = self.host_of_all_pods.plus(host, times)
        if request:
            self.host_of_gpu_pods = self.host_of_gpu_pods.plus(host, times)
            self._entries += times * _entries(request)
            self.requests[request] += times
            if not self.requests[request]:
                del self.requests[request]


def _entries(request: Request) -> int:
    choice = request.choice
    lists = choice.models, choice.not_models, choice.uuids, choice.not_uuids
    return len(request.containers) + sum(map(len, lists))
