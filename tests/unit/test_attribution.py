"""From a process to its container, its limit, and its card's health."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest
from msgspec import structs

from aliquot.agent.devices import hardware
from aliquot.agent.devices.base_spec import CONTROL_NODES, Source
from aliquot.agent.devices.cdi import BaseSpec, _Device
from aliquot.agent.devices.driver_root import DriverRoot, DriverSearch
from aliquot.agent.kubelet.checkpoint import Given, OtherDevices
from aliquot.agent.kubelet.replicas import Replicas
from aliquot.agent.monitor.tenants import MPS_SERVER, SCRUB, NodeBookings, Owner, bookings_of
from aliquot.enforce.guard.guard import Guard, Rules
from aliquot.enforce.guard.processes import Process
from aliquot.gpu.nvml import Card, Driver
from aliquot.gpu.observer import Reading
from aliquot.host.cgroups import Membership, container_by_mounts, parse_membership
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.chips import Chip
from aliquot.model.errors import UnavailableError
from aliquot.model.health import QUIET_SECONDS, SETTLING_SECONDS, Signs, trouble_after
from aliquot.model.pod import LivePod
from tests.support.builders import inventory, uuid

UID = "0a1b2c3d-1111-2222-3333-444455556666"
SLICE, ID, OTHER = UID.replace("-", "_"), "ab" * 32, "cd" * 32
SYSTEMD = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{SLICE}.slice"


@pytest.mark.parametrize(
    "text",
    [
        f"0::{SYSTEMD}/cri-containerd-{ID}.scope",
        f"0::{SYSTEMD}/crio-{ID}.scope/container",
        f"0::/kubepods/besteffort/pod{UID}/{ID}",
        f"0::/../../pod{UID}/crio-{ID}",
        f"12:rdma:/\n4:memory:/kubepods/pod{UID}/{ID}\n0::/system.slice/containerd.service",
        f"3:cpu,cpuacct:{SYSTEMD}/docker-{ID}.scope\n1:name=systemd:/",
        f"4:memory:/system.slice/containerd.service/kubepods-pod{SLICE}.slice:cri-containerd:{ID}",
        f"0::/docker/{OTHER}/kubelet/kubepods/pod{UID}/{ID}",
        f"0::/kubepods/pod{UID}/{ID}/pod{UID.replace('0', '9')}/{OTHER}",
    ],
    ids=range(9),
)
def test_every_layout_of_cgroups(text):
    assert parse_membership(text) == (UID, ID)


def test_what_is_in_no_container():
    assert parse_membership("0::/user.slice/user-1000.slice/session-3.scope") == ("", "")
    assert parse_membership(f"0::{SYSTEMD}/crio-conmon-{ID}.scope") == (UID, "")
    assert parse_membership(f"0::/system.slice/docker-{ID}.scope") == ("", ID)


def live(*slices, running=()):
    assignment = Assignment(slices=slices)
    return LivePod(UID, "team", "p", "n1", False, None, True, assignment, tuple(running))


def piece(name, mib, **settings):
    return Slice(container=name, uuid=uuid(0), memory_mib=mib, **settings)


def seen(pod, membership, own_namespace="", **claims):
    bookings = NodeBookings({UID: pod}, bookings_of(pod), own_namespace)
    tenants = bookings.tenants(uuid(0), {Owner(Membership(*membership), **claims): {7: 100}})
    return [(t.who.container, t.mode, t.limit_mib, t.used_mib) for t in tenants]


SLICES = piece("first", 9000, role="init"), piece("a", 1000), piece("b", 2000)


def test_a_container_is_found_by_its_id():
    named = live(*SLICES, running=[("a", ID), ("logs", OTHER)])
    idle = ("b", "enforced", 2000, 0)
    assert seen(named, (UID, ID), container_by_mounts="b") == [("a", "enforced", 1000, 100), idle]
    assert seen(named, (UID, OTHER))[0] == ("logs", "unbooked", 0, 100)
    assert seen(named, ("", "ef" * 32))[0] == ("", "unmanaged", 0, 100)
    assert seen(live(*SLICES, running=[("first", ID)]), (UID, ID)) == [
        ("first", "enforced", 9000, 100)
    ]


@pytest.mark.parametrize(("card", "warnings"), [(0, []), (1, ["unbooked"])])
def test_a_pod_that_has_just_ended_is_not_said_to_have_strayed_onto_its_own_card(card, warnings):
    pod = live(piece("a", 1000))._replace(finished=True)
    process = Process(Owner(Membership(UID, ID), "", "a"), has_driver=True, has_limiter=True)
    processes = SimpleNamespace(inode=int, describe=lambda *_: process)
    found = []
    guard = Guard(lambda *_: Reading(100, 9000, {7: 100}), processes, found.append, float)
    guard.look_at(uuid(card), NodeBookings({UID: pod}, bookings_of(pod)), Rules(True, 16))
    assert [each.kind for each in found] == warnings


@pytest.mark.parametrize("running", [[], [("b", OTHER)], [("first", OTHER)]])
def test_an_id_that_is_not_reported_yet_gets_its_own_limit_or_no_name_and_the_largest(running):
    pod = live(*SLICES, running=running)
    assert seen(pod, (UID, ID), container_by_mounts="a")[0] == ("a", "enforced", 1000, 100)
    assert seen(pod, (UID, ID))[0] == ("", "enforced", 9000, 100)
    mixed = live(*SLICES, piece("c", 500, enforced=False), running=running)
    assert seen(mixed, (UID, ID))[0] == ("", "unenforced", 9000, 100)


def test_mounts_name_a_container_only_if_they_agree_and_never_split_one():
    def mounted(*sources):
        lines = (f"91 80 8:1 {source} /dev/termination-log rw - ext4" for source in sources)
        return container_by_mounts("\n".join(lines), UID)

    own, sibling = (f"/var/lib/kubelet/pods/{UID}/containers/{name}/1f2e3d4c" for name in "ab")
    assert mounted("/", own) == "a"
    assert mounted(own, sibling) == mounted(own.replace("0a1b", "9999")) == mounted() == ""
    assert len({Owner(Membership(UID, ID), "", "a", SCRUB), Owner(Membership(UID, ID))}) == 1


@pytest.mark.parametrize("name", [MPS_SERVER, SCRUB])
def test_our_helpers_are_unmanaged_only_in_our_own_namespace(name):
    pod = live(running=[("mps", ID)])
    assert seen(pod, (UID, ID), "team", helper=name) == [("", "unmanaged", 0, 100)]
    assert seen(pod, (UID, ID), "aliquot", helper=name)[0][1] == "unbooked"
    assert seen(pod, (UID, ID), "team")[0][1] == "unbooked"


def test_replicas_keep_their_share_through_a_change_of_config_and_a_restart(tmp_path):
    def limits(replicas, *ids):
        offered = {"nvidia.com/gpu": frozenset(f"{uuid(0)}::{n}" for n in range(replicas))}
        plugins = OtherDevices(offered, [Given(UID, "main", frozenset(ids))])
        bookings = Replicas(tmp_path, True).bookings(plugins, {UID: live()}, inventory(16000))
        return [(each.tenant.mode, each.tenant.limit_mib) for each in bookings]

    two = f"{uuid(0)}::0", f"{uuid(0)}::3"
    assert limits(0, *two) == limits(1, uuid(0)) == limits(1, "nvidia0") == [("unguarded", 16000)]
    assert limits(4, *two) == limits(8, *two) == limits(0, *two) == [("enforced", 8000)]
    assert (
        tmp_path / "replicas.json"
    ).read_text() == f'{{"version":1,"replicas":{{"{UID}/{uuid(0)}":4}}}}'


@pytest.mark.parametrize("xid", [13, 31, 43, 45, 68, 109])
def test_an_applications_xid_changes_nothing(xid):
    assert trouble_after(None, Signs(xids=(xid,)), 0) is None


@pytest.mark.parametrize(
    ("fault", "afterwards", "seconds"),
    [
        (Signs(lost=True), Signs(), SETTLING_SECONDS),
        (Signs(xids=(48,)), Signs(needs_reset=False, in_use=True), SETTLING_SECONDS),
        (Signs(needs_reset=True), Signs(needs_reset=False), SETTLING_SECONDS),
        (Signs(xids=(48,)), Signs(), QUIET_SECONDS),
    ],
)
def test_when_a_card_returns(fault, afterwards, seconds):
    trouble = trouble_after(None, fault, 0)
    assert trouble_after(trouble, afterwards, seconds - 1) == trouble
    assert trouble_after(trouble, afterwards, seconds) is None
    assert trouble_after(trouble, Signs(needs_reset=True), 10_000).condition == trouble.condition


def hardware_in(folder, source):
    search = DriverSearch(folder, DriverRoot(folder, folder, folder))
    return hardware.Hardware(search, source, folder, lambda: None)


def test_an_agent_that_starts_while_cards_are_lost_remembers_them(tmp_path, monkeypatch):
    cards = [Card(n, uuid(n), "A30", 24576, 318, False, compute_capability=(8, 0)) for n in (0, 1)]

    common = {"deviceNodes": [{"path": path} for path in CONTROL_NODES]}
    common["mounts"] = [{"containerPath": "/lib/libcuda.so.1"}]
    for path in CONTROL_NODES:
        (tmp_path / path[1:]).mkdir(parents=True)

    def start(*lost):
        def toolkit(order):
            if lost:
                raise UnavailableError("nvidia-ctk failed")
            return BaseSpec("0.5.0", [_Device(card.uuid, {}) for card in cards], common)

        answering = [card for card in cards if card.number not in lost]
        driver = Driver("580", False, answering, dict.fromkeys(lost, "lost"))
        monkeypatch.setattr(hardware, "read_driver", lambda root: driver)
        node = hardware_in(tmp_path, Source(toolkit))
        asyncio.run(node.wait_for_driver())
        assert node.unreadable == set(lost)
        assert not any(gpu.withheld for gpu in node.inventory.gpus)
        return structs.replace(node.inventory, notes=(), conditions=())

    (tmp_path / "cards.json").write_text("damaged")
    assert start() == start(0) == start(0, 1)
    # Format version 1 ends each card before its chip.
    stored = json.loads((tmp_path / "cards.json").read_text())
    stored["driver"][2] = [card[:13] for card in stored["driver"][2]]
    (tmp_path / "cards.json").write_text(json.dumps(stored))
    cards[1] = cards[1]._replace(chip=Chip(40, (7, 5)))
    assert [gpu.chip for gpu in start(0).gpus] == [None, cards[1].chip]


def test_an_agent_says_that_it_waits_for_nvml(tmp_path, monkeypatch, caplog):
    answers = threading.Event()

    async def start():
        waiting = asyncio.create_task(hardware_in(tmp_path, None).wait_for_driver())
        while not caplog.records:
            await asyncio.sleep(0)
        answers.set()
        await waiting

    driver = Driver("580", False, [], {})
    monkeypatch.setattr(hardware, "read_driver", lambda root: answers.wait() and driver)
    monkeypatch.setattr(hardware, "HUNG_SECONDS", 0)
    asyncio.run(start())
    assert "NVML does not answer; waiting" in caplog.text
