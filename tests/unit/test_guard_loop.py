"""The loop that the agent and `run` share, and its watchdog. The clock is the test's own."""

import threading

import pytest

from aliquot.enforce.guard.guard import CardState
from aliquot.enforce.guard.loop import GuardLoop, Scope
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.gpu.nvml import HANGS, HUNG_SECONDS, Card, DriverFaultError
from aliquot.gpu.observer import Reading
from aliquot.gpu.watchdog import Watchdog
from aliquot.local.tree_guard import PEAK_FILE, TreeGuard
from tests.support.world import ENFORCING, OBSERVING, World


class Slice:
    def __init__(self, mib):
        self.mib = mib

    def tenants(self, uuid, groups):
        return [Tenant(Who(pod="a"), "enforced", self.mib, groups.get("a", {}))]


class Rig:
    """One card with one slice. A round of corrections takes `work` seconds."""

    def __init__(self):
        self.world, self.work, self.rounds, self.looks = World(), 0, [], []
        self.world.now = 0
        self.scope = Scope(["gpu"], Slice(4000), ENFORCING)
        self.loop = GuardLoop(
            self.world.guard,
            self.correct,
            lambda: self.scope,
            self.review,
            0.1,
            self.clock,
            self.sleep,
        )

    def clock(self):
        return self.world.now

    def sleep(self, seconds):
        self.world.now += seconds

    def correct(self):
        self.rounds.append(round(self.clock(), 3))
        self.sleep(self.work)

    def review(self, states, began):
        self.looks.append((round(began, 3), states["gpu"].reading.used_mib))


@pytest.fixture
def rig():
    return Rig()


@pytest.mark.parametrize(
    ("work", "rounds", "looks"),
    [
        (0, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0.3, 0.6]),
        (0.04, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0.34, 0.64]),
        (0.2, [0.1, 0.31, 0.52, 0.73, 0.94, 1.15], [0.72, 1.35]),
    ],
    ids=["idle", "work does not slow it", "it pauses also when rounds run over"],
)
def test_every_third_round_is_followed_by_a_look(rig, work, rounds, looks):
    rig.work = work
    rig.world.start("a", 500)
    rig.loop.run_cycle(), rig.loop.run_cycle()
    assert rig.rounds == rounds
    assert rig.looks == [(time, 500) for time in looks]


def test_each_look_holds_the_sizes_and_rules_of_its_moment(rig):
    rig.world.start("a", 3000)
    for change, killed in (
        ({}, []),
        ({"bookings": Slice(2000), "rules": OBSERVING}, []),
        ({"rules": ENFORCING}, [3000]),
    ):
        rig.scope = rig.scope._replace(**change)
        rig.loop.run_cycle()
        assert [task.mib for task in rig.world.killed] == killed
    assert rig.world.kinds() == ["near-limit", "would-end", "ended"]


def test_a_failure_shows_and_is_logged_once_and_then_the_guard_goes_on(rig, caplog):
    rig.world.start("a", 9000)
    rig.world.meanwhile = lambda: 1 / 0
    rig.loop.run_cycle(), rig.loop.run_cycle()
    assert rig.loop.problem == "it has failed: division by zero"
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
    rig.world.meanwhile = lambda: None
    rig.loop.run_cycle()
    assert (rig.loop.problem, len(rig.world.killed)) == ("", 1)


def test_a_call_that_hangs_shows_until_its_cycle_ends(rig):
    problems = []

    def hang():
        rig.sleep(HUNG_SECONDS / 2)
        problems.append(rig.loop.problem)

    rig.world.meanwhile = hang
    rig.loop.run_cycle()
    assert (problems, rig.loop.problem) == (["", HANGS], "")


def test_no_second_call_joins_one_that_hangs_and_its_late_result_is_kept():
    calls, returns = [], threading.Event()

    def call():
        calls.append(len(calls))
        returns.wait()
        return 1 / (len(calls) - 2)

    watchdog = Watchdog(call)
    for _ in range(3):
        with pytest.raises(DriverFaultError, match=HANGS):
            watchdog.result()
    returns.set()
    assert watchdog.has_result(60) and (watchdog.result(), calls) == (-1, [0])
    with pytest.raises(ZeroDivisionError):
        watchdog.result(60)
    assert watchdog.result(60) == 1


def test_the_guard_of_run_adds_no_file_to_a_folder_that_is_being_removed(tmp_path):
    card, peak = Card(0, "gpu", "A30", 24576, 0, False), tmp_path / PEAK_FILE
    guard = TreeGuard(str(tmp_path), card, 4000, ENFORCING, [card])

    def see(mib):
        tenants = guard._scope().bookings.tenants("gpu", {True: {1: mib}})
        guard._review({"gpu": CardState(Reading(), tenants)}, 0)

    guard.announce()
    see(1200), see(900)
    assert int(peak.read_text()) == 1200
    peak.unlink()
    see(3000)
    assert not peak.exists()
