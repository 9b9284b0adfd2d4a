"""Which new sizes a running pod may have, beside its neighbours and within its quotas."""

from contextlib import suppress
from functools import cached_property

from msgspec import structs

from aliquot.model.assignment import Assignment
from aliquot.model.conditions import Condition
from aliquot.model.errors import BadInputError
from aliquot.model.quota import PodInfo
from aliquot.model.resize import (
    RESIZE_PENDING,
    Elastic,
    Granted,
    Held,
    Obstacle,
    Resized,
    Size,
    read_wish,
    why_fixed,
)
from aliquot.placement.filter.fit import Unschedulable, fit
from aliquot.placement.filter.reasons import Check
from aliquot.placement.filter.search import mixes_modes
from aliquot.placement.placer import Placer
from aliquot.placement.state.ledger import NodeInfo


def decide_sizes(placer: Placer, pod: PodInfo, elastic: Elastic) -> Resized:
    """For a pod that is booked as its annotations say. It books nothing."""
    return _Decision(placer, pod, elastic).make()


class _Decision:
    def __init__(self, placer: Placer, pod: PodInfo, elastic: Elastic) -> None:
        self._placer = placer
        self._pod = pod
        self._elastic = elastic
        self._granted = dict(elastic.resized.containers)

    def make(self) -> Resized:
        elastic, wishes = self._elastic, None
        with suppress(BadInputError):  # Admission refuses such a wish. It changes nothing here.
            wishes = read_wish(elastic.wish, elastic.assigned)
        for name, held in elastic.in_force.containers.items():
            self._placer.checkpoint()
            if not (slices := elastic.assigned.of(name)) or why_fixed(slices):
                continue
            before = elastic.granted(name)
            wished = before.wished if wishes is None else wishes.get(name, Size.of(slices[0]))
            granted = self._for_the_owner(name, _released(before, held), wished, held)
            granted = self._for_its_use(name, granted, held)
            if granted.size != before.size:
                granted = structs.replace(granted, generation=before.generation + 1)
            if granted != before:
                self._granted[name] = granted
        return Resized(containers=self._granted)

    def _for_the_owner(self, name: str, now: Granted, wished: Size, held: Held) -> Granted:
        if wished == now.size.with_memory(now.floor_mib):
            return structs.replace(now, wished=wished, condition=None)
        grown_mib = min(now.size.memory_mib, self._wanted_mib(held))
        after = _with_size(now, wished.with_memory(max(wished.memory_mib, grown_mib)))
        if obstacle := held.refusal or self._obstacle(name, now, after):
            # Its figures change with every neighbour, and that is no reason to write it again.
            is_same = now.condition and (now.condition.reason, now.wished) == (
                obstacle.reason,
                wished,
            )
            return now if is_same else structs.replace(now, wished=wished, condition=obstacle)
        return structs.replace(after, floor_mib=wished.memory_mib, wished=wished, condition=None)

    def _for_its_use(self, name: str, now: Granted, held: Held) -> Granted:
        """A container waits for this answer, so it is given once, and no is final."""
        memory_mib = max(now.floor_mib, self._wanted_mib(held))
        after = _with_size(now, now.size.with_memory(memory_mib))
        if memory_mib > now.size.memory_mib and (
            held.asked == now.answered or held.refusal or self._obstacle(name, now, after)
        ):
            after = now
        return structs.replace(after, answered=held.asked)

    def _wanted_mib(self, held: Held) -> int:
        request = self._pod.request
        return min(held.wants_mib, request.grow_to_mib or 0) if request else 0

    def _obstacle(self, name: str, now: Granted, after: Granted) -> Condition | None:
        placer, gets_share = self._placer, bool(after.size.compute_percent)
        booked = self._booked_with(name, after)
        if after.booked != now.booked:
            if over := placer.quotas.why_over(self._pod, booked, is_resize=True):
                return _pending(Obstacle.OVER_QUOTA, over)
            if problem := self._why_no_room(name, booked):
                return _pending(Obstacle.NO_ROOM, problem)
        if gets_share != bool(now.size.compute_percent):
            piece = structs.replace(booked.of(name)[0], compute_percent=after.size.compute_percent)
            uuids = {each.uuid for each in booked.of(name)}
            loads = (self._others.load(gpu) for gpu in self._others.gpus if gpu.uuid in uuids)
            if any(mixes_modes(piece, load, placer.config) for load in loads):
                return _pending(
                    Obstacle.MIXED_MODES,
                    "slices with and without a compute share do not share a card "
                    "unless mixIsolationModes is on",
                )
        return None

    def _why_no_room(self, name: str, booked: Assignment) -> str | None:
        if closed := self._others.why_closed():
            return f"nothing more is booked on its node, because {closed}"
        # Its other cards may be overbooked, as while room is kept there for a waiting pod.
        uuids = {piece.uuid for piece in booked.of(name)}
        here = structs.replace(booked, slices=tuple(s for s in booked.slices if s.uuid in uuids))
        answer = fit(
            self._placer.domains.as_booked(self._pod.namespace, here) or here, self._others
        )
        if not isinstance(answer, Unschedulable):
            return None
        failed, gpu = answer.reason.failed, answer.reason.gpu
        if gpu and failed in (Check.MEMORY, Check.COMPUTE):
            what = "memory" if failed == Check.MEMORY else "compute"
            return f"GPU {gpu.label} has too little {what} free until other pods end or shrink"
        return answer.reason.message

    def _booked_with(self, name: str, granted: Granted) -> Assignment:
        resized = Resized(containers=self._granted | {name: granted})
        return resized.booked_in(self._elastic.assigned)

    @cached_property
    def _others(self) -> NodeInfo:
        ledger, key = self._placer.ledger, self._pod.key
        return ledger.node(ledger.node_of(key)).without({key})


def _released(granted: Granted, held: Held) -> Granted:
    """What the agent says of an earlier generation may have been overtaken since."""
    if held.generation != granted.generation:
        return granted
    memory_mib = max(granted.size.memory_mib, min(held.memory_mib, granted.booked.memory_mib))
    return structs.replace(granted, booked=granted.size.with_memory(memory_mib))


def _with_size(granted: Granted, size: Size) -> Granted:
    return structs.replace(granted, size=size, booked=granted.booked.covering(size))


def _pending(obstacle: Obstacle, message: str) -> Condition:
    return Condition(type=RESIZE_PENDING, reason=obstacle, message=message)
