"""Puts in force the sizes that `control` grants, and tells it what each container holds and needs.

A pod that has no wish, does not grow, is not idle and cannot be parked costs no API write.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aliquot.agent.changes import Changes
from aliquot.agent.context import Context
from aliquot.agent.monitor.monitor import Monitor
from aliquot.agent.monitor.tenants import who_is
from aliquot.agent.resize.grower import Grower, Room
from aliquot.agent.resize.reclaim import IdlePod
from aliquot.agent.resize.reports import Reports
from aliquot.agent.state.node_state import NodeState
from aliquot.agent.state.snapshot import PodRecord
from aliquot.model.conditions import Condition
from aliquot.model.errors import AliquotError, FormatError
from aliquot.model.pod import LivePod
from aliquot.model.resize import (
    RESIZE_REFUSED,
    Elastic,
    Granted,
    Held,
    InForce,
    Obstacle,
    why_fixed,
)
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

REVIEW_SECONDS = 1.0
LISTENING_SECONDS = 0.04
WAKING_SECONDS = 0.1
USE_SECONDS = 2.0
_OLD_LIMITER = Condition(
    type=RESIZE_REFUSED,
    reason=Obstacle.OLD_LIMITER,
    message="it runs with the limiter of an earlier release, whose size is fixed; "
    "restart the container, or create the pod anew",
)

_Key = tuple[str, str]  # a pod's UID, and a container's name


class Resizer:
    def __init__(
        self,
        context: Context,
        state: NodeState,
        monitor: Monitor,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._context = context
        self._state = state
        self._monitor = monitor
        self._clock = clock
        self._reports = Reports(context, clock)
        self._growers: dict[_Key, Grower] = {}
        # A generation, and the first input of the guard that has room for it.
        self._rising: dict[_Key, tuple[int, int]] = {}
        self._problems: dict[_Key, str] = {}
        self._idle: dict[str, IdlePod] = {}
        self._reviewed = Changes()

    async def run(self) -> None:
        await run_together(
            self._context.changes.reconcile(self.review),
            self._reviewed.reconcile(self.listen),
            self._keep_weighing(),
        )

    async def review(self) -> float | None:
        uids = {uid for uid in self._context.pods if self._elastic_of(uid)}
        self._reports.keep_only(uids)
        self._rising = {key: each for key, each in self._rising.items() if key[0] in uids}
        self._problems = {key: each for key, each in self._problems.items() if key[0] in uids}
        self._idle = {uid: each for uid, each in self._idle.items() if uid in uids}
        for key in [key for key in self._growers if key[0] not in uids]:
            self._growers.pop(key).close()
        for uid in uids:
            self._settle(uid)
        self._reviewed.notify()
        return REVIEW_SECONDS if uids else None

    async def listen(self) -> float | None:
        """For what somebody waits on, and no change announces."""
        asking = (key for key, grower in self._growers.items() if grower.has_news())
        pods = (self._context.pods[uid] for uid in self._idle if uid in self._context.pods)
        idle = [pod for pod in pods if self._reports.last(pod).is_idle]
        waking = {pod.key for pod in idle if not self._is_idle(pod, was_idle=True)}
        for uid in waking | {uid for uid, _ in (*asking, *self._rising)}:
            self._settle(uid)
        if self._growers or self._rising:
            return LISTENING_SECONDS
        return WAKING_SECONDS if idle else None

    async def weigh(self) -> None:
        """Lets the slices that have grown shrink back, once they use less."""
        for (uid, name), grower in [each for each in self._growers.items() if each[1].wants_mib]:
            used_mib = await self._monitor.use_of(uid, name)
            if elastic := self._elastic_of(uid):
                grower.see_use(used_mib, elastic.granted(name), self._clock())

    async def _keep_weighing(self) -> None:
        while True:
            await self.weigh()
            await asyncio.sleep(USE_SECONDS)

    def _elastic_of(self, uid: str) -> Elastic | None:
        """None for a pod that uses none of this, has ended or has yet to be admitted."""
        pod = self._context.pods.get(uid)
        if not (pod and pod.assignment and not pod.finished and self._state.record_of(uid)):
            return None
        has_opted_in = pod.request and (
            pod.request.grow_to_mib or pod.request.reclaim_after_seconds or pod.request.parks
        )
        return pod.elastic or (Elastic("", pod.assignment) if has_opted_in else None)

    def _record_of(self, uid: str) -> PodRecord:
        record = self._state.record_of(uid)
        assert record
        return record

    def _settle(self, uid: str) -> None:
        if not (elastic := self._elastic_of(uid)):
            return
        pod, record = self._context.pods[uid], self._record_of(uid)
        names = dict.fromkeys(piece.container for piece in elastic.assigned.slices)
        last, containers = self._reports.last(pod), {}
        for name in (n for n in names if record.of(n) and not why_fixed(elastic.assigned.of(n))):
            granted, earlier = elastic.granted(name), last.containers.get(name)
            is_in_force = self._put_in_force(pod, name, granted)
            # Until then its booking may be on the rise, and within a generation that only falls.
            held = earlier if earlier and not is_in_force else self._held(uid, name)
            grower = None if held.refusal else self._grower(pod, name, earlier or held, granted)
            if grower:
                room = partial(self._room, uid, name)
                with suppress(OSError, FormatError):  # The next review tries again.
                    grower.follow(granted if is_in_force else None, room, self._clock())
            containers[name] = grower.added_to(held) if grower else held
        has_asked = any(held.asked for held in containers.values())
        is_listed = elastic.wish or elastic.resized.containers or last.containers or has_asked
        is_idle = self._is_idle(pod, last.is_idle)
        parking = dict(self._state.parking_of(uid))
        listed = containers if is_listed else {}
        self._reports.send(pod, InForce(containers=listed, is_idle=is_idle, parking=parking))

    def _is_idle(self, pod: LivePod, was_idle: bool) -> bool:
        if not (after_seconds := pod.request and pod.request.reclaim_after_seconds):
            return False
        if pod.key not in self._idle:
            self._idle[pod.key] = IdlePod(self._context.events, was_idle)
        idle_seconds = self._monitor.idle_seconds(pod)
        return self._idle[pod.key].is_idle(pod, idle_seconds, after_seconds, self._clock())

    def _put_in_force(self, pod: LivePod, name: str, granted: Granted) -> bool:
        """One that does not fit yet is tried again at each change on the node."""
        key, rising = (pod.key, name), self._rising.pop((pod.key, name), None)
        record = self._record_of(pod.key)
        if granted.generation <= record.generations.get(name, 0):
            return True
        try:
            if granted.size.memory_mib > record.limiter_mib(name):
                if not (rising and rising[0] == granted.generation):
                    self._state.make_room(pod.key, name, granted.size)
                    rising = granted.generation, self._monitor.renew_input()
                is_raised = self._monitor.guard.has_raised(who_is(pod, name), rising[1])
                if not (is_raised and self._state.has_its_room(pod.key)):
                    self._rising[key] = rising
                    return False
            self._state.resize(pod.key, name, granted.size, granted.generation)
        except (AliquotError, OSError) as error:
            if self._problems.get(key) != str(error):
                log.warning("cannot resize %s/%s yet: %s", pod.namespace, pod.name, error)
            self._problems[key] = str(error)
            return False
        self._problems.pop(key, None)
        fields = {"namespace": pod.namespace, "pod": pod.name, "container": name}
        log.info("resized a container to %s", granted.size, extra={"fields": fields})
        return True

    def _held(self, uid: str, name: str) -> Held:
        record = self._record_of(uid)
        is_old = (uid, name) not in self._growers and not self._state.can_resize(uid, name)
        return Held(
            generation=record.generations.get(name, 0),
            memory_mib=record.booked_mib(name),
            refusal=_OLD_LIMITER if is_old else None,
        )

    def _grower(self, pod: LivePod, name: str, earlier: Held, granted: Granted) -> Grower | None:
        key, grow_to_mib = (pod.key, name), pod.request and pod.request.grow_to_mib
        if grow_to_mib and key not in self._growers:
            folder = self._state.limiter_files.folder_of(pod.key, name)
            self._growers[key] = Grower(folder, grow_to_mib, earlier, granted)
        return self._growers.get(key)

    def _room(self, uid: str, name: str) -> Room:
        cards = self._record_of(uid).uuids
        records = (self._state.record_of(other) for other, _ in self._growers)
        growers = sum(not cards.isdisjoint(record.uuids) for record in records if record)
        with suppress(AliquotError, OSError):
            return Room(self._state.room_mib(uid, name), growers)
        return Room(0, growers)
