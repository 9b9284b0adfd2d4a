from types import SimpleNamespace

import pytest

from aliquot.agent.monitor import driver_limits
from aliquot.agent.monitor.tenants import Booking
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.model.errors import UnavailableError

WHO = Who(pod="a", container="main")


def booked(mib, mode="enforced", container_id="id"):
    on_card = {WHO: Booking("GPU-0", Tenant(WHO, mode, mib))}
    return SimpleNamespace(containers={container_id: WHO}, by_card={"GPU-0": on_card})


class Driver:
    def __init__(self, failing):
        self.failing, self.attempts, self.limits = failing, 0, {}

    def has_limits(self, uuid, root):
        self.attempts += 1
        return self.failing != "asking"

    def folders(self, container_ids, root):
        return {} if self.failing == "cgroup" else dict.fromkeys(container_ids, "/cgroup")

    def set_limit(self, uuid, folder, mib):
        if self.failing == "setting":
            raise UnavailableError("the driver refuses")
        self.limits[folder] = mib

    def lift_limit(self, uuid, folder, mib):
        if self.limits.get(folder) == mib:
            del self.limits[folder]


@pytest.fixture
def driver(monkeypatch):
    driver = Driver(None)
    monkeypatch.setattr(driver_limits, "unified_root", lambda: "/")
    monkeypatch.setattr(driver_limits, "unified_folders", driver.folders)
    return driver


@pytest.mark.parametrize("failing", ["asking", "cgroup", "setting"])
def test_a_failed_attempt_is_repeated_ever_more_seldom_until_it_succeeds(driver, failing):
    driver.failing = failing
    limits = driver_limits.DriverLimits(driver)

    def run(seconds):
        for now in seconds:
            if now == 0 or limits.is_due(now):
                limits.apply(booked(1024), True, now)

    run(range(600))
    assert not limits.held and 10 < driver.attempts < 20
    driver.failing = None
    run(range(600, 661))
    assert (limits.held, driver.limits, limits.is_due(10**6)) == ({WHO}, {"/cgroup": 1024}, False)


def test_a_limit_is_set_once_for_each_size_and_each_start(driver):
    limits = driver_limits.DriverLimits(driver)
    for mib, container_id, attempts in (
        (1024, "a", 1),
        (1024, "a", 1),
        (4096, "a", 2),
        (512, "a", 3),
        (512, "b", 4),
    ):
        limits.apply(booked(mib, container_id=container_id), True, 0)
        assert (driver.limits, limits.held, driver.attempts) == ({"/cgroup": mib}, {WHO}, attempts)


@pytest.mark.parametrize("mode", ["unenforced", "unguarded"])
def test_only_an_enforced_slice_gets_a_limit(driver, mode):
    limits = driver_limits.DriverLimits(driver)
    limits.apply(booked(1024, mode), True, 0)
    assert not (driver.limits or limits.held or limits.is_due(10**6))


def test_an_agent_that_sets_no_limits_lifts_those_of_its_predecessor(driver):
    driver_limits.DriverLimits(driver).apply(booked(1024), True, 0)
    successor = driver_limits.DriverLimits(driver)
    successor.apply(booked(1024), False, 0)
    assert not (driver.limits or successor.held)
