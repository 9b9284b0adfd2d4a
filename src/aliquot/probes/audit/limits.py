"""What says that this process's GPU memory is limited, and which layers are in place."""

import os
import re
import struct
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.enforce.limiter.libraries import LIMITER
from aliquot.enforce.limiter.slice_folder import CONTAINER_FOLDER, MEASURED_FILE, read_grant
from aliquot.gpu.observer import Observer
from aliquot.host.cgroups import own_unified_folder
from aliquot.model import usage
from aliquot.model.errors import FormatError
from aliquot.model.grant import Grant, uuid_bytes
from aliquot.model.quantity import MIB
from aliquot.model.variables import BELIEVED_LIMIT, DRIVER_LIMIT
from aliquot.probes.audit.facts import Limit, Limits, Target

# Besides the believed one: those of NVIDIA's toolkit, of MPS, and of HAMi.
_VARIABLES = (
    BELIEVED_LIMIT,
    DRIVER_LIMIT,
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
    "CUDA_DEVICE_MEMORY_LIMIT",
    "CUDA_DEVICE_MEMORY_LIMIT_0",
)
_SIZE = re.compile(r"(?:[\w-]+=)?([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
_WATCHED_WITHIN_NS = 5 * 10**9


class OwnSlice(NamedTuple):
    folder: str = ""
    grant: Grant = ()

    @property
    def is_container(self) -> bool:
        return self.folder == CONTAINER_FOLDER


def own_slice() -> OwnSlice:
    """Looks where the limiter does."""
    preloaded = re.split("[: ]", os.environ.get("LD_PRELOAD", ""))
    beside = (os.path.dirname(path) for path in preloaded if os.path.basename(path) == LIMITER)
    for folder in (CONTAINER_FOLDER, *beside):
        with suppress(OSError, FormatError):
            return OwnSlice(folder, read_grant(folder))
    return OwnSlice()


def find_limits(target: Target, own: OwnSlice) -> Limits:
    claimed, layers = [], []
    for gpu in own.grant:
        if uuid_bytes(gpu.uuid) == uuid_bytes(target.uuid):
            claimed.append(Limit("aliquot", gpu.memory_mib))
            layers += ["limiter"] * _is_limiter_loaded() + ["guard"] * _is_watched(own.folder)
    with closing(Observer()) as observer:
        if (cgroup := own_unified_folder()) and (mib := observer.limit_mib(target.uuid, cgroup)):
            claimed.append(Limit("the driver", mib))
            layers.append("driver")
    if target.mode == "MIG":
        claimed.append(Limit("the MIG instance", target.usable_mib))
        layers.append("mig")
    named = (name for name in _VARIABLES if os.environ.get(name))
    claimed += (Limit(name, size_mib(os.environ[name])) for name in named)
    return Limits(tuple(claimed), tuple(layers))


def size_mib(text: str) -> int | None:
    """Of the first card in a list. A bare number is MiB, unless it can only be bytes."""
    if not (match := _SIZE.fullmatch(text.split(",")[0].strip())):
        return None
    amount, unit = float(match[1]), (match[2] or "").lower()
    if not unit:
        return int(amount if amount < MIB else amount / MIB) or None
    return int(amount * (1 << 10 * "kmgt".index(unit)) / 1024) or None


def _is_limiter_loaded() -> bool:
    return LIMITER.removesuffix(".so") in Path("/proc/self/maps").read_text(errors="replace")


def _is_watched(folder: str) -> bool:
    """The thread that runs the guard also stamps the Measured file."""
    with suppress(OSError, struct.error):
        data = Path(folder, MEASURED_FILE).read_bytes()
        (began,) = struct.unpack_from("<q", data, usage.ROUND_BEGAN_OFFSET)
        return bool(began and time.monotonic_ns() - began < _WATCHED_WITHIN_NS)
    return False
