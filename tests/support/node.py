"""The agent's monitor, guard and resizer on a played card, with `control` beside them."""

import asyncio
from types import SimpleNamespace

from aliquot.agent.monitor import driver_limits, guard_thread
from aliquot.agent.monitor.monitor import Monitor
from aliquot.agent.monitor.tenants import Owner
from aliquot.agent.resize.resizer import Resizer
from aliquot.enforce.limiter.live_page import read_live
from aliquot.enforce.limiter.slice_folder import USAGE_FILE
from aliquot.gpu.observer import Reading
from aliquot.host.cgroups import Membership
from aliquot.kube.client import ApiError
from aliquot.kube.objects import live_pod
from aliquot.model import names, usage
from aliquot.model.errors import UnavailableError
from tests.support.agent import Agent
from tests.support.builders import inventory, pod, uuid
from tests.support.control import Control, stored
from tests.support.world import World


class PlayedDriver:
    """The Observer of a node whose first card is `card`. Limits are kept by container id."""

    def __init__(self, card, monkeypatch):
        self.card, self.limits, self.refuses_limits, self.busy = card, {}, False, None
        monkeypatch.setattr(guard_thread, "Observer", lambda root: self)
        monkeypatch.setattr(guard_thread, "Processes", lambda owner_of: card)
        monkeypatch.setattr(guard_thread, "ROUND_SECONDS", 0)
        monkeypatch.setattr(driver_limits, "unified_root", lambda: "/")
        monkeypatch.setattr(driver_limits, "unified_folders", lambda ids, root: {n: n for n in ids})

    def read(self, gpu, may_reuse=False):
        return self.card.read(gpu, may_reuse) if gpu == uuid(0) else Reading()

    def set_limit(self, gpu, container_id, mib):
        if self.refuses_limits:
            raise UnavailableError("the driver refuses")
        self.limits[container_id] = mib

    def utilization(self, gpu):
        return self.busy

    def figures(self, gpu):
        return {}

    def take_xids(self):
        return {}

    def needs_reset(self, gpu):
        return False

    def has_limits(self, gpu, root):
        return True

    def listen_for_xids(self, gpu):
        return True


class ElasticNode(Agent):
    """One card of 10000 MiB. Nothing runs by itself: each `*_step` is one turn of that part."""

    def __init__(self, folder, monkeypatch):
        self.card, self.control = World(usable=10000), Control({"n1": inventory(10000)})
        self.driver = PlayedDriver(self.card, monkeypatch)
        monkeypatch.setattr(guard_thread, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.is_api_down = False
        self._loop = asyncio.new_event_loop()
        super().__init__(folder)

    def close(self):
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        self._run(asyncio.sleep(0))
        self._loop.close()

    def restart(self):
        async def start():
            self.monitor = Monitor(self.context, self.state)
            loop = self.monitor.guard._loop
            loop._clock, loop._round_began = lambda: self.now, self.now
            self.resizer = Resizer(self.context, self.state, self.monitor, lambda: self.now)

        super().restart()
        self._run(start())

    def start(self, name, memory="2000Mi", annotations=(), **limits):
        metadata = {"annotations": dict(annotations)}
        assert self.control.schedule(stored(pod(name, memory=memory, metadata=metadata, **limits)))
        running = {"name": "main", "state": {"running": {}}, "containerID": f"x://{name}"}
        self.control.pods[name]["status"] = {"containerStatuses": [running]}
        self.start_container(name)
        self.settle()

    def start_container(self, name):
        self.watch()
        self.state.prepare(self.pods[name], self.pods[name].assignment, "main", "token", {})

    def end(self, name):
        self.control.end(name)
        self.pods.pop(name)
        self.state.unprepare(name)

    def wish(self, name, text):
        self.control.change(name, {names.RESIZE_ANNOTATION: text})

    def use(self, name, mib, has_limiter=True):
        return self.card.start(Owner(Membership(name, name)), mib, has_limiter=has_limiter)

    def ask(self, name, mib, all_mib=0):
        """As its limiter does. Returns the ask's number."""
        number = self.live(name).answered + 1
        with open(self.folder_of(name) / USAGE_FILE, "r+b") as file:
            file.seek(usage.ASK_OFFSET)
            file.write(usage.ASK.pack(mib, number, all_mib))
        return number

    # What can be seen

    def folder_of(self, name):
        return self.state.limiter_files.folder_of(name, "main")

    def live(self, name):
        return read_live(self.folder_of(name))[0]

    def in_force(self, name):
        return live_pod(self.control.pods[name]).elastic.in_force

    def sizes(self, name):
        """In the limiter, the guard, the driver and `control`."""
        (booking,) = (
            each
            for who, each in self.monitor.guard.input.bookings.by_card[uuid(0)].items()
            if who.uid == name
        )
        booked_mib = live_pod(self.control.pods[name]).assignment.slices[0].memory_mib
        guard_mib, driver_mib = booking.tenant.limit_mib, self.driver.limits[name]
        return self.live(name).memory_mib, guard_mib, driver_mib, booked_mib

    # The steps

    def watch(self):
        self.pods.update({name: live_pod(raw) for name, raw in self.control.pods.items()})

    def agent_step(self):
        self.watch()
        self._run(self.resizer.review())

    def listen_step(self):
        self._run(self.resizer.listen())

    def guard_step(self):
        self.monitor.renew_input()
        self.monitor.guard._loop.run_cycle()

    def shrink_step(self):
        self._run(self.monitor.follow_shrinks())
        self._run(self.resizer.weigh())

    def control_step(self):
        self.control.now = self.now
        asyncio.run(self.control.resizer.settle())

    def settle(self, after=0):
        self.now += after
        for _ in range(5):
            self.agent_step(), self.guard_step(), self.shrink_step(), self.control_step()

    def _run(self, step):
        self._loop.run_until_complete(step)
        for _ in range(3):  # for the writes that it has begun
            self._loop.run_until_complete(asyncio.sleep(0))

    async def patch(self, path, patch):
        if self.is_api_down:
            raise ApiError(503, "not now")
        self.patches.append((path, patch))
        self.control.change(patch["metadata"]["uid"], patch["metadata"]["annotations"])
