"""`make test-hardware`: aliquot on the first GPU, as users run it. The riskiest cases come first.

It needs a C compiler and nvidia-ml-py, and no installation of aliquot.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from os import environ
from pathlib import Path

from tests.hardware import (
    audit_cases,
    conformance,
    driver_cases,
    elastic_cases,
    framework_cases,
    parking_cases,
    priority_cases,
    share_cases,
)
from tests.hardware.report import Report
from tests.hardware.rig import NoDriverError, Rig

SHARE_SECONDS = 4


def all_cases(rig, report, may_hang):
    """Those that could end a tenant or stop a program, then accuracy, then the rest."""
    yield from framework_cases.risky_cases(rig)
    yield from driver_cases.unseen_memory_cases(rig)
    yield from conformance.cases(rig, report)
    yield from driver_cases.limit_cases(rig)
    yield from elastic_cases.cases(rig)
    yield from parking_cases.cases(rig)
    yield from framework_cases.share_cases(rig)
    yield from share_cases.cases(rig.card(), SHARE_SECONDS)
    yield from priority_cases.cases(rig.card(), 2 * SHARE_SECONDS)
    yield from framework_cases.cases(rig)
    yield from audit_cases.cases(rig)
    yield from parking_cases.hazardous_cases(rig) if may_hang else ()


def is_among(name, parts):
    return any(part.lower() in name.lower() for part in parts)


def outcome_of(case, rig):
    try:
        return case() if rig.seconds_left else ("not run", "out of time")
    except subprocess.TimeoutExpired as error:
        return ("FAIL", f"it hangs: {error}") if rig.seconds_left else ("not run", "out of time")
    except Exception as error:
        return "FAIL", f"{type(error).__name__}: {error}"
    finally:
        rig.end_probes()


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make test-hardware ARGS=...", description=__doc__)
    add = parser.add_argument
    add("--budget", type=float, default=540, metavar="SECONDS", help="default: %(default)s")
    add("--cases", nargs="+", default=[""], metavar="TEXT", help="only those with it in their name")
    add("--skip", nargs="+", default=[], metavar="TEXT", help="none with it in their name")
    add("--report", type=Path, default=Path("build/hardware-report.md"), metavar="FILE")
    add("--may-hang-this-machine", action="store_true", help="add those; never on a shared one")
    options = parser.parse_args()
    if not options.budget > 0:
        parser.error("--budget: give a number of seconds above 0")
    if options.report.is_dir():
        parser.error(f"--report: {options.report} is a folder; name a file")
    return options


def main():
    options = parse_arguments()
    deadline = time.monotonic() + options.budget
    with tempfile.TemporaryDirectory() as folder:
        try:
            rig = Rig(Path(folder), shlex.split(environ.get("CC", "")) or ["cc"], deadline)
            report = Report(options.report, rig)
        except (NoDriverError, OSError) as error:
            print(f"make test-hardware: {error}", file=sys.stderr)
            return 2
        known = dict(all_cases(rig, report, options.may_hang_this_machine))
        if unknown := [
            t for t in options.cases + options.skip if not any(is_among(n, [t]) for n in known)
        ]:
            names = "\n  ".join(known)
            print(f"no case has {unknown[0]!r} in its name. They are:\n  {names}", file=sys.stderr)
            return 2
        for name, case in known.items():
            if is_among(name, options.cases) and not is_among(name, options.skip):
                began = time.monotonic()
                report.add_result(name, *outcome_of(case, rig), time.monotonic() - began)
    report.finish()
    return int(report.has_failures)


sys.exit(main())
