"""Seeded histories of resizes, growth and crashes, through the real `control`, agent and guard."""

import json
import random
import shutil
from collections import Counter, deque
from contextlib import closing

import pytest

from aliquot.agent.resize import reports
from aliquot.agent.state.node_state import ConflictError
from aliquot.kube.client import ApiError
from aliquot.kube.objects import live_pod
from aliquot.model import names
from aliquot.model.quota import parse_quota
from aliquot.queries.resizing import unfinished_resizes
from tests.support.builders import pod, quota
from tests.support.control import stored
from tests.support.node import ElasticNode

CARD_MIB, QUOTA_MIB, STEPS = 10000, 6000, 90
QUOTA = parse_quota(quota(memory=f"{QUOTA_MIB}Mi"))


class History:
    """`control`'s watch lags, and its writes fail, some of them after they have taken effect."""

    def __init__(self, node, seed, seen):
        self.node, self.draw, self.seen = node, random.Random(seed), seen
        self.control, self.tasks, self.number = node.control, {}, 0
        self.news, self.is_calm = deque(), False
        self._see, self._patch = self.control.see, self.control.patch
        self.control.see = lambda *news: self.news.append(news)
        self.control.patch = self._unreliable_patch
        self.control.cache.see_quota(QUOTA.key, QUOTA)

    async def _unreliable_patch(self, path, patch):
        luck = 1 if self.is_calm else self.draw.random()
        if path.rpartition("/")[2] not in self.control.pods:
            raise ApiError(404, "it is gone")
        if luck > 0.1:
            await self._patch(path, patch)
        if luck < 0.2:
            raise ApiError(429 if luck < 0.05 else 0, "no answer")

    def steps(self):
        node = self.node
        parts = node.agent_step, node.guard_step, node.shrink_step, node.control_step, self.deliver
        tenants = self.create, self.start, self.wish, self.wish, self.allocate, self.allocate
        rare = self.end, self.crash_control, self.crash_agent, self.wait, self.toggle_api
        return [*parts * 4, *tenants * 2, self.free, self.free, *rare]

    def deliver(self):
        for _ in range(self.draw.randint(0, len(self.news))):
            self._see(*self.news.popleft())

    def create(self):
        self.number += 1
        grows = {names.GROW_TO_ANNOTATION: "6000Mi"} if self.draw.random() < 0.6 else {}
        size, share = f"{self.draw.randint(5, 30)}00Mi", self.draw.randint(1, 25)
        wanted = pod(f"p{self.number}", memory=size, compute=share, metadata={"annotations": grows})
        if not self.control.schedule(stored(wanted, 0, self.draw.choice(["default", "other"]))):
            self.control.end(f"p{self.number}")

    def start(self):
        for name in sorted(self.control.pods.keys() - self.tasks.keys())[:1]:
            try:
                self.node.start_container(name)
            except ConflictError as error:
                pytest.fail(f"the agent refuses what control has booked: {error}")
            running = {"name": "main", "state": {"running": {}}, "containerID": f"x://{name}"}
            self.control.pods[name]["status"] = {"containerStatuses": [running]}
            self.control.change(name, {})
            self.node.watch()
            self.tasks[name] = self.node.use(name, 100)

    def some(self):
        return self.draw.sample(sorted(self.tasks), min(1, len(self.tasks)))

    def wish(self):
        sizes = {"memory": f"{self.draw.randint(2, 70)}00Mi", "compute": self.draw.randint(1, 70)}
        for name in self.some():
            self.node.wish(
                name, self.draw.choice([json.dumps({"main": sizes}), sizes["memory"], None])
            )

    def allocate(self):
        """As a program under the limiter: up to its size, and beyond that it asks."""
        for name in self.some():
            task, live = self.node.card.tasks[self.tasks[name]], self.node.live(name)
            wanted_mib = task.mib + self.draw.randint(1, 2500)
            if task.mib < live.memory_mib:
                task.mib = min(wanted_mib, live.memory_mib)
            if live.memory_mib < wanted_mib <= live.grow_to_mib:
                self.node.ask(name, wanted_mib)

    def free(self):
        for name in self.some():
            task = self.node.card.tasks[self.tasks[name]]
            task.mib = self.draw.randint(100, task.mib)

    def end(self):
        for name in self.some():
            self.node.card.end(self.tasks.pop(name))
            self.node.watch()
            self.node.end(name)

    def crash_control(self):
        self.news.clear()
        self.control.restart()
        self.control.cache.see_quota(QUOTA.key, QUOTA)

    def crash_agent(self):
        self.node.restart()

    def wait(self):
        self.node.now += self.draw.choice([1, 6, 70])

    def toggle_api(self):
        self.node.is_api_down = self.draw.random() < 0.4

    def check(self):
        node, pods = self.node, [live_pod(raw) for raw in self.control.pods.values()]
        booked = {each.name: each.assignment.slices[0] for each in pods}
        assert sum(piece.memory_mib for piece in booked.values()) <= CARD_MIB
        assert sum(piece.compute_percent for piece in booked.values()) <= 100
        assert sum(booked[p.name].memory_mib for p in pods if p.namespace == "default") <= QUOTA_MIB
        for name, pid in self.tasks.items():
            live, used_mib = node.live(name), node.card.tasks[pid].mib
            guard_mib = node.state.record_of(name).booked_mib("main")
            assert max(used_mib, live.memory_mib) <= guard_mib <= booked[name].memory_mib
            assert max(used_mib, live.memory_mib) <= node.driver.limits.get(name, CARD_MIB)
            assert live.compute_percent <= booked[name].compute_percent
        assert not node.card.killed
        for each in (each for each in pods if each.elastic):
            granted = each.elastic.granted("main")
            self.seen["grown by itself"] += granted.size.memory_mib > granted.floor_mib
            self.seen.update(p["reason"] or p["state"] for p in unfinished_resizes(each))

    def come_to_rest(self):
        self.is_calm, self.node.is_api_down = True, False
        for _ in range(8):
            self.node.now += 6
            self.node.agent_step(), self.node.guard_step(), self.node.shrink_step()
            while self.news:
                self._see(*self.news.popleft())
            self.node.control_step()
            self.check()
        for name in self.tasks:
            states = [
                each["state"] for each in unfinished_resizes(live_pod(self.control.pods[name]))
            ]
            assert "unanswered" not in states


@pytest.mark.slow
def test_no_card_or_quota_is_exceeded_and_nobody_is_killed(tmp_path, monkeypatch, request):
    monkeypatch.setattr(reports, "RETRY_SECONDS", 0)
    seen = Counter()
    for seed in range(request.config.getoption("--histories")):
        with closing(ElasticNode(tmp_path / "node", monkeypatch)) as node:
            history = History(node, seed, seen)
            try:
                for step in history.draw.choices(history.steps(), k=STEPS):
                    step()
                    history.check()
                history.come_to_rest()
            except BaseException as error:
                error.add_note(f"The seed is {seed}.")
                raise
        shutil.rmtree(tmp_path / "node")
    assert {"grown by itself", "shrinking", "NoRoom", "OverQuota"} <= (+seen).keys()
