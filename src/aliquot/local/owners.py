"""Which `aliquot run` a process belongs to, and what that command's slice may hold."""

import os
from contextlib import suppress
from typing import NamedTuple

from aliquot.enforce.limiter.libraries import GATE, LIMITER
from aliquot.enforce.limiter.live_page import read_live
from aliquot.enforce.limiter.slice_folder import read_grant
from aliquot.host import proc
from aliquot.host.proc import ancestors_of, name_of
from aliquot.model.errors import FormatError
from aliquot.model.grant import HAS_LIVE_PAGE

PARKING_FILE = "parking"  # for `top`


class Owner(NamedTuple):
    name: str
    folder: str = ""  # of its slice


def owner_of(pid: int) -> Owner:
    """The command of an `aliquot run` is the topmost process with its limiter."""
    for each in reversed(ancestors_of(pid)):
        with suppress(PermissionError, ProcessLookupError):
            variables = proc.read(each, "environ").split(b"\0")
            preloads = (v for v in variables if v.startswith(b"LD_PRELOAD="))
            first = os.fsdecode(next(preloads, b"").partition(b"=")[2]).split(":")[0]
            if os.path.basename(first) in (GATE, LIMITER):
                return Owner(f"{name_of(each)} ({each})", os.path.dirname(first))
    return Owner(f"{name_of(pid)} ({pid})")


def size_mib(folder: str, uuid: str) -> int:
    """0 if that is no slice of this card."""
    with suppress(OSError, FormatError, IndexError):
        for number, gpu in enumerate(read_grant(folder) if folder else ()):
            if gpu.uuid == uuid:
                return (read_live(folder)[number] if gpu.flags & HAS_LIVE_PAGE else gpu).memory_mib
    return 0
