"""Where a pod could go now, among the nodes that the scheduler offers. Nothing is booked here."""

from collections.abc import Sequence

from aliquot.control.scheduler.preferences import Preferences
from aliquot.model.assignment import Assignment
from aliquot.model.pod import LivePod
from aliquot.model.waiting import Wait, noted
from aliquot.placement.filter.reasons import Explanation
from aliquot.placement.placer import Option, Placer
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.scheduling_queue import Queue

_KEPT_FOR_ANOTHER = "it has to wait its turn" + noted(
    Wait.KEPT_FOR_ANOTHER, "the room that it would take is kept for a pod ahead of it in the queue"
)
_NO_CARDS = Assignment(slices=())


class Options:
    def __init__(self, placer: Placer, queue: Queue, kept: KeptRoom) -> None:
        self.preferences = Preferences()
        self._placer = placer
        self._queue = queue
        self._kept = kept

    def in_turn(self, pod: LivePod, nodes: Sequence[str], key: str) -> list[Option]:
        """Room that is kept for a pod behind it is the last resort."""
        if not (self._kept.draining or self._kept.firm):
            return self._options(pod, nodes)
        with self._kept.without_own(pod.key):
            options = self._options(pod, self._with_host(pod, nodes))
        turn = self._queue.turn_of(key) if key in self._queue else self._queue.turn_for(pod)
        if own := self._kept.firm.get(key):
            turn = own.turn
        behind = (other for other, each in self._kept.draining.items() if each.turn >= turn)
        if options or all(other == pod.key for other in behind):
            return options
        with self._kept.set_aside(turn):
            return self._options(pod, self._with_host(pod, nodes))

    def without_gpus(self, pod: LivePod, nodes: Sequence[str]) -> list[str]:
        """The nodes where it strands the least of them, all as good."""
        return self._least_stranding(pod, self._with_host(pod, nodes))

    def _with_host(self, pod: LivePod, nodes: Sequence[str]) -> Sequence[str]:
        """One without GPUs is not turned down for that, since the default scheduler's are not."""
        short = self._kept.short_of_host(pod.info)
        others = [name for name in nodes if name not in short] if short else nodes
        return others if others or pod.request else nodes

    def explain(self, pod: LivePod, names: Sequence[str]) -> Explanation:
        nodes = list(map(self._placer.ledger.node, names))
        short = self._kept.short_of_host(pod.info) if self._kept.firm else ()
        with self._kept.set_aside():
            if (self._kept.draining or short) and self._placer.has_room(pod.info, nodes):
                return Explanation(_KEPT_FOR_ANOTHER, "kept")
            return self._placer.explain(pod.info, nodes)

    def _options(self, pod: LivePod, nodes: Sequence[str]) -> list[Option]:
        if pod.request is None:
            return [Option(name, _NO_CARDS) for name in self._least_stranding(pod, nodes) or nodes]
        if self.preferences.bear_on(pod, nodes):
            return self._placer.rank(pod.info, map(self._placer.ledger.node, nodes))
        return [best] if (best := self._best(pod, nodes)) else []

    def _best(self, pod: LivePod, nodes: Sequence[str]) -> Option | None:
        return self._placer.best(pod.info, self._placer.survey(pod.info).among(nodes))

    def _least_stranding(self, pod: LivePod, nodes: Sequence[str]) -> list[str]:
        if without_gpus := [name for name in nodes if name not in self._placer.ledger.nodes]:
            return without_gpus
        return [best.node] if (best := self._best(pod, nodes)) else []
