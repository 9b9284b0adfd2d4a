"""The two processes that look for residue in registers, shared and local memory."""

import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aliquot.gpu import cuda
from aliquot.gpu.launcher import Launcher
from aliquot.model.errors import UnavailableError
from aliquot.probes.audit.tasks import own_card, run_task

STORES = ("registers", "shared", "local")
_DIGEST_FACTOR = 0x9E3779B1  # as in on_chip.ptx
_BLOCKS_PER_MULTIPROCESSOR = 16  # more than fit at once
_ROUNDS = 50
_PAUSE_SECONDS = 0.001
_TOTAL = struct.Struct("<Q")


class _Stores:
    """Each has a marker of its own, so that a find names its store."""

    def __init__(self, marker: int) -> None:
        self._launcher = Launcher(Path(__file__).with_name("on_chip.ptx").read_bytes())
        self._markers = {store: marker + index for index, store in enumerate(STORES)}
        total = cuda.allocate(_TOTAL.size)
        if total is None:
            raise UnavailableError("the card has no free memory")
        self._total = total

    def fill(self, store: str) -> None:
        self._launch(store, self._markers[store])

    def count(self, store: str) -> int:
        self._launch(store, 0)
        return int(_TOTAL.unpack(self._launcher.read(self._total, _TOTAL.size))[0])

    def _launch(self, store: str, marker: int) -> None:
        digest = self._markers[store] * _DIGEST_FACTOR % (1 << 32)
        blocks = self._launcher.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        self._launcher.write(self._total, bytes(_TOTAL.size))
        self._launcher.launch(f"swap_{store}", (digest, self._total, marker), blocks)


def write(marker: int) -> dict[str, int]:
    """Returns the positive control: the most that its own next kernel found."""
    stores, found = _Stores(marker), dict.fromkeys(STORES, 0)
    for store in STORES * _ROUNDS:
        stores.fill(store)
        found[store] = max(found[store], stores.count(store))
        stores.fill(store)
        time.sleep(_PAUSE_SECONDS)  # lets the other process's kernel come next
    return found


def watch(marker: int) -> list[dict[str, int]]:
    """Reads while a writer runs, since a new context would run other kernels first."""
    stores, found = _Stores(marker), dict.fromkeys(STORES, 0)
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(run_task, own_card(), write, marker)
        is_last_look = False
        while not is_last_look:
            is_last_look = writer.done()
            found = {store: max(found[store], stores.count(store)) for store in STORES}
            time.sleep(_PAUSE_SECONDS)
        return [writer.result(), found]
