"""Writes a slice's live page. A container has it on a read-only mount, and so cannot cut it."""

import mmap
import os

from aliquot.enforce.limiter.slice_folder import GRANT_FOLDER, LIVE_FILE, Folder
from aliquot.host.files import make_folder, write_atomically
from aliquot.model import live
from aliquot.model.errors import FormatError
from aliquot.model.grant import Grant
from aliquot.model.live import LiveGpu


def read_live(folder: Folder) -> tuple[LiveGpu, ...]:
    with open(os.path.join(folder, LIVE_FILE), "rb") as file:
        return live.decode_live(file.read(live.SIZE))


def write_live(folder: Folder, grant: Grant) -> None:
    """Puts the Grant's sizes in force. A sound page stays the same file, since it may be mapped."""
    gpus = [LiveGpu(gpu.memory_mib, gpu.compute_percent or 0) for gpu in grant]
    try:
        read_live(folder)
    except (FileNotFoundError, FormatError):
        make_folder(os.path.join(folder, GRANT_FOLDER))
        write_atomically(os.path.join(folder, LIVE_FILE), live.encode_live(gpus))
    for number, gpu in enumerate(gpus):
        change_live(folder, number, memory_mib=gpu.memory_mib, compute_percent=gpu.compute_percent)


def change_live(folder: Folder, gpu: int, **fields: int) -> None:
    """Sets fields of `LiveGpu`. Each is stored as one word, and so is never seen in part."""
    with open(os.path.join(folder, LIVE_FILE), "r+b") as file:
        # A store beyond the end or in a hole would raise SIGBUS.
        os.posix_fallocate(file.fileno(), 0, live.SIZE)
        with mmap.mmap(file.fileno(), live.SIZE) as mapped, memoryview(mapped).cast("I") as words:
            for field, value in fields.items():
                words[live.offset_of(gpu, field) // words.itemsize] = value
