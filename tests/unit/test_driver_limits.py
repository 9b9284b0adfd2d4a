from types import SimpleNamespace

import pytest

from aliquot.agent.monitor import driver_limits
from aliquot.agent.monitor.tenants import Seat
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.model.errors import UnavailableError

WHO = Who(pod="a", container="main")
ROSTER = SimpleNamespace(
    containers={"id": WHO},
    seats={"GPU-0": {WHO: Seat("GPU-0", Tenant(WHO, "enforced", 1024), True)}},
)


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


@pytest.mark.parametrize("failing", ["asking", "cgroup", "setting"])
def test_a_failed_attempt_is_repeated_ever_more_seldom_until_it_succeeds(monkeypatch, failing):
    driver = Driver(failing)
    monkeypatch.setattr(driver_limits, "unified_root", lambda: "/")
    monkeypatch.setattr(driver_limits, "unified_folders", driver.folders)
    limits = driver_limits.DriverLimits(driver)

    def run(seconds):
        for now in seconds:
            if now == 0 or limits.is_due(now):
                limits.apply(ROSTER, True, now)

    run(range(600))
    assert not limits.held and 10 < driver.attempts < 20
    driver.failing = None
    run(range(600, 661))
    assert (limits.held, driver.limits, limits.is_due(10**6)) == ({WHO}, {"/cgroup": 1024}, False)
