"""The scheduler's part in starting gangs, and seeded histories of a queue that never empties."""

import asyncio
import itertools
import random

from aliquot.model.gang import SIZE_MARK
from tests.support.builders import pod
from tests.support.control import Control, h100s, stored


def in_gang(gang, size):
    """Pass it as `metadata`."""
    return {"labels": {"pod-group.scheduling.sigs.k8s.io/name": gang, SIZE_MARK: str(size)}}


class Scheduler:
    """As the real one, it goes on to the next pod while a bind waits. Use it in one event loop."""

    def __init__(self, control, nodes_for=lambda name: None):
        self.control, self.binds, self.told, self._nodes_for = control, {}, {}, nodes_for

    async def attempt(self, raw):
        name = raw["metadata"]["name"]
        offer = self.told[name] = await self.control.filter(raw, self._nodes_for(name))
        if isinstance(offer, list):
            choice = {"PodName": name, "PodNamespace": "default", "PodUID": name, "Node": offer[0]}
            self.binds[name] = asyncio.create_task(self.control.call("/bind", choice))
            await self.let_binds_run()

    async def let_binds_run(self):
        for _ in range(12):
            await asyncio.sleep(0)

    async def settle(self, after=0):
        self.control.now += after
        while woken := await self.control.wake():
            for name in woken:
                is_binding = name in self.binds and not self.binds[name].done()
                if name in self.control.pods and not (is_binding or name in self.bound):
                    await self.attempt(self.control.pods[name])
        await self.let_binds_run()

    @property
    def bound(self):
        return {name for name, raw in self.control.pods.items() if "nodeName" in raw["spec"]}


class History:
    """Small pods never stop coming. What is promised is worked out from the pods alone."""

    STEPS = 50

    def __init__(self, seed):
        self.promises_kept = self.gangs_started = 0
        self._dice = dice = random.Random(seed)
        nodes = {f"n{n}": h100s(f"n{n}", dice.choice((2, 2, 3))) for n in range(dice.randint(1, 2))}
        policy = dice.choice(("pack", "binpack", "spread"))
        self._control = Control(nodes, placement=policy, mix_isolation_modes=dice.random() < 0.5)
        self._scheduler = Scheduler(self._control)
        self._numbers = itertools.count()
        self._waiting = []  # the oldest first. Each is the names of a pod, or of a gang's members.
        self._ends = {}
        self._promise = None  # the head, and the pods that were on its kept cards

    def run(self):
        asyncio.run(self._run())
        return self

    async def _run(self):
        for step in range(self.STEPS):
            for names in [names for names, end in self._ends.items() if end <= step]:
                del self._ends[names]
                for name in names:
                    self._control.end(name)
                # The worst case: a newcomer is there before anybody has been woken.
                if self._dice.random() < 0.5:
                    await self._arrive(self._small())
            await self._arrive(self._large() if self._dice.random() < 0.15 else self._small())
            await self._scheduler.settle(after=1)
            await self._check(step)

    def _small(self):
        compute = {"compute": 20} if self._dice.random() < 0.2 else {}
        return [{"memory": f"{self._dice.randint(4, 24)}Gi", **compute}]

    def _large(self):
        two = {"gpus": 2, "memory": "60Gi"}
        gangs = [{"gpus": 1}, {"memory": "50Gi"}], [{"memory": "40Gi"}] * 2 + [{"memory": "9Gi"}]
        return self._dice.choice(
            [[{"gpus": 1}], [{"gpus": 2}], [{"memory": "70Gi"}], [two], *gangs]
        )

    async def _arrive(self, members):
        number = next(self._numbers)
        names = tuple(f"p{number}-{index}" for index in range(len(members)))
        marks = in_gang(f"g{number}", len(members)) if len(members) > 1 else None
        self._waiting.append(names)
        for name, limits in zip(names, members, strict=True):
            await self._scheduler.attempt(stored(pod(name, metadata=marks, **limits)))

    async def _check(self, step):
        bound = self._scheduler.bound
        for names in [names for names in self._waiting if bound.intersection(names)]:
            assert bound.issuperset(names), f"only part of {names} has started"
            self._waiting.remove(names)
            self._ends[names] = step + 1 + int(self._dice.paretovariate(1.2) * 3)
            self.gangs_started += len(names) > 1
        if self._promise and self._promise[0] not in self._waiting:
            self.promises_kept, self._promise = self.promises_kept + 1, None
        if self._promise:
            assert self._promise[1] & bound, f"{self._promise} still waits at step {step}"
        elif self._waiting:
            kept = await self._control.call("/kept", None)
            assert kept.keys() == set(self._waiting[0]), (kept, self._waiting)
            cards = {piece["uuid"] for given in kept.values() for piece in given["slices"]}
            pods = self._control.nominations.pods
            self._promise = self._waiting[0], {n for n in bound if pods[n].assignment.uuids & cards}
