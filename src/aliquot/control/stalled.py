"""Has the kubelet start at once the containers that waited for a card which now serves again.

After an agent's refusal the kubelet comes back only 10 to 15 s later, unless the pod changes.
"""

import time
from collections.abc import Mapping

from aliquot.control.scheduler.waking import wake
from aliquot.kube.client import Client
from aliquot.kube.objects import LiveNode
from aliquot.model.pod import LivePod

# A report that no leader has acted on by then has been overtaken by the kubelet's own retry.
NEWS_SECONDS = 15.0


class Stalled:
    def __init__(self, client: Client, pods: Mapping[str, LivePod]) -> None:
        self._client = client
        self._pods = pods
        self._withheld: dict[str, set[str]] = {}
        self._returned: dict[tuple[str, str], float] = {}  # when, by node and UUID

    def see_node(self, name: str, node: LiveNode | None) -> None:
        before = self._withheld.pop(name, set())
        if node and (inventory := node.inventory):
            if now := {gpu.uuid for gpu in inventory.gpus if inventory.withheld or gpu.withheld}:
                self._withheld[name] = now
            self._returned |= {(name, uuid): time.monotonic() for uuid in before - now}

    async def wake(self) -> None:
        returned, self._returned = self._returned, {}
        cards = {card for card, when in returned.items() if time.monotonic() - when < NEWS_SECONDS}
        for pod in [pod for pod in self._pods.values() if _waits_for(pod, cards)] if cards else ():
            await wake(self._client, pod)


def _waits_for(pod: LivePod, cards: set[tuple[str, str]]) -> bool:
    if not (pod.assignment and pod.is_staying):
        return False
    started = pod.completed | {name for name, _ in pod.running}
    slices = (piece for piece in pod.assignment.slices if piece.container not in started)
    return any((pod.node, piece.uuid) in cards for piece in slices)
