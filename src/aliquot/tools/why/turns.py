"""Where a waiting pod stands in the queue. The scheduler's last message may be out of date."""

import re
from collections import Counter

from aliquot.kube.client import Object
from aliquot.kube.metadata import conditions_of
from aliquot.kube.objects import live_pod
from aliquot.model.reasons import ROOM_KEPT
from aliquot.model.waiting import Wait, noted, notes_in
from aliquot.placement.queue.order import in_turn
from aliquot.tools.why.facts import Facts

_TOO_FEW = re.compile(r"its gang needs ([0-9]{1,9}) members, and has only [0-9]+")
_ENOUGH = "its gang is complete by now, and its last member was told why it waits"


class Turns:
    """Replicas get one answer, so they are all told the place of the first."""

    def __init__(self, facts: Facts) -> None:
        queue = in_turn(facts.cluster.queued if facts.cluster else ())
        places = {pod.key: n for n, pods in enumerate(queue, start=1) for pod in pods}
        self._members = {pod.key: len(pods) for pods in queue for pod in pods}
        self._of_all = f", of {len(queue)}" * bool(queue)
        self._kept = {each.uid: each.message for each in facts.events if each.reason == ROOM_KEPT}
        waiting = [raw for raw in facts.pods if live_pod(raw).is_queued]
        self._replicas = Counter(map(_maker, waiting))
        self._first: dict[str, int] = {}
        for raw in waiting:
            if place := places.get(raw["metadata"]["uid"]) or _place_as_told(raw):
                self._first[_maker(raw)] = min(place, self._first.get(_maker(raw), place))

    def brought_up_to_date(
        self, raw: Object, reasons: list[str], said: dict[str, str]
    ) -> list[str]:
        """`said` has the notes of the scheduler's message, which `reasons` may hold whole."""
        too_few = _TOO_FEW.fullmatch(said.get(Wait.GANG, ""))
        if too_few and self._members.get(raw["metadata"]["uid"], 0) >= int(too_few[1]):
            reasons = [each.replace(too_few[0], _ENOUGH) for each in reasons]
        if place := self._first.get(_maker(raw)):
            old = said.get(Wait.QUEUED, "")
            reasons = [each.replace(noted(Wait.QUEUED, old), "") for each in reasons if each != old]
            whom = "the first of these" if self._replicas[_maker(raw)] > 1 else "it"
            whom = "its gang" if Wait.GANG in said else whom
            reasons = [*reasons, f"{whom} is number {place} in the queue{self._of_all}"]
            if place > 1 and self._of_all and Wait.DRAINING not in said:
                reasons[-1] += ", so room that looks free may be kept for those ahead"
        if Wait.DRAINING not in said and (kept := self._kept.get(raw["metadata"]["uid"])):
            reasons = [*reasons, kept]
        return reasons


def _maker(raw: Object) -> str:
    return str(raw["metadata"].get("generateName") or raw["metadata"]["name"])


def _place_as_told(raw: Object) -> int | None:
    message = conditions_of(raw, "False").get("PodScheduled", {}).get("message", "")
    found = re.search(r"number ([0-9]{1,9})", notes_in(message).get(Wait.QUEUED, ""))
    return int(found[1]) if found else None
