import os
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support", "tests.cluster.sandbox")
collect_ignore = ["image"]  # It takes minutes, so it runs only when it is named.


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail what would be skipped, as in CI")
    parser.addoption("--quick", action="store_true", help="none that is slow or needs a download")
    parser.addoption("--histories", type=int, default=40, help="how many seeded ones to play")
    parser.addoption("--timed", action="store_true", help="check deadlines too, on an idle machine")
    parser.addoption("--programs", type=int, default=60, help="how many well-behaved ones to run")


def pytest_configure(config):
    # A shell's background job ignores this, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "slow: takes seconds, so `make test-quick` leaves it out")
    if config.getoption("--quick"):
        config.option.markexpr = "not slow"
        os.environ["ALIQUOT_TESTS_DOWNLOAD"] = "no"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    option = item.config.getoption
    if report.skipped and (option("--no-skips") or (in_ci and not option("--quick"))):
        report.outcome, report.longrepr = "failed", f"may not be skipped here: {_reason(report)}"
    return report


def pytest_terminal_summary(terminalreporter):
    reasons = [_reason(report) for report in terminalreporter.stats.get("skipped", ())]
    for reason in dict.fromkeys(reasons):
        terminalreporter.write_line(f"Skipped {reasons.count(reason)}: {reason}")


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")
