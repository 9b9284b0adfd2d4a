"""The guard, on a card and processes that the tests play."""

import errno
import itertools
import random

import pytest

from aliquot.enforce.guard.guard import HIDDEN_SECONDS, CardState, Finding, Guard
from aliquot.enforce.guard.history import UsageHistory
from aliquot.enforce.guard.processes import Process
from aliquot.enforce.guard.verdicts import Tenant, Who, judge, unsold_mib
from aliquot.gpu.observer import Reading
from aliquot.model.inventory import Gpu
from aliquot.model.sizing import ADVICE_AFTER_SECONDS
from tests.support.world import OBSERVING, TOLERANCE, World


def killed_by_one_look(world):
    world.look()
    return [task.mib for task in world.killed]


@pytest.mark.parametrize(
    ("sizes", "outsider", "killed"),
    [
        ([4000 + TOLERANCE], 0, []),
        ([4001 + TOLERANCE], 0, [4001 + TOLERANCE]),
        ([300, 5000, 200], 0, [5000]),
        ([2100, 2200, 2000, 1900], 0, [2200, 2100]),
        ([4001], 11999, []),
        ([4000], 12000, []),
    ],
)
def test_the_largest_processes_go_until_the_container_fits(sizes, outsider, killed):
    world = World(a=("enforced", 4000))
    for mib in sizes:
        world.start("a", mib)
    world.start("host", outsider)
    assert killed_by_one_look(world) == killed


@pytest.mark.parametrize(("use", "is_ended"), [(4000, False), (10000, False), (10001, True)])
def test_an_unenforced_container_goes_only_when_its_neighbours_need_the_room(use, is_ended):
    world = World(free=("unenforced", 4000), busy=("enforced", 4000), idle=("enforced", 2000))
    world.start("busy", 1000)
    world.start("free", use)
    state = world.look()
    assert bool(world.killed) == is_ended
    assert unsold_mib(state.tenants, state.reading.used_mib) == use - 4000


def test_nobody_pays_for_others_memory():
    world = World(a=("enforced", 4000), b=("unenforced", 4000), c=("unbooked", 0))
    for owner in ("a", "b", "c", "host"):
        world.start(owner, 3000)
    world.managed = 4000
    state = world.look()
    assert (world.killed, state.unattributed_mib) == ([], 4000)
    assert world.kinds() == ["unbooked"] and unsold_mib(state.tenants, 16000) == 8000


def test_memory_that_is_counted_twice_ends_nobody():
    world = World(a=("enforced", 4000))
    world.start("a", 3000)
    world.counted_twice = 3000
    assert killed_by_one_look(world) == []


def test_a_process_that_is_slow_to_die_costs_no_second_one():
    world = World(a=("enforced", 4000), b=("enforced", 4000))
    world.start("a", 11900), world.start("a", 50), world.start("b", 4050)
    for _ in range(5):
        assert killed_by_one_look(world) == [11900]


def test_a_reused_pid_is_not_hit():
    for calls_before_reuse in range(12):
        world, calls = World(a=("enforced", 1000), b=("enforced", 9000)), itertools.count()
        pid = world.start("a", 5000)

        def reuse(world=world, pid=pid, calls=calls, at=calls_before_reuse):
            if next(calls) == at:
                world.end(pid)
                world.start("b", 5000, pid)

        world.meanwhile = reuse
        world.look(), world.look()
        assert {task.owner for task in world.killed} <= {"a"}


def test_a_warning_comes_first_where_no_limiter_holds_and_observe_ends_nothing():
    world = World(a=("enforced", 1000), b=("enforced", 1000))
    pid, _ = world.start("a", 899), world.start("b", 999, has_limiter=True)
    for mib, kinds in (
        (899, []),
        (900, ["near-limit"]),
        (850, []),
        (2000, ["would-end"]),
        (2100, []),
    ):
        world.tasks[pid].mib = mib
        world.findings.clear()
        world.look(OBSERVING)
        assert world.kinds() == kinds
    assert world.killed == [] and killed_by_one_look(world) == [2100]


def test_a_blind_guard_says_so_and_ends_nothing():
    def over():
        world = World(a=("enforced", 1000))
        world.start("a", 5000)
        return world

    failing, slow, hidden, old_kernel = over(), over(), over(), over()
    failing.problem = "NVML hides the processes' figures"
    slow.meanwhile = lambda: setattr(slow, "now", slow.now + 2)
    hidden.describe = lambda pid, known: Process("a", has_driver=False)
    assert hidden.look().blind == ""
    hidden.now += HIDDEN_SECONDS

    def no_pidfd(pid):
        raise OSError(errno.ENOSYS, "Function not implemented")

    old_kernel.pin = no_pidfd
    for world, said in (
        (failing, "hides"),
        (slow, "slowly"),
        (hidden, "namespace"),
        (old_kernel, "pidfd"),
    ):
        assert said in world.look().blind and world.killed == []


def change_at_random(world, chance):
    owner, pids = chance.choice([*world.bookings, "host"]), list(world.tasks)
    limit = world.bookings.get(owner, ("", 3000))[1] or 1000
    # Half of the owners are careful, and go up to the very last MiB.
    room = limit - world.use_of(owner) if owner < "d" else chance.choice([limit, 300, 4000])
    mib = max(0, min(world.free, chance.choice([room, chance.randint(0, max(0, room))])))
    action = chance.random()
    if action < 0.35 and mib:
        world.start(owner, mib)
    elif action < 0.6 and (own := [pid for pid in pids if world.tasks[pid].owner == owner]):
        world.tasks[chance.choice(own)].mib += mib
    elif action < 0.8 and pids:
        world.end(chance.choice(pids))
    elif action < 0.9:
        world.managed = chance.randint(0, world.managed + world.free) * chance.randint(0, 1)
    else:
        world.problem = "NVML fails" * (chance.random() < 0.2)


def test_in_1000_random_histories_no_innocent_container_is_ended_and_no_guilty_one_stays():
    kills = 0
    for seed in range(1000):
        chance = random.Random(seed)
        modes = ["enforced"] * 4 + ["unenforced"] * 2 + ["unguarded", "unbooked"]
        world = World(
            **{name: (chance.choice(modes), chance.randint(500, 2600)) for name in "abcdef"}
        )
        world.meanwhile = lambda w=world, c=chance: c.random() < 0.15 and change_at_random(w, c)
        for _ in range(40):
            change_at_random(world, chance)
            world.look()
            uses, free = world.at_reading
            owed = sum(
                max(0, mib - uses[n])
                for n, (mode, mib) in world.bookings.items()
                if mode == "enforced"
            )
            # What an ended container had in use within its slice becomes its due again.
            freed_by_enforced = sum(
                t.mib for t in world.killed if world.bookings[t.owner][0] == "enforced"
            )
            for task in world.killed:
                mode, limit = world.bookings[task.owner]
                over = uses[task.owner] - limit
                assert task.owner >= "d" and over > 0, seed
                assert mode == "unenforced" or over > TOLERANCE or free < TOLERANCE, seed
                assert mode in ("enforced", "unenforced"), seed
                assert mode == "enforced" or free < owed + freed_by_enforced, seed
            kills += len(world.killed)
            for pid in [pid for pid, task in world.tasks.items() if task in world.killed]:
                world.end(pid)
            world.killed.clear()
        world.meanwhile, world.problem = lambda: None, ""
        world.now += 60
        world.look()
        for name, (mode, limit) in world.bookings.items():
            left = world.use_of(name) - sum(t.mib for t in world.killed if t.owner == name)
            assert mode != "enforced" or left <= limit + TOLERANCE, seed
    assert kills > 1000


def test_a_blind_spell_does_not_repeat_a_finding():
    world = World(a=("enforced", 1000))
    world.start("a", 5000)
    for problem in ("", "NVML fails", ""):
        world.problem = problem
        world.look(OBSERVING)
    tasks, world.tasks, world.managed = world.tasks, {}, 5000  # hidden, too briefly to be blind
    world.look(OBSERVING)
    world.tasks, world.managed = tasks, 0
    world.look(OBSERVING)
    assert world.kinds() == ["near-limit", "would-end"]


SEAT = Tenant(Who("uid", container="main"), "enforced", 8000)
UNNAMED = Tenant(Who("uid"), "enforced", 8000, {1: 5000}, is_provisional=True)


def test_a_container_without_a_name_is_not_owed_its_booking_twice():
    neighbour = Tenant(Who("other"), "unenforced", 1000, {2: 2000})
    assert judge([SEAT, UNNAMED, neighbour], 3000, TOLERANCE) == []
    assert judge([SEAT, UNNAMED, neighbour], 2999, TOLERANCE) == [(neighbour, (2,))]


def report_of(history, now=0, blind=""):
    return history.card_report(
        Gpu(uuid="gpu", index=0, model="A30", memory_mib=16000, blind=blind), now
    )


def history_of(reading, *tenants):
    history = UsageHistory()
    history.see("gpu", CardState(reading, list(tenants), reading.problem), 0)
    return history


def test_an_mps_clients_compute_is_unknown_and_not_zero():
    client, other = (Tenant(Who(str(pid)), "enforced", 2000, {pid: 500}) for pid in (1, 2))
    history = history_of(Reading(1000, 15000, mps_clients=frozenset({1})), client, other)
    history.utilization["gpu"] = {99: 80}  # the server
    card = report_of(history)
    assert [each["usedComputePercent"] for each in (card, *card["tenants"])] == [80, None, 0]


def test_an_ending_without_a_name_is_counted_and_blames_nobody():
    history = history_of(Reading(5000, 11000), SEAT, UNNAMED)
    assert report_of(history)["bookedMiB"] == 8000
    history.note(Finding("ended", "gpu", UNNAMED, (1,)), 0)
    history.see("gpu", CardState(Reading(0, 16000), [SEAT]), 1)
    assert [
        (t["container"], t["peakMiB"], t["findings"]) for t in report_of(history)["tenants"]
    ] == [
        ("", 5000, {"ended": 1}),
        ("main", 0, {}),
    ]


def test_what_nvml_does_not_give_is_not_reported_as_zero():
    failing = report_of(history_of(Reading(problem="NVML fails")))
    hanging = report_of(history_of(Reading(500, 15500)), blind="NVML does not answer")
    for report in (failing, hanging, report_of(UsageHistory())):
        assert report["usedMiB"] is report["unmanagedMiB"] is report["unattributedMiB"] is None


@pytest.mark.parametrize(
    ("seconds", "unattributed", "enough"),
    [(4, 0, None), (ADVICE_AFTER_SECONDS, 0, 1280), (ADVICE_AFTER_SECONDS, 5000, None)],
)
def test_a_smaller_size_is_advised_only_on_good_grounds(seconds, unattributed, enough):
    history = history_of(Reading(1000 + unattributed, 9000), SEAT._replace(processes={1: 1000}))
    assert report_of(history, seconds)["tenants"][0]["enoughMiB"] == enough


@pytest.mark.parametrize("confirmed", [True, False])
def test_a_client_of_mps_is_signalled_only_after_its_daemon_has_ended_its_work(confirmed):
    world, asked = World(greedy=("enforced", 1000)), []
    pid = world.start("greedy", 5000)

    def read(uuid, may_reuse):
        return world.read(uuid, may_reuse)._replace(mps_clients=frozenset(world.tasks))

    def end_client(uuid, client):
        asked.append((client, len(world.killed)))
        return confirmed

    world.guard = Guard(read, world, world.findings.append, lambda: world.now, end_client)
    world.look()
    assert (asked, len(world.killed)) == ([(pid, 0)], confirmed)
    assert world.findings[-1].kind == ("ended" if confirmed else "would-end")
