"""Where a waiting pod stands in the queue. The scheduler's last message may be out of date."""

from aliquot.model.pod import LivePod
from aliquot.model.reasons import ROOM_KEPT
from aliquot.model.waiting import Wait
from aliquot.placement.queue.order import in_turn
from aliquot.tools.why.facts import Facts


class Turns:
    def __init__(self, facts: Facts) -> None:
        queue = in_turn(facts.cluster.queued if facts.cluster else ())
        self._places = {pod.key: n for n, pods in enumerate(queue, start=1) for pod in pods}
        self._length = len(queue)
        self._kept = {each.uid: each.message for each in facts.events if each.reason == ROOM_KEPT}

    def brought_up_to_date(
        self, pod: LivePod, reasons: list[str], said: dict[str, str]
    ) -> list[str]:
        """`said` has the notes of the scheduler's message, which `reasons` may hold whole."""
        if place := self._places.get(pod.key):
            if old := said.get(Wait.QUEUED):
                reasons = [
                    each.replace(f"; {old} [{Wait.QUEUED}]", "") for each in reasons if each != old
                ]
            whom = "its gang" if pod.gang else "it"
            reasons = [*reasons, f"{whom} is number {place} in the queue, of {self._length}"]
        if pod.key in self._kept and Wait.DRAINING not in said:
            reasons = [*reasons, self._kept[pod.key]]
        return reasons
