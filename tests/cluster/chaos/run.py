"""Pods come and go while parts fail, and beside a careless tenant.

The seed fixes the pods and the faults, not their timing.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.cluster.chaos.api import Api, NotNowError
from tests.cluster.chaos.careless import Careless
from tests.cluster.chaos.churn import Churn
from tests.cluster.chaos.faults import Faults
from tests.cluster.chaos.parts import Parts
from tests.cluster.chaos.rest import assert_none_waits_needlessly
from tests.cluster.chaos.tenants import CARD_MIB
from tests.cluster.chaos.watch import Watch
from tests.support.commands import eventually

GPUS = {name: [f"NVIDIA A30:{CARD_MIB}"] * 2 for name in ("a30-1", "a30-2")}
CONFIG = {"mixIsolationModes": True}
VALUES = {"control": {"replicas": 2}}
STEP_SECONDS = 0.3
# Less than the five minutes after which the scheduler would retry a forgotten pod by itself.
SETTLING_SECONDS = 200


class Chaos:
    def __init__(self, cluster, seed):
        self._cluster = cluster
        self._api = Api(cluster.plane)
        self.churn = Churn(self._api, seed)
        self.watch = Watch(cluster.plane.place, self.churn.tenants)
        self.faults = Counter()
        self._cards = {
            node["name"]: [gpu["uuid"] for gpu in node["gpus"]]
            for node in cluster.inspect()["nodes"]
        }
        faults = Faults(cluster, self._api, Parts(cluster), self.churn.tenants)
        self._careless = Careless(cluster, self._api)
        self._lanes = [*faults.lanes(), self._careless.lane()]
        self._dice = random.Random(f"{seed}/faults")

    def storm(self, pods):
        """Every fault strikes at least once, at seeded points among this many more pods."""
        first, over = len(self.churn.uids), threading.Event()
        schedules = [self._schedule(lane, first, pods) for lane in self._lanes]
        with ThreadPoolExecutor(len(schedules)) as threads, self.watch.throughout() as looking:
            lanes = [threads.submit(self._strike, schedule, over) for schedule in schedules]
            try:
                while self._needs_more(first, pods) or not all(it.done() for it in lanes):
                    with suppress(NotNowError):
                        self.churn.step()
                    _raise_failures(looking, *lanes)
                    self.churn.assert_moves()
                    time.sleep(STEP_SECONDS)
            finally:
                over.set()
        _raise_failures(*lanes)

    def _needs_more(self, first, pods):
        """Timing decides when room is first kept for a pod, so a storm goes on a while for that."""
        return len(self.churn.uids) < first + pods * (1 if self.churn.kept_for else 4)

    def _schedule(self, lane, first, pods):
        faults = [fault for fault in lane for _ in range(max(1, pods // fault.pods_between))]
        self._dice.shuffle(faults)
        moments = sorted(first + self._dice.randrange(pods) for _ in faults)
        return [(*each, self._dice.random()) for each in zip(moments, faults, strict=True)]

    def _strike(self, schedule, over):
        for moment, fault, seed in schedule:
            while len(self.churn.uids) < moment and not over.is_set():
                time.sleep(STEP_SECONDS)
            if over.is_set():
                return
            print(time.strftime("%T"), f"after {len(self.churn.uids)} pods: {fault.name}")
            fault.strike(random.Random(seed))
            self.faults[fault.name] += 1

    def settle(self):
        """With no help, every pod that fits comes to run, and the books equal the live pods."""

        def is_at_rest():
            time.sleep(STEP_SECONDS)
            pods, others = self.churn.hold(), self._careless.pods().values()
            kept = self._cluster.books("kept")
            assert_none_waits_needlessly(pods, self.churn.tenants, self._cards, others, kept)
            return self._cluster.assert_books_equal_live_pods()

        with self.watch.throughout():
            eventually(is_at_rest, SETTLING_SECONDS)
            self._careless.assert_harms_nobody()


def _raise_failures(*jobs):
    for job in jobs:
        if job.done():
            job.result()
