"""The audit. Its kernels need only the driver; the command also needs two packages."""

import json
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

from aliquot.probes.audit.on_chip import watch
from aliquot.probes.audit.tasks import KILLED, new_marker, run_task
from aliquot.probes.audit.tenants import mark, recycle, search
from tests.support.probe import MIB

PACKAGES = {"msgspec": "msgspec", "pynvml": "nvidia-ml-py"}


def cases(rig):
    yield "audit: a pool gives the marker back", partial(control, rig)
    yield "audit: memory after kill -9", partial(residue, rig)
    yield "audit: registers, shared and local memory", partial(on_chip, rig)
    yield "audit: the command", partial(command, rig.unlimited)


def control(rig):
    size, found = run_task(rig.uuid, recycle, new_marker())
    assert found == size, f"{found} of {size} bytes"
    return "pass", f"{found} bytes"


def residue(rig):
    marker, everything = new_marker(), rig.total_mib * MIB
    marked = run_task(rig.uuid, mark, marker, everything, ending=KILLED)
    searched, found, nonzero = run_task(rig.uuid, search, marker, everything)
    assert min(marked, searched) > everything // 2, f"marked {marked} bytes, searched {searched}"
    assert not found, f"{found} bytes of the marker were found"
    return "pass", f"{searched // MIB} MiB had {nonzero} bytes that were not zero"


def on_chip(rig):
    by_writer, by_other = run_task(rig.uuid, watch, new_marker())
    assert not any(by_other.values()), f"another process found {by_other}"
    return "pass" if all(by_writer.values()) else "not run", f"the control found {by_writer}"


def command(environment):
    if missing := [package for module, package in PACKAGES.items() if not find_spec(module)]:
        return "not run", f"{' and '.join(missing)} must be installed"
    arguments = [sys.executable, "-m", "aliquot", "audit", "-o", "json"]
    result = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert result.stdout, result.stderr
    checks = json.loads(result.stdout)["checks"]
    failures = [check["detail"] for check in checks if check["status"] == "fail"]
    assert not failures, failures
    return "pass", ", ".join(f"{check['id']}: {check['status']}" for check in checks)
