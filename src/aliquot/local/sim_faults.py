"""Injects faults into a simulated machine, through its state file (`native/simulator/state.h`)."""

import ctypes
import fcntl
import mmap
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from aliquot.enforce.limiter.libraries import SIMULATOR, library_path
from aliquot.host.files import write_atomically
from aliquot.local.sim_mig import PROFILES, MigProfile
from aliquot.model.errors import BadInputError
from aliquot.model.grant import MAX_GPUS
from aliquot.model.xids import APPLICATION_XIDS

VGPU_GUEST = "vgpu-guest"
DRIVER_BRANCHES = (550, 570, 580, 615)
USUAL_BRANCH = 580
# In the order of their bits.
_SWITCH_NAMES = (
    *("nvml-hangs", "nvml-fails", "hidden-processes", "hidden-figures", VGPU_GUEST),
    *("no-scrub", "on-chip-residue", "no-recycling", "leak", "ignored-limits", "open-counters"),
    *("cc-on", "cc-devtools", "hidden-numa"),
    *("checkpoint-hangs", "checkpoint-fails", "restore-fails"),
    *("instance-in-use", "compute-instance-hangs"),
)
_LINK_NAMES = ("narrow-link", "slow-link", "remote-numa", "no-peer-access", "nvlink-down")
HELP = ", ".join(
    (
        *(f"{name}[:GPU]" for name in ("lost", "xid-N", *_LINK_NAMES)),
        *("unsupported:NVML_CALL", *_SWITCH_NAMES, "recover[:GPU]"),
    )
)
PARAMETERS = "proc/params"  # beside the state file; stands in for /proc/driver/nvidia/params

FILE_BYTES = 1 << 27  # mostly a hole
_, _NVML = SIMULATOR
_XIDS_KEPT = 64
_FALLEN_OFF_THE_BUS = 79
_SWITCHES = {name: 1 << bit for bit, name in enumerate(_SWITCH_NAMES)}
_ON_A_CARD = re.compile(
    f"(?:(lost|recover|{'|'.join(_LINK_NAMES)})|xid-([1-9][0-9]{{0,2}}))(?::([0-9]{{1,2}}))?"
)


class State(ctypes.Structure):
    _fields_ = (
        ("magic", ctypes.c_char * 8),
        ("version", ctypes.c_uint32),
        ("driver_branch", ctypes.c_uint32),
        ("faults", ctypes.c_uint32),
        ("xids_raised", ctypes.c_uint32),
        ("lost", ctypes.c_uint8 * MAX_GPUS),
        ("needs_reset", ctypes.c_uint8 * MAX_GPUS),
        ("unsupported_call", ctypes.c_char * 72),
        ("xids", ctypes.c_uint32 * 2 * _XIDS_KEPT),
        ("nvlink_peers", ctypes.c_uint16 * MAX_GPUS),
        ("link_faults", ctypes.c_uint8 * MAX_GPUS),
        ("fixed_devices", ctypes.c_uint32),
        ("mig_profiles", MigProfile * PROFILES * MAX_GPUS),
    )


class Fault(NamedTuple):
    name: str
    gpu: int | None = None
    xid: int = 0
    call: str = ""


def parse_fault(text: str) -> Fault:
    if text in _SWITCHES:
        return Fault(text)
    if match := _ON_A_CARD.fullmatch(text):
        return Fault(match[1] or "xid", int(match[3]) if match[3] else None, int(match[2] or 0))
    if match := re.fullmatch(r"unsupported:(nvml[A-Za-z0-9_]{1,66})", text):
        # The library's table of symbols has each call's name.
        if match[1].encode() not in Path(library_path(_NVML)).read_bytes():
            raise BadInputError(
                f"the simulator has no call that begins with {match[1]}; "
                "name one such as nvmlDeviceGetMemoryInfo"
            )
        return Fault("unsupported", call=match[1])
    raise BadInputError(f"{text!r} is no fault; use one of {HELP}")


def create_state(
    path: Path,
    driver_branch: int,
    nvlink_masks: Sequence[int],
    profiles: Sequence[Iterable[tuple[int, MigProfile]]],
) -> None:
    """`profiles` has an entry for each card and each fixed instance."""
    state = State(b"ALQSIMUL", 1, driver_branch, fixed_devices=len(profiles))
    for device, its_own in enumerate(profiles):
        for number, profile in its_own:
            state.mig_profiles[device][number] = profile
    state.nvlink_peers[: len(nvlink_masks)] = nvlink_masks
    write_atomically(path, bytes(state), 0o666)
    os.truncate(path, FILE_BYTES)  # as a hole, since a run touches little of it


def check_gpus(faults: Sequence[Fault], card_count: int) -> None:
    for fault in faults:
        if (fault.gpu or 0) >= card_count:
            raise BadInputError(f"--fault: there is no GPU {fault.gpu}; use 0 to {card_count - 1}")


def inject(path: Path, faults: Sequence[Fault]) -> None:
    with path.open("r+b") as file, mmap.mmap(file.fileno(), ctypes.sizeof(State)) as mapped:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = State.from_buffer(mapped)
        for fault in faults:
            _apply(fault, state)
        write_atomically(path.parent / PARAMETERS, _parameters(state.faults).encode())
        del state  # or the mapping could not be closed


def _parameters(faults: int) -> str:
    registry = "RMDisableScrubOnFree=1" if faults & _SWITCHES["no-scrub"] else ""
    return (
        f"RmProfilingAdminOnly: {int(not faults & _SWITCHES['open-counters'])}\n"
        f'RegistryDwords: "{registry}"\n'
        'RegistryDwordsPerDevice: ""\n'
    )


def _apply(fault: Fault, state: State) -> None:
    gpu = fault.gpu or 0
    if fault.name == "recover":
        for each in range(MAX_GPUS) if fault.gpu is None else [gpu]:
            state.lost[each] = state.needs_reset[each] = state.link_faults[each] = 0
        if fault.gpu is None:
            state.faults &= _SWITCHES[VGPU_GUEST]
            state.unsupported_call = b""
    elif fault.name == "unsupported":
        state.unsupported_call = fault.call.encode()
    elif fault.name in _LINK_NAMES:
        state.link_faults[gpu] |= 1 << _LINK_NAMES.index(fault.name)
    elif fault.name in _SWITCHES:
        state.faults |= _SWITCHES[fault.name]
    else:
        state.lost[gpu] |= fault.name == "lost" or fault.xid == _FALLEN_OFF_THE_BUS
        state.needs_reset[gpu] |= fault.xid not in APPLICATION_XIDS
    if fault.xid:
        state.xids[state.xids_raised % _XIDS_KEPT][:] = gpu, fault.xid
        state.xids_raised += 1
