"""A caller that knows nothing of seats, with the agent's own monitor and guard on a played card."""

import asyncio

import pytest

from aliquot.agent.monitor import monitor
from aliquot.agent.monitor.tenants import Owner
from aliquot.agent.state.node_state import ConflictError
from aliquot.enforce.limiter.live_page import read_live
from aliquot.enforce.limiter.slice_folder import LIVE_FILE, read_grant, write_grant
from aliquot.host.cgroups import Membership
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import decode
from aliquot.model.errors import BadInputError
from aliquot.model.grant import GrantedGpu
from aliquot.model.live import decode_live
from aliquot.model.pod import LivePod
from aliquot.model.resize import Size
from tests.support.agent import Agent, in_a_loop, until
from tests.support.builders import uuid
from tests.support.node import PlayedDriver
from tests.support.world import World


class Node(Agent):
    """Its pods have no annotation, so only NodeState knows their sizes."""

    def __init__(self, folder):
        super().__init__(folder)
        self.card = World(usable=10000)

    def prepare(self, name, mib, **how):
        self.pods[name] = LivePod(
            name, "team", name, "n1", False, None, False, None, (("main", name),)
        )
        wanted = Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=mib, **how),))
        self.state.prepare(self.pods[name], wanted, "main", "token", {})

    def resize(self, name, mib, container="main"):
        self.state.make_room(name, container, Size(memory_mib=mib))
        self.state.resize(name, container, Size(memory_mib=mib), generation=mib)

    def folder_of(self, name):
        return self.run_folder / "pods" / name / "containers/main"

    def granted_mib(self, name):
        (gpu,), (live,) = read_grant(self.folder_of(name)), read_live(self.folder_of(name))
        assert live.memory_mib == gpu.memory_mib
        return gpu.memory_mib

    def booked_mib(self, name):
        return self.state.snapshot().admitted[name].of("main")[0].memory_mib

    def use(self, name, mib, has_limiter=True):
        return self.card.start(Owner(Membership(name, name)), mib, has_limiter=has_limiter)

    async def settle(self):
        """Runs a monitor of its own, until that has reviewed several looks of the guard."""
        watching = monitor.Monitor(self.context, self.state)
        watching.guard.start = lambda: None
        running = asyncio.create_task(watching.run())
        for _ in range(20):
            watching.guard._loop.run_cycle()
            await watching.follow_shrinks()
            await asyncio.sleep(0)
        assert not running.done()
        running.cancel()

    async def survives(self, name, mib):
        pid = self.use(name, mib, has_limiter=False)
        await self.settle()
        task = self.card.tasks[pid]
        self.card.end(pid)
        return task not in self.card.killed


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(tmp_path)
    PlayedDriver(node.card, monkeypatch)
    for pause in ("REVIEW_SECONDS", "INPUT_PAUSE_SECONDS"):
        monkeypatch.setattr(monitor, pause, 0)
    return node


@pytest.fixture(params=[False, True], ids=["same agent", "from the checkpoint"])
def maybe_restart(request, node):
    return node.restart if request.param else lambda: None


@in_a_loop
async def test_the_guard_holds_a_slice_that_has_grown(node, maybe_restart):
    node.prepare("a", 2000)
    assert await node.survives("a", 2000) and not await node.survives("a", 5000)
    node.resize("a", 5000)
    maybe_restart()
    assert node.granted_mib("a") == 5000
    assert await node.survives("a", 5000) and not await node.survives("a", 5500)
    with pytest.raises(ConflictError):
        node.prepare("b", 6000)
    node.state.unprepare("a")
    maybe_restart()
    assert not (node.state.snapshot().admitted or any((node.folder / "cdi").iterdir()))
    node.prepare("b", 6000)


@in_a_loop
async def test_a_shrink_ends_nobody_and_the_guard_follows_use_down_to_it(node, maybe_restart):
    node.prepare("a", 8000)
    kept, freed = node.use("a", 1500), node.use("a", 4500)
    node.resize("a", 2000)
    maybe_restart()
    assert (node.granted_mib("a"), node.booked_mib("a")) == (2000, 8000)
    await node.settle()
    assert node.booked_mib("a") == 6000 and not node.card.killed
    with pytest.raises(ConflictError):
        node.prepare("b", 8000)

    node.card.end(freed)
    await node.settle()
    maybe_restart()
    assert node.booked_mib("a") == 2000 and not node.state.snapshot().shrinking
    node.card.end(kept)
    assert await node.survives("a", 2000) and not await node.survives("a", 2500)
    node.prepare("b", 8000)


@in_a_loop
async def test_a_running_monitor_hears_of_a_resize(node):
    def limits():
        return [
            each.tenant.limit_mib
            for each in watching.guard.input.bookings.by_card[uuid(0)].values()
        ]

    node.prepare("a", 2000)
    watching = monitor.Monitor(node.context, node.state)
    watching.guard.start = lambda: None
    running = asyncio.create_task(watching.run())
    for mib in (3000, 4000):
        node.resize("a", mib)
        await until(lambda mib=mib: limits() == [mib])
    running.cancel()


@in_a_loop
async def test_a_blind_guard_gives_no_room_back(node):
    node.prepare("a", 8000)
    node.card.problem = "NVML lists no processes for this card"
    node.resize("a", 2000)
    await node.settle()
    assert node.booked_mib("a") == 8000


def test_a_container_that_starts_again_keeps_its_new_size(node, maybe_restart):
    node.prepare("a", 4000)
    for mib in (6000, 1000):
        node.resize("a", mib)
        maybe_restart()
        node.prepare("a", 4000)
        assert node.granted_mib("a") == mib


def test_the_page_that_a_container_has_mapped_stays_in_place(node, maybe_restart):
    node.prepare("a", 4000)
    with open(node.folder_of("a") / LIVE_FILE, "rb") as mapped:
        maybe_restart()
        node.prepare("a", 4000)
        node.resize("a", 5000)
        assert decode_live(mapped.read())[0].memory_mib == 5000


def test_a_container_that_may_still_run_an_older_limiter_is_known_as_such(node, maybe_restart):
    node.prepare("old", 4000), node.prepare("new", 4000)
    write_grant(node.folder_of("old"), (GrantedGpu(uuid(0), 4000),))
    maybe_restart()
    node.prepare("old", 4000)
    files = node.state.limiter_files
    assert [files.reads_live_page(name, "main") for name in ("old", "new")] == [False, True]


def test_use_that_was_read_for_an_earlier_resize_is_ignored(node):
    node.prepare("a", 8000)
    node.resize("a", 2000)
    (earlier,) = node.state.snapshot().shrinking
    node.resize("a", 9000)
    node.state.follow_use(earlier, 0)
    assert (node.granted_mib("a"), node.booked_mib("a")) == (9000, 9000)


def test_a_resize_that_is_refused_changes_nothing(node):
    node.prepare("a", 4000), node.prepare("b", 4000)
    before = node.state.snapshot()
    with pytest.raises(ConflictError, match="10001 of 10000 MiB"):
        node.resize("a", 6001)
    for wrong in (("a", 0), ("a", 2000, "other"), ("c", 2000)):
        with pytest.raises(BadInputError):
            node.resize(*wrong)
    with pytest.raises(BadInputError, match="no room has been made"):
        node.state.resize("a", "main", Size(memory_mib=5000), 1)
    assert node.state.snapshot() == before and node.granted_mib("a") == 4000


def test_a_whole_card_is_not_resized(node):
    node.prepare("a", 10000, whole=True)
    with pytest.raises(BadInputError, match="cannot be resized"):
        node.resize("a", 5000)


def test_the_record_of_a_shrinking_pod_is_still_an_assignment_of_what_it_may_hold(node):
    node.prepare("a", 8000)
    node.resize("a", 2000)
    stored = decode((node.run_folder / "pods/a/assignment.json").read_text(), Assignment)
    assert stored == Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=8000),))
