"""The scrub's real child, on the simulator."""

import asyncio
import os
import select
import subprocess
import sys

import pytest

from aliquot.enforce.scrub.child import PROCESS_NAME
from aliquot.enforce.scrub.runner import scrub
from aliquot.host.proc import descendants_of, name_of, scan
from aliquot.local.sim import inject_while_running
from aliquot.local.sim_cards import parse_card
from aliquot.local.sim_faults import parse_fault
from aliquot.model.errors import UnavailableError
from aliquot.model.inventory import Gpu
from tests.support.commands import eventually
from tests.support.probe import MIB

pytestmark = pytest.mark.parametrize("native", ["shipped"], indirect=True)


def inject(machine, fault):
    inject_while_running(machine.folder, [parse_fault(fault)])


def scrubbed(machine, card=0, **options):
    gpu = Gpu(uuid=machine.uuids[card], index=card, model="", memory_mib=0)
    return asyncio.run(scrub(gpu, machine.folder, **options))


def test_it_counts_what_was_left_on_its_own_card_and_overwrites_it(machine_with):
    machine = machine_with("T4:16000", "T4:16000")
    inject(machine, "no-scrub")
    tenant = machine.probe().start()
    tenant.must("cuMemsetD32_v2", tenant.must("cuMemAlloc_v2", "&", 8 * MIB), 0x00FF00FF, 2 * MIB)
    tenant.kill()
    results = [scrubbed(machine, card) for card in (0, 1, 0, 1)]
    # Half of the marker's bytes are zero, and the counter's own totals lie on 16 of them.
    assert sorted(result.found_bytes for result in results[:2]) == [0, 4 * MIB - 8]
    assert [result.found_bytes for result in results[2:]] == [0, 0]
    assert all(15600 * MIB < result.covered_bytes < 16000 * MIB for result in results)


def test_a_mig_instance_is_scrubbed_beside_a_busy_one(machine_with):
    machine = machine_with(parse_card("A100").with_mig("3g.20gb,1g.5gb"))
    machine.probe(machine.environment | {"CUDA_VISIBLE_DEVICES": machine.uuids[1]}).start()
    assert 4400 * MIB < scrubbed(machine, card=2).covered_bytes < 4864 * MIB


def test_a_driver_that_hangs_is_given_up_on(machine):
    inject(machine, "nvml-hangs")
    with pytest.raises(UnavailableError, match="did not answer within 1 s"):
        scrubbed(machine, seconds=1)


def test_the_childs_own_reason_is_passed_on(machine):
    (machine.folder / "usr/lib64/libcuda.so.1").unlink()
    with pytest.raises(UnavailableError, match=r"^no NVIDIA driver .* no libcuda\.so\.1 under"):
        scrubbed(machine)


def test_the_child_ends_when_the_agent_does(machine):
    def scrubs():
        return [pid for pid, name in scan(name_of) if name == PROCESS_NAME and pid in children]

    inject(machine, "nvml-hangs")
    script = (
        "import asyncio, types; from aliquot.enforce.scrub.runner import scrub;"
        f"asyncio.run(scrub(types.SimpleNamespace(uuid={machine.uuids[0]!r}), '{machine.folder}'))"
    )
    environment = os.environ | {"TMPDIR": str(machine.folder)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as agent:
        try:
            children = eventually(lambda: descendants_of(agent.pid))
            handle = os.pidfd_open(*eventually(scrubs))
        finally:
            agent.kill()
    assert select.select([handle], [], [], 60)[0]
    os.close(handle)
