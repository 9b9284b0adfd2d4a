"""`aliquot run --grow-to`. The hardware cases have its growth, and two commands at once."""

import json
import sys
from contextlib import nullcontext

from aliquot.enforce.guard.guard import CardState
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.enforce.limiter.live_page import read_live
from aliquot.enforce.limiter.slice_folder import USAGE_FILE
from aliquot.gpu.observer import Reading
from aliquot.local.grower import USE_SECONDS, LocalGrower
from aliquot.local.preload import prepare_slice
from aliquot.local.reservations import CardRoom
from aliquot.local.shared_folders import PARENT_VARIABLE
from aliquot.model import usage
from aliquot.model.grant import GrantedGpu
from aliquot.model.growth import QUIET_SECONDS
from tests.support.builders import uuid
from tests.support.commands import ALIQUOT, aliquot, assert_one_message

CUDA = """
import os, subprocess, sys, time
from cuda.bindings import driver as cu
cu.cuInit(0)
cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])
def take(mib): return int(cu.cuMemAlloc(mib << 20)[0])
outside = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
"""


def run(*flags_and_script):
    *flags, script = flags_and_script
    return [ALIQUOT, "run", *flags, "--", sys.executable, "-c", CUDA + script]


def test_it_leaves_a_neighbour_its_unused_room_and_top_shows_the_new_size():
    top = f"subprocess.run({[ALIQUOT, 'top', '-ojson']}, env=outside)"
    growing = run(
        "--memory=1Gi", "--grow-to=20Gi", f"assert [take(9000), take(3000)] == [2, 0]; {top}"
    )
    fixed = run("--memory=16Gi", "print(flush=True); input(); assert take(15000) == 0")
    both = f"""
import subprocess
neighbour = subprocess.Popen({fixed}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
neighbour.stdout.readline()
subprocess.run({growing})
neighbour.communicate(b"go")
"""
    result = aliquot("sim", "--gpu=A30:24258", "--", sys.executable, "-c", both)
    assert (result.returncode, result.stderr) == (0, "")
    tenants = json.loads(result.stdout)["nodes"][0]["gpus"][0]["tenants"]
    smaller, larger = sorted(tenant["bookedMiB"] for tenant in tenants)
    assert 3000 < smaller < 3500 and larger == 16384


def test_less_than_its_memory_is_refused():
    result = aliquot("run", "--memory=4Gi", "--grow-to=2Gi", "--", "true")
    assert_one_message(result, "--grow-to", "4096Mi or more")


def test_it_shrinks_back_after_a_minute_and_the_guard_follows_only_its_use(tmp_path):
    granted = GrantedGpu(uuid(0), 1000)
    prepare_slice(str(tmp_path), (granted,), {})
    room = CardRoom(granted.uuid, {PARENT_VARIABLE: str(tmp_path)})
    grower = LocalGrower(str(tmp_path), granted, 8000, nullcontext, room)
    with open(tmp_path / USAGE_FILE, "r+b") as file:
        file.seek(usage.ASK_OFFSET)
        file.write(usage.ASK.pack(5000, 1, 0))
    grower.answer(lambda uuid: Reading(free_mib=20000))

    def sizes_at(now, used_mib):
        own = Tenant(Who(), "enforced", grower.guarded_mib, {1: used_mib})
        grower.review(CardState(Reading(), [own]), now)
        return read_live(tmp_path)[0].memory_mib, grower.guarded_mib

    assert sizes_at(10, 500) == (5064, 5064)
    assert sizes_at(10 + QUIET_SECONDS, 500) == (1000, 5064)
    assert sizes_at(10 + QUIET_SECONDS + USE_SECONDS, 4000) == (1000, 4000)
    assert sizes_at(10 + QUIET_SECONDS + 2 * USE_SECONDS, 500) == (1000, 1000)
