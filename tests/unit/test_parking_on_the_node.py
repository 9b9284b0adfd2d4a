"""What NodeState, the hand-off and the Inventory make of slices that can be parked."""

import asyncio

import pytest
from msgspec import structs

from aliquot.agent.monitor.guard_thread import CardStatus
from aliquot.agent.parking.host_limits import HostLimits
from aliquot.agent.parking.node_parker import NodeParker
from aliquot.agent.publish.inventory import Devices, build_inventory
from aliquot.agent.state.node_state import ConflictError, CrowdedError
from aliquot.enforce.limiter.libraries import GATE
from aliquot.enforce.limiter.live_page import is_gate_shut
from aliquot.enforce.parking.record import Phase, Process, Record, write_record
from aliquot.kube.objects import live_pod
from aliquot.model.config import Config
from aliquot.model.errors import UnavailableError
from aliquot.model.parking import Obstacle, Parking, State, not_parkable
from aliquot.model.resize import Size
from tests.support.agent import Agent, in_a_loop
from tests.support.builders import inventory, node, parkable, place, pod, uuid
from tests.support.control import stored


class Node(Agent):
    """One card of 10000 MiB, which may be sold twice."""

    def __init__(self, folder, driver="580.95.05"):
        super().__init__(folder)
        self.inventory = inventory(10000, driver_version=driver)

    def restart(self):
        super().restart()
        self.context.config.current = Config(oversell=2)

    def start(self, manifest):
        name = manifest["metadata"]["name"]
        if name not in self.pods:
            waiting = live_pod(stored(manifest))
            self.pods[name] = waiting._replace(assignment=place(node(10000), waiting.request))
        self.state.prepare(self.pods[name], self.pods[name].assignment, "main", "token", {})

    def folder_of(self, name):
        return self.state.limiter_files.folder_of(name, "main")

    def stands(self, name, phase, **status):
        """As a restarted agent finds it."""
        write_record(self.folder_of(name), Record(phase=phase, status=Parking(state="", **status)))
        self.restart()
        NodeParker(self.context, self.state)

    @property
    def oversell(self):
        devices = Devices(self.inventory, {uuid(0): CardStatus()}, "enforce")
        return build_inventory(self.state.snapshot(), self.pods, devices, ()).gpus[0].oversell


@in_a_loop
async def test_only_a_slice_that_opted_in_gets_the_gate_which_is_shut_at_first(tmp_path):
    node = Node(tmp_path)
    node.start(parkable("parks", "4000Mi")), node.start(pod("plain", memory="4000Mi"))
    for name, has_gate in {"parks": True, "plain": False}.items():
        assert (GATE in (node.folder_of(name) / "ld.so.preload").read_text()) == has_gate
        assert is_gate_shut(node.folder_of(name)) == has_gate
    NodeParker(node.context, node.state)
    assert node.state.snapshot().parking == {"parks": {"main": Parking(state=State.EMPTY)}}


@pytest.mark.parametrize("phase", Phase)
@in_a_loop
async def test_a_slice_that_never_parks_starts_or_grows_only_into_room_that_is_free(
    tmp_path, phase
):
    node = Node(tmp_path)
    node.start(parkable("a", "4000Mi")), node.start(parkable("b", "4000Mi"))
    node.stands("a", Phase.RUNNING), node.stands("b", phase)
    plain = pod("plain", memory="3000Mi")
    if phase != Phase.PARKED:
        with pytest.raises(CrowdedError):
            node.start(plain)
        assert not node.state.is_prepared("plain", "token")
        node.stands("b", Phase.PARKED)
    node.start(plain)
    assert node.state.room_mib("plain", "main") == 6000
    node.stands("a", Phase.PARKED), node.stands("b", Phase.RUNNING)
    node.state.make_room("plain", "main", Size(memory_mib=6000))
    assert node.state.has_its_room("plain")
    with pytest.raises(ConflictError):
        node.state.make_room("plain", "main", Size(memory_mib=6001))
    node.stands("a", Phase.WAKING)
    assert not node.state.has_its_room("plain")


@in_a_loop
async def test_a_card_is_no_longer_oversold_while_one_of_its_slices_cannot_be_parked(tmp_path):
    node = Node(tmp_path)
    node.start(parkable("a", "6000Mi"))
    node.stands("a", Phase.RUNNING)
    assert node.oversell == 2
    node.stands("a", Phase.RUNNING, obstacle=not_parkable(Obstacle.NCCL, "it uses NCCL"))
    assert node.oversell == 1
    with pytest.raises(ConflictError):
        node.start(parkable("b", "6000Mi"))


@in_a_loop
async def test_on_an_older_driver_nothing_is_oversold_or_gated_and_the_owner_is_told(tmp_path):
    node = Node(tmp_path, driver="550.163.01")
    node.start(parkable("a", "6000Mi"))
    NodeParker(node.context, node.state)
    await asyncio.sleep(0.01)
    assert node.oversell == 1 and not is_gate_shut(node.folder_of("a"))
    (event,) = node.events
    assert event["reason"] == "GpuNotParked" and "needs driver 570 or later" in event["message"]


@in_a_loop
async def test_a_parked_tenant_keeps_its_cards_domain_and_no_scrub_runs_beside_it(tmp_path):
    node = Node(tmp_path)
    node.start(parkable("a", "2000Mi"))
    node.stands("a", Phase.PARKED)
    own = node.pods["a"]._replace(key="b")
    with pytest.raises(ConflictError, match="another trust domain"):
        stranger = structs.replace(own.assignment, trust_domain="other")
        node.state.prepare(own, stranger, "main", "token", {})
    node.gate.run_round(node.state.snapshot())
    node.gate._history.note_use([uuid(0)], "other")  # as if the history had been mixed up
    with pytest.raises(UnavailableError, match="has tenants"):
        node.state.prepare(own, own.assignment, "main", "token", {})
    assert node.scrubbed == []


def test_host_limits_rise_by_the_copies_and_return_whatever_happens_meanwhile(tmp_path):
    (tmp_path / "uid").mkdir()
    whole, own, unlimited = (tmp_path / name for name in ("pod", "container", "other"))
    whole.write_text(str(900 << 20)), own.write_text(str(500 << 20)), unlimited.write_text("max")
    first, second = (Process(pid=pid, started_at=0, mib=100 * pid) for pid in (1, 2))

    def after(*processes):
        """Each time with a new agent."""
        limits = HostLimits(tmp_path, {1: [whole, own], 2: [whole, unlimited]}.get)
        limits.follow({"uid": frozenset(processes)} if processes else {})
        return [int(file.read_text()) >> 20 for file in (whole, own)]

    assert [after(first), after(first), after(first, second)] == [[1000, 600]] * 2 + [[1200, 600]]
    own.write_text(str(700 << 20))  # Kubernetes has resized it.
    assert [after(second), after()] == [[1100, 700], [900, 700]]
    assert unlimited.read_text() == "max" and not list((tmp_path / "uid").iterdir())
