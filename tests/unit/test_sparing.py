"""Who is spared, and who is told of memory that is nobody's."""

import pytest

from aliquot.enforce.guard.guard import UNDOING_SECONDS
from aliquot.enforce.guard.process_cache import LOOK_AGAIN_SECONDS
from aliquot.enforce.guard.verdicts import Tenant, Who, crowding_mib
from tests.support.world import World


def killed_in_the_end(world):
    world.look()
    world.now += UNDOING_SECONDS
    world.look()
    return [task.owner for task in world.killed]


@pytest.mark.parametrize(
    ("limit", "over", "neighbour", "is_ended"),
    [
        (2000, 1024, 4000, False),
        (2000, 1025, 4000, True),
        (8000, 2000, 4000, False),
        (8000, 2001, 4000, True),
        (8000, 700, 7300, False),
        (8000, 701, 7300, True),
        (8000, 200, 8000, False),  # within the tolerance, while the neighbour is idle
    ],
)
def test_a_tenant_with_the_limiter_is_spared_while_its_neighbours_have_their_room(
    limit, over, neighbour, is_ended
):
    world = World(a=("enforced", limit), b=("enforced", neighbour))
    world.start("a", limit + over, has_limiter=True)
    assert killed_in_the_end(world) == ["a"] * is_ended
    world.look()
    assert world.kinds() == ["ended" if is_ended else "spared"]


def test_one_process_without_the_limiter_ends_the_allowance():
    world = World(a=("enforced", 4000))
    world.start("a", 4200, has_limiter=True), world.start("a", 100)
    world.look()
    assert [task.mib for task in world.killed] == [4200]
    assert world.findings[-1].tenant.sees_slice


def test_a_load_that_is_undone_in_time_ends_nobody_and_is_not_told():
    world = World(a=("enforced", 4000), b=("unenforced", 1000), c=("enforced", 10000))
    pid, _ = world.start("a", 9000, has_limiter=True), world.start("b", 1500, has_limiter=True)
    world.look(), world.look()
    world.tasks[pid].mib = 4000
    assert (killed_in_the_end(world), world.kinds()) == ([], [])


def test_a_process_that_finds_a_way_around_the_limiter_later_is_noticed():
    world = World(a=("enforced", 4000))
    pid = world.start("a", 1000, has_limiter=True)
    assert world.look().tenants[0].has_limiter
    world.tasks[pid].is_bypassed, world.tasks[pid].mib = True, 1100
    world.look()
    world.now += LOOK_AGAIN_SECONDS
    assert world.look().tenants[0].is_bypassed and world.kinds() == ["bypassed"]


@pytest.mark.parametrize("has_limiter", [True, False])
@pytest.mark.parametrize("holder", ["managed", "stray", "host", "borrower"])
def test_nobody_is_ended_because_another_has_filled_the_card(holder, has_limiter):
    bookings = {"stray": ("unbooked", 0), "borrower": ("unenforced", 1000)}
    world = World(calm=("enforced", 4000), idle=("enforced", 1000), **bookings)
    world.start("calm", 4038, has_limiter=has_limiter)
    if holder == "managed":
        world.managed = world.free - 100
    else:
        world.start(holder, world.free - 100)
    assert set(killed_in_the_end(world)) == {holder} & {"borrower"}


def test_a_neighbours_managed_memory_is_not_both_gone_and_owed():
    world = World(24258, owner=("enforced", 12288), trusted=("unenforced", 4096))
    world.start("trusted", 4508), world.start("owner", 308, has_limiter=True)
    world.managed = 11000
    assert killed_in_the_end(world) == []


def test_of_two_that_are_over_the_one_with_the_limiter_goes_last():
    world = World(a=("enforced", 4000), b=("unenforced", 4000), idle=("enforced", 7000))
    world.start("a", 4900, has_limiter=True), world.start("b", 4800)
    assert set(killed_in_the_end(world)) == {"b"}


@pytest.mark.parametrize(
    ("unattributed", "declared", "taken"),
    [(4000, 0, 0), (5000, 0, 1000), (11000, 11000, 0), (11000, 5000, 2000), (5000, 9000, 0)],
)
def test_memory_that_is_nobodys_is_told_only_when_it_takes_booked_room(
    unattributed, declared, taken
):
    tenants = [Tenant(Who(), "enforced", 12000, {1: 500})]
    assert crowding_mib(tenants, 15500 - unattributed, unattributed, declared) == taken
