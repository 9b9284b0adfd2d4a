"""Creates and deletes pods, and replaces those that are lost, as a controller would."""

import itertools
import math
import time
from contextlib import suppress

from tests.cluster.chaos.api import PODS, NotNowError
from tests.cluster.chaos.tenants import RESIDENT, tenant

ALIVE = 22  # a few more than the cards hold
PATIENCE_SECONDS = 20  # with a pod that gets no node, which would otherwise fill the queue
STALL_SECONDS = 600
# The kubelet fails a pod that it meets while the agent is away. Nothing else may.
EXCUSE = "UnexpectedAdmissionError"


class Churn:
    def __init__(self, api, seed):
        self.tenants = {RESIDENT.name: RESIDENT}
        self.wanted = {RESIDENT.name: math.inf}  # by name, since when its time has been running
        self.uids = set()  # of every pod that came to be
        self.failed = set()
        self.kept_for = set()  # the pods that were told of room kept for them
        self._api = api
        self._newcomers = (tenant(seed, number) for number in itertools.count())
        self._started_at = {}
        self._created_at = time.monotonic()

    def step(self):
        pods = self.reconcile()
        for name in [name for name in self.wanted if name in pods and self._is_due(pods[name])]:
            del self.wanted[name]
        while len(self.wanted.keys() | pods.keys()) < ALIVE:
            new = next(self._newcomers)
            self.tenants[new.name], self.wanted[new.name] = new, time.monotonic()
        self._act(pods)

    def assert_moves(self):
        assert time.monotonic() < self._created_at + STALL_SECONDS, "no pod can be created any more"

    def hold(self):
        """Keeps the pods that are wanted now. Returns them, once nothing is left to do."""
        pods = self.reconcile()
        self._act(pods)
        assert pods.keys() == self.wanted.keys(), (
            f"{pods.keys() ^ self.wanted.keys()} must come or go"
        )
        assert not any(map(_is_ending, pods.values())), "pods are still ending"
        return pods

    def reconcile(self):
        pods = self._api.pods()
        for name, pod in pods.items():
            uid, status = pod["metadata"]["uid"], pod["status"]
            self.uids.add(uid)
            if "room is kept for" in str(status.get("conditions")):
                self.kept_for.add(name)
            if status["phase"] in ("Running", "Succeeded"):
                self._started_at.setdefault(uid, time.monotonic())
            is_lost = status["phase"] == "Failed" and not _is_ending(pod)
            if is_lost and name in self.wanted:
                if status.get("reason") != EXCUSE:
                    raise RuntimeError(f"{name} has failed: {status}")
                self.failed.add(uid)
        return pods

    def _is_due(self, pod):
        own, now = self.tenants[pod["metadata"]["name"]], time.monotonic()
        if "nodeName" not in pod["spec"] and now > self.wanted[own.name] + PATIENCE_SECONDS:
            return True
        started_at = self._started_at.get(pod["metadata"]["uid"], now)
        return now > (self.wanted[own.name] if own.is_impatient else started_at) + own.life_seconds

    def _act(self, pods):
        for name, pod in pods.items():
            phase = pod["status"]["phase"]
            if self.tenants[name].is_intruder:  # `control` must evict it.
                is_unwanted = phase in ("Succeeded", "Failed")
            else:
                is_unwanted = name not in self.wanted or phase == "Failed"
            if is_unwanted and not _is_ending(pod):
                force = "?gracePeriodSeconds=0" * self.tenants[name].is_forced
                self._api.call("DELETE", f"{PODS}/{name}{force}")
        with suppress(NotNowError):  # The webhook is away.
            for name in [name for name in self.wanted if name not in pods]:
                created = self._api.call("POST", PODS, self.tenants[name].manifest())
                self.uids.add(created["metadata"]["uid"])
                self._created_at = time.monotonic()


def _is_ending(pod):
    return "deletionTimestamp" in pod["metadata"]
