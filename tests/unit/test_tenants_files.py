"""What a tenant does to its files costs the agent a bounded amount of work, and nothing else."""

import fcntl
import os
import random
import struct
import subprocess
import sys

import pytest

from aliquot.enforce.limiter import correction, slice_folder
from aliquot.enforce.limiter.correction import ACCOUNTS_PER_ROUND, Corrector
from aliquot.model import usage
from aliquot.model.grant import GrantedGpu
from tests.support import fuzz_usage
from tests.support.builders import uuid


class Tenant:
    def __init__(self, folder, slots):
        self.folder, self.slots, self.stamp = folder, slots, 0
        slice_folder.write_grant(folder, (GrantedGpu(uuid(0), 4096),))
        slice_folder.write_empty_measured(folder)
        slice_folder.write_empty_usage(folder / "usage")
        self.ask()

    def ask(self, slots=None):
        """In every slot."""
        self.stamp += 1
        account = usage.ACCOUNT.pack(500, 0, 0, 0, self.stamp, 500, 0, 0, 0, 0)
        slot = (usage.SLOT_HEAD.pack(1, 1) + account).ljust(usage.SLOT_SIZE, b"\0")
        with open(self.folder / "usage", "r+b") as file:
            header = usage.HEADER.pack(usage.MAGIC, usage.VERSION, slots or self.slots)
            file.write(header + slot * self.slots)

    @property
    def is_answered(self):
        measured = (self.folder / "grant/measured").read_bytes()
        return (
            usage.CORRECTION.unpack_from(measured, usage.correction_offset(0, 0))[1] == self.stamp
        )


@pytest.mark.parametrize("keeps_changing_its_count", [False, True])
def test_tenants_with_every_slot_marked_share_one_budget_and_delay_nobody(
    tmp_path, monkeypatch, keeps_changing_its_count
):
    careless = [Tenant(tmp_path / str(n), usage.SLOTS) for n in range(8)]
    small, large = Tenant(tmp_path / "small", 3), Tenant(tmp_path / "large", 128)
    folders, decoded = [each.folder for each in (*careless, small, large)], []
    decode = usage.decode_slots

    def counting(contents, gpus):
        decoded.append(len(contents) // usage.SLOT_SIZE)
        return decode(contents, gpus)

    monkeypatch.setattr(usage, "decode_slots", counting)
    monkeypatch.setattr(fcntl, "fcntl", lambda *_: pytest.fail("it has asked about a lock"))
    monkeypatch.setattr(correction, "REMEASURE_NS", 10**18)
    corrector, served = Corrector(lambda uuid: {}), set()
    for number in range(10):
        for each in careless:
            each.ask(1 if keeps_changing_its_count and number % 2 else None)
        small.ask(), large.ask(), decoded.clear()
        corrector.run_round(folders)
        assert sum(decoded) <= ACCOUNTS_PER_ROUND + usage.SLOTS + small.slots
        assert small.is_answered and large.is_answered
        served |= {each for each in careless if each.is_answered}
    assert served == set(careless)
    corrector.close()


def test_a_lease_on_a_usage_file_holds_up_no_reader(tmp_path):
    tenant = Tenant(tmp_path, 1)
    holding = f"""
import fcntl, os, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open({str(tmp_path / "usage")!r}, os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True), sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", holding], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(BlockingIOError):
            slice_folder.read_refusals(tenant.folder)


def test_the_mapped_files_have_no_holes_also_if_they_were_made_with_some(tmp_path):
    tenant = Tenant(tmp_path, 1)
    measured = tmp_path / "grant/measured"
    files = measured, tmp_path / "usage"
    assert all(512 * file.stat().st_blocks >= file.stat().st_size for file in files)
    os.truncate(measured, usage.HEADER.size), os.truncate(measured, usage.MEASURED_SIZE)
    corrector = Corrector(lambda uuid: {})
    corrector.run_round([tenant.folder]), corrector.close()
    assert 512 * measured.stat().st_blocks >= usage.MEASURED_SIZE


def test_refusals_are_summed_over_every_slot_for_one_card():
    contents = bytearray(usage.slot_offset(3) + 7)
    for slot, gpu, count in ((0, 0, 1), (0, 1, 10), (2, 1, 2**32 - 1)):
        place = usage.slot_offset(slot) + usage.SLOT_HEAD.size + gpu * usage.ACCOUNT.size
        struct.pack_into("<I", contents, place + usage.REFUSALS_OFFSET, count)
    assert [usage.count_refusals(bytes(contents), gpu) for gpu in range(3)] == [1, 2**32 + 9, 0]


def test_no_damage_to_a_tenants_files_makes_the_agents_readers_raise(tmp_path):
    chance, target = random.Random(1), fuzz_usage.Target(tmp_path)
    for _ in range(150):
        target.run(chance.randbytes(chance.randrange(300)))
    assert 10 < target.corrected < 150
