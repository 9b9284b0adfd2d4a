"""Who is parked and who is woken, and what the guard and the host's memory make of that."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.enforce.guard import verdicts
from aliquot.enforce.guard.guard import Guard
from aliquot.host.memory import Headroom, headrooms
from aliquot.model.errors import UnavailableError
from aliquot.model.parking import State, why_driver_cannot_park
from aliquot.placement.parking import USUAL, Moves, Tenant, next_moves, turning_points
from tests.support.world import ENFORCING, TOLERANCE, World

NOW = 1000.0


def running(key, idle=0, awake=100, mib=10, **more):
    return Tenant(key, mib, State.RUNNING, 300, NOW - idle, NOW - awake, **more)


def waiting(key, waited=0, mib=10):
    return Tenant(key, mib, State.PARKED, 300, wished_at=NOW - waited)


@pytest.mark.parametrize(
    ("tenants", "room", "moves"),
    [
        ([running("a", 299)], 10, Moves()),
        ([running("a", 300), running("b", 400)], 20, Moves(park="b")),
        ([waiting("new"), waiting("old", 1)], 20, Moves(wake="old")),
        ([waiting("w"), waiting("a")._replace(state=State.WAKING)], 20, Moves()),
        ([waiting("w"), running("a")._replace(state=State.PARKING)], 20, Moves(wake="w")),
        ([waiting("w"), running("a", 2), running("b", 9)], 20, Moves(park="b")),
        ([waiting("w"), running("a", 2), running("new", 9, awake=9)], 20, Moves(park="a")),
        ([waiting("w", 29), running("a"), running("b")], 20, Moves()),
        ([waiting("w", 30), running("a"), running("b", awake=200)], 20, Moves(None, "b", True)),
        ([waiting("w", 99), running("new", awake=1)], 10, Moves()),
        ([running("a", awake=1), running("b", 1, awake=1)], 15, Moves(None, "b", True)),
        # A small waker does not pass a large one, unless that can never have its room.
        ([waiting("large", 1, 20), waiting("w"), running("a")], 20, Moves()),
        ([waiting("large", 1, 20), waiting("w"), running("a", stays=True)], 20, Moves(wake="w")),
    ],
)
def test_the_next_move(tenants, room, moves):
    assert next_moves(tenants, room, NOW) == moves


@given(st.lists(st.integers(1, 10), min_size=2, max_size=8), st.integers(10, 25))
def test_among_tenants_that_never_rest_each_gets_its_turns_and_the_card_holds_them(sizes, room):
    tenants = {str(n): waiting(str(n), mib=mib) for n, mib in enumerate(sizes)}
    now, longest = NOW, len(sizes) * (USUAL.patience_seconds + USUAL.least_stay_seconds)
    for _ in range(200):
        tenants = {key: each._replace(active_at=now) for key, each in tenants.items()}
        wake, park, _ = next_moves(list(tenants.values()), room, now)
        if wake:
            tenants[wake] = tenants[wake]._replace(
                state=State.RUNNING, woken_at=now, wished_at=None
            )
        if park:
            assert now >= tenants[park].woken_at + USUAL.least_stay_seconds
            tenants[park] = tenants[park]._replace(state=State.PARKED, wished_at=now)
        if not (wake or park):
            now = min(time for time in turning_points(list(tenants.values())) if time > now)
        assert sum(each.mib for each in tenants.values() if each.state == State.RUNNING) <= room
        assert all(now - (each.wished_at or now) <= longest for each in tenants.values())


def test_a_neighbour_may_borrow_a_parked_slices_room_until_that_wants_it():
    def ended(state, others=()):
        own = verdicts.Tenant(verdicts.Who(pod="own"), "enforced", 8000, parking=state)
        borrower = verdicts.Tenant(verdicts.Who(pod="borrower"), "unenforced", 1000, {1: 5000})
        return bool(verdicts.judge([own, borrower, *others], 5000, TOLERANCE))

    assert [ended(state) for state in State] == [True, True, False, False, True, True]


def test_nobody_pays_for_the_room_that_a_park_is_about_to_free():
    def tenant(name, limit, used, parking=""):
        return verdicts.Tenant(verdicts.Who(pod=name), "enforced", limit, used, parking=parking)

    tenants = [tenant("slightly-over", 2000, {1: 2300}), tenant("a", 4000, {2: 3000}, "running")]
    tenants += [tenant("waits", 4000, {}, "waiting"), tenant("b", 2000, {}, "waiting")]
    assert verdicts.judge(tenants, 4700, TOLERANCE) == verdicts.judge(tenants[:3], 4700, TOLERANCE)
    assert verdicts.unsold_mib([tenant("parked", 8000, {}, "parked")], 3000) == 3000


def test_the_guard_leaves_a_restored_process_to_be_parked_before_it_is_ended():
    world, handed_over = World(greedy=("enforced", 1000)), []
    restored, fresh = world.start("greedy", 3000), world.start("greedy", 2000)

    def end_restored(pid):
        handed_over.extend([pid] * (pid == restored))
        return pid == restored

    guard = Guard(world.read, world, world.findings.append, lambda: 0, end_restored=end_restored)
    guard.look_at("gpu", world, ENFORCING)
    assert (handed_over, world.killed) == ([restored], [world.tasks[fresh]])
    assert "ended" in world.kinds()


@pytest.mark.parametrize("is_v1", [True, False])
def test_every_limit_above_a_process_counts_and_clean_cache_is_free(tmp_path, is_v1):
    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def limit(group, limit_mib, used_mib, cached_mib=0, dirty_mib=0):
        names = (
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_active_file",
            "total_dirty",
        )
        names = names if is_v1 else ("memory.max", "memory.current", "active_file", "file_dirty")
        folder, none = f"cgroup/{'memory/' * is_v1}{group}", 1 << 62 if is_v1 else "max"
        write(f"{folder}/{names[0]}", f"{limit_mib << 20 if limit_mib else none}\n")
        write(f"{folder}/{names[1]}", f"{used_mib << 20}\n")
        write(
            f"{folder}/memory.stat",
            f"{names[2]} {cached_mib << 20}\n{names[3]} {dirty_mib << 20}\n",
        )

    write("proc/meminfo", "MemTotal: 65536000 kB\nMemAvailable: 10240000 kB\nHugePages_Free: 0\n")
    write("proc/7/cgroup", "4:memory:/pods/pod/own\n0::/\n" if is_v1 else "0::/pods/pod/own\n")
    (
        limit("pods", None, 9000),
        limit("pods/pod", 5000, 4900),
        limit("pods/pod/own", 4000, 3900, 900, 100),
    )
    found = headrooms(7, tmp_path / "cgroup", tmp_path / "proc")
    pod = tmp_path / f"cgroup/{'memory/' * is_v1}pods/pod"
    own = Headroom(900, 4000, pod / "own")
    assert found == [own, Headroom(100, 5000, pod), Headroom(10000, 64000)]
    write("proc/7/cgroup", "0::/../../other\n")
    with pytest.raises(UnavailableError, match="outside this cgroup namespace"):
        headrooms(7, tmp_path / "cgroup", tmp_path / "proc")


def test_which_drivers_park():
    cases = ("570.86.10", "x86_64", False), ("550.90", "x86_64", False), ("580.1", "aarch64", False)
    assert [why_driver_cannot_park(*each) is None for each in cases] == [True, False, False]
