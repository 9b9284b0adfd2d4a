"""From a process to its container, its limit, and its card's health."""

import pytest

from aliquot.agent.checkpoint import Given, OtherPlugins
from aliquot.agent.replicas import Replicas
from aliquot.agent.roster import NodeRoster, Owner, assigned_seats
from aliquot.gpu.cgroups import Membership, parse_membership
from aliquot.kube.objects import LivePod
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.health import QUIET_SECONDS, SETTLING_SECONDS, Signs, trouble_after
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


def seen(pod, membership):
    roster = NodeRoster({UID: pod}, assigned_seats(pod))
    tenants = roster.tenants(uuid(0), {Owner(Membership(*membership)): {7: 100}})
    return [(t.who.container, t.mode, t.limit_mib, t.used_mib) for t in tenants]


def test_a_container_is_found_by_its_id_and_before_that_is_given_the_benefit():
    slices = piece("first", 9000, role="init"), piece("a", 1000), piece("b", 2000)
    named = live(*slices, running=[("a", ID), ("logs", OTHER)])
    idle = ("b", "enforced", 2000, 0)
    assert seen(named, (UID, ID)) == [("a", "enforced", 1000, 100), idle]
    assert seen(named, (UID, OTHER))[0] == ("logs", "unbooked", 0, 100)
    assert seen(live(*slices), (UID, ID))[0] == ("first", "enforced", 9000, 100)
    assert seen(named, ("", "ef" * 32))[0] == ("", "unmanaged", 0, 100)
    assert seen(live(*slices, running=[("first", ID)]), (UID, ID)) == [
        ("first", "enforced", 9000, 100)
    ]


def test_replicas_keep_their_share_through_a_change_of_config_and_a_restart(tmp_path):
    def limits(replicas, *ids):
        offered = {"nvidia.com/gpu": frozenset(f"{uuid(0)}::{n}" for n in range(replicas))}
        plugins = OtherPlugins(offered, [Given(UID, "main", frozenset(ids))])
        seats = Replicas(tmp_path, True).seats(plugins, {UID: live()}, inventory(16000))
        return [(seat.tenant.mode, seat.tenant.limit_mib) for seat in seats]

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
    assert trouble_after(trouble, Signs(needs_reset=True), 10_000).reason == trouble.reason
