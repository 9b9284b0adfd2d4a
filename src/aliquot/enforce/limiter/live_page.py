"""Writes a slice's live page. A container has it on a read-only mount, and so cannot cut it."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from aliquot.enforce.limiter.slice_folder import GRANT_FOLDER, LIVE_FILE, Folder
from aliquot.host.files import make_folder, write_atomically
from aliquot.model import live
from aliquot.model.errors import FormatError
from aliquot.model.grant import MAX_GPUS, PARKS, Grant
from aliquot.model.live import LiveGpu
from aliquot.model.time_division import Division, Member, weight_alone


def read_live(folder: Folder) -> tuple[LiveGpu, ...]:
    with open(os.path.join(folder, LIVE_FILE), "rb") as file:
        return live.decode_live(file.read(live.SIZE))


def write_live(folder: Folder, grant: Grant) -> None:
    """Puts the Grant's memory in force. A sound page stays the same file, since it may be mapped.

    A new one holds the slice to its share until `write_part` says more.
    """
    try:
        read_live(folder)
    except (FileNotFoundError, FormatError):
        sizes = ((gpu.memory_mib, gpu.compute_percent or 0) for gpu in grant)
        gpus = [LiveGpu(mib, percent, weight_alone(percent)) for mib, percent in sizes]
        make_folder(os.path.join(folder, GRANT_FOLDER))
        page = live.encode_live(gpus, is_shut=any(gpu.flags & PARKS for gpu in grant))
        write_atomically(os.path.join(folder, LIVE_FILE), page)
        return
    for number, gpu in enumerate(grant):
        change_live(folder, number, memory_mib=gpu.memory_mib)


def change_live(folder: Folder, gpu: int, **fields: int) -> None:
    """Sets fields of `LiveGpu`."""
    with _words_of(folder) as words:
        _store(words, gpu, **fields)


def is_gate_shut(folder: Folder) -> bool:
    with open(os.path.join(folder, LIVE_FILE), "rb", buffering=0) as file:
        return any(os.pread(file.fileno(), live.WORD, live.IS_SHUT_OFFSET))


def set_gate(folder: Folder, is_shut: bool) -> None:
    with _words_of(folder) as words:
        words[live.IS_SHUT_OFFSET // live.WORD] = is_shut


def answer_ask(folder: Folder, grow_to_mib: int, number: int) -> None:
    """The number comes last: a caller that sees it goes by the sizes that it then finds."""
    with _words_of(folder) as words:
        for gpu in range(MAX_GPUS):
            _store(words, gpu, grow_to_mib=grow_to_mib, answered=number)


def write_part(folder: Folder, gpu: int, member: Member, division: Division) -> None:
    """Puts the slice's part of a card's time in force."""
    listed = [word for neighbour in division.listed for word in neighbour]
    listed += [0] * (live.MOST_LISTED * len(live.Neighbour._fields) - len(listed))
    part = division.parts[member.status]
    with _words_of(folder) as words:
        for at, word in enumerate(listed, live.listed_offset(gpu) // live.WORD):
            words[at] = word
        _store(words, gpu, top_rank=division.top_rank, unlisted_weight=division.unlisted_weight)
        _store(words, gpu, rank=part.rank, weight=part.weight, compute_percent=member.percent)
        weights = (words[live.offset_of(n, "weight") // live.WORD] for n in range(MAX_GPUS))
        words[live.TAKES_TURNS_OFFSET // live.WORD] = any(weights)


def _store(words: memoryview, gpu: int, **fields: int) -> None:
    for field, value in fields.items():
        words[live.offset_of(gpu, field) // live.WORD] = value


@contextmanager
def _words_of(folder: Folder) -> Iterator[memoryview]:
    """Mapped, so that each field is stored as one word and is never seen in part."""
    with open(os.path.join(folder, LIVE_FILE), "r+b") as file:
        # A store beyond the end or in a hole would raise SIGBUS.
        os.posix_fallocate(file.fileno(), 0, live.SIZE)
        with mmap.mmap(file.fileno(), live.SIZE) as mapped, memoryview(mapped).cast("I") as words:
            yield words
