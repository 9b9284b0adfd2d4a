"""Has the scheduler try again the pods that found no node with a seat, CPU or memory enough.

It means to do that when a node comes or grows. But its check for that (`isFit`, in Kubernetes'
noderesources/fit.go) forgets to ignore the totals, which no node lists, so the pod would wait for
five minutes. A change to the pod does not help either. The end of any pod that has a node does.
"""

import logging
from collections.abc import Callable, Mapping

from aliquot.control.idle_pods import idle_pod
from aliquot.kube.client import ApiError, Client, Ignoring, object_path
from aliquot.kube.objects import LiveNode
from aliquot.model.names import NO_NODE
from aliquot.model.pod import LivePod

log = logging.getLogger(__name__)

NAME = "aliquot-requeue"
# The scheduler may hear of the node after us, and we of its refusal after that.
AGAIN_SECONDS = 3.0
RETRY_SECONDS = 10.0
_GONE, _EXISTS = 404, 409


class Requeuer:
    def __init__(
        self,
        client: Client,
        namespace: str,
        pods: Mapping[str, LivePod],
        clock: Callable[[], float],
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._pods = pods
        self._clock = clock
        self._offers: dict[str, object] = {}  # by node
        self._due: list[float] = []

    def see_node(self, name: str, node: LiveNode | None) -> None:
        before = self._offers.pop(name, None)
        if node and node.allocatable:
            self._offers[name] = node.allocatable
            if node.allocatable != before:
                self._due = [self._clock(), self._clock() + AGAIN_SECONDS]

    async def requeue(self) -> None:
        now = self._clock()
        if not self._due or now < self._due[0]:
            return
        self._due = [when for when in self._due if when > now]
        if not any(pod.lacks_resources and pod.is_queued for pod in self._pods.values()):
            return
        pod = idle_pod({"name": NAME}, {"nodeName": NO_NODE, "terminationGracePeriodSeconds": 0})
        try:
            with Ignoring(_EXISTS):
                await self._client.create("pods", self._namespace, pod)
            with Ignoring(_GONE):
                await self._client.delete(object_path("pods", NAME, self._namespace))
        except ApiError as error:
            log.warning("cannot have waiting pods tried on a node that has changed: %s", error)
            self._due = self._due or [now + RETRY_SECONDS]
