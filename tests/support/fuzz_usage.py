"""Gives the agent's readers a tenant's files, which keep changing under them.

    python -m tests.support.fuzz_usage -max_total_time=600

That needs Atheris. The tests run `Target` on seeded input.
"""

import os
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from aliquot.agent.state.limiter_files import LimiterFiles
from aliquot.agent.state.snapshot import PodRecord
from aliquot.enforce.limiter import slice_folder
from aliquot.enforce.limiter.correction import Corrector
from aliquot.host.proc import innermost_identity
from aliquot.model import usage
from aliquot.model.assignment import Slice
from aliquot.model.errors import FormatError
from tests.support.builders import uuid
from tests.support.folders import PlainFolders

EDIT = struct.Struct("<BH4s")
SLICES = [Slice(container="c", uuid=uuid(n), memory_mib=4096, compute_percent=10) for n in range(2)]
ACCOUNT = usage.ACCOUNT.pack(600, 0, 0, 0, 1, 500, 0, 0, 0, 0)


class Target:
    def __init__(self, folder):
        self.corrected = 0
        self._files = LimiterFiles(folder, PlainFolders())
        self._folder = folder / "pods/p/containers/c"
        self._edits, self._writable = iter(()), []
        slot = usage.SLOT_HEAD.pack(*innermost_identity(os.getpid())) + 2 * ACCOUNT
        self._sound = usage.HEADER.pack(usage.MAGIC, usage.VERSION, 3) + 3 * slot.ljust(
            usage.SLOT_SIZE, b"\0"
        )

    def run(self, data):
        """Starts the container on whatever the last run has left of its files."""
        mounts = self._files.write("p", PodRecord(slices=tuple(SLICES)), "c", 0)
        self._writable = [each["hostPath"] for each in mounts if "rw" in each["options"]]
        with open(self._folder / "usage", "r+b") as file:
            file.write(self._sound)
        slice_folder.write_empty_measured(self._folder)
        self._edits = EDIT.iter_unpack(data[: len(data) // EDIT.size * EDIT.size])
        corrector = Corrector(self._measure)
        for _ in range(4):
            self._damage(8)
            corrector.run_round(self._files.folders)
            assert 0 <= corrector.managed_mib(uuid(0)) <= 4096
            with suppress(FormatError):
                assert min(slice_folder.read_refusals(self._folder).values()) >= 0
                slice_folder.read_holdings(self._folder, 2)
        corrector.close()
        self._files.trim()
        measured = (self._folder / "grant/measured").read_bytes()
        assert measured.startswith(usage.MEASURED_MAGIC) and len(measured) == usage.MEASURED_SIZE
        self.corrected += any(measured[usage.HEADER.size : usage.correction_offset(0, 3)])

    def _measure(self, uuid):
        self._damage(1)
        return {os.getpid(): 700}

    def _damage(self, count):
        for _, (kind, place, value) in zip(range(count), self._edits, strict=False):
            path = self._writable[0 if kind % 4 else kind // 4 % len(self._writable)]
            with open(path, "r+b") as file:
                if kind >= 250:
                    file.truncate(place << (kind - 250) * 2)
                else:
                    slot, word = divmod(place, 64)
                    file.seek(
                        4 * (word % 4) if kind < 12 else usage.slot_offset(slot % 4) + 4 * word
                    )
                    file.write(value)


if __name__ == "__main__":
    import atheris

    atheris.instrument_all()
    with tempfile.TemporaryDirectory() as scratch:
        atheris.Setup(sys.argv, Target(Path(scratch)).run)
        atheris.Fuzz()
