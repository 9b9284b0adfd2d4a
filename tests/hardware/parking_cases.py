"""Parking. To kill a restored process is reported to have hung a host, so the usual cases never do:
their tenants end by themselves, and one that does not is left as it is."""

import os
import select
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from aliquot.host.proc import descendants_of
from tests.hardware.framework_cases import if_installed, with_torch

PROGRAM = Path(__file__).with_name("frameworks") / "parked.py"
ROUNDS, PATIENCE_SECONDS = 2, 90
FIRST_DRIVER = 570


def cases(rig):
    yield "parking: the driver alone", partial(_if_possible, rig, rounds, "driver", 256)
    yield "parking: PyTorch", with_torch(_if_possible, rig, rounds, "torch", 4096)


def hazardous_cases(rig):
    for victim in ("parked tenant", "restored tenant"):
        yield f"may hang the host: kill a {victim}", partial(_if_possible, rig, kill, victim)


def _if_possible(rig, case, *arguments):
    if int(rig.driver_version.partition(".")[0]) < FIRST_DRIVER:
        return "not run", f"it needs driver {FIRST_DRIVER}"
    if rig.seconds_left < PATIENCE_SECONDS:
        return "not run", "out of time"
    return if_installed("msgspec", case, rig, *arguments)


def _start(rig, kind, mib):
    """In a session of its own, where no Ctrl-C reaches it."""
    in_slice = rig.in_slice(mib + 3072, "--park-after=2s", "--guard=observe")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*in_slice, sys.executable, PROGRAM, kind, str(mib)]
    tenant = subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes)
    assert _line(tenant.stdout) == "ready", tenant.stderr.read()[-600:]
    return tenant


def _line(pipe):
    assert select.select([pipe], [], [], PATIENCE_SECONDS)[0], "it hangs, and is left running"
    return pipe.readline().decode().strip()


def _told(tenant, what):
    """Passes over the framework's own lines, and parks and wakes from while it started."""
    while what not in (said := _line(tenant.stderr)):
        assert said and "cannot be parked" not in said and "could not restore" not in said, said
    return said.partition(what)[2].partition(",")[0].strip(": ")


def _park_and_wake(rig, tenant):
    parked = _told(tenant, "was parked")
    while rig.used_mib():
        parked = _told(tenant, "was parked")
    tenant.stdin.write(b"\n")
    assert _line(tenant.stdout) == "intact", "its data has changed"
    return f"{parked}, and was woken {_told(tenant, 'was woken')}"


def rounds(rig, kind, mib):
    tenant = _start(rig, kind, mib)
    try:
        details = [_park_and_wake(rig, tenant) for _ in range(ROUNDS)]
    finally:
        tenant.stdin.close()
    assert tenant.wait(PATIENCE_SECONDS) == 0, tenant.stderr.read()[-600:]
    return "pass", "; ".join(details)


def kill(rig, victim):
    tenant = _start(rig, "driver", 256)
    _park_and_wake(rig, tenant)
    if victim.startswith("parked"):
        _told(tenant, "was parked")
    _keeper, own, *_ = descendants_of(tenant.pid)
    os.kill(own, signal.SIGKILL)
    tenant.wait(PATIENCE_SECONDS)
    select.select([], [], [], 0 if rig.simulated else 60)  # The reported hang came after 35 s.
    assert rig.probe().start().allocate(1 << 20) == 0
    return "pass", "the card works a minute later"
