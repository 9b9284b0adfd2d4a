import pytest

from aliquot.model.findings import Check, Findings, worst
from aliquot.tools.render.findings import SIMULATED, as_text


def findings(*statuses, simulated=False):
    checks = tuple(Check(f"c{n}", status, "seen") for n, status in enumerate(statuses))
    return Findings(simulated=simulated, checks=checks)


def test_the_json_keys_are_always_there():
    assert findings("pass").as_report() == {
        "simulated": False,
        "checks": [{"id": "c0", "status": "pass", "detail": "seen", "fix": ""}],
    }


@pytest.mark.parametrize(
    ("status", "exit_status"), [("pass", 0), ("warn", 0), ("not-tested", 0), ("fail", 1)]
)
def test_only_a_failure_is_a_finding(status, exit_status):
    assert findings("pass", status).exit_status == exit_status


def test_a_whole_with_an_untested_part_has_not_passed():
    assert worst("pass", "not-tested") == worst() == "not-tested"
    assert worst("not-tested", "fail", "warn") == "fail"


def test_the_text_gives_each_check_its_fix_and_ends_with_a_tally():
    checks = (Check("a", "pass", "fine"), Check("b", "fail", "one\n\x1b[2Jtwo", "mend it"))
    assert as_text(Findings(simulated=True, checks=checks).as_report()) == [
        SIMULATED,
        "",
        "pass        a",
        "            fine",
        "FAIL        b",
        "            one",
        "            \\x1b[2Jtwo",
        "            Fix: mend it",
        "",
        "1 passed, 1 failed",
    ]
