"""Lays out the simulated driver as a driver root (`native/simulator/machine.h`)."""

import hashlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from aliquot.enforce.limiter.libraries import SIMULATOR, library_path
from aliquot.enforce.limiter.slice_folder import write_empty_usage
from aliquot.host.files import make_folder, write_atomically
from aliquot.host.kernel_module import FOLDER_VARIABLE
from aliquot.local.scratch import prepended, scratch_folder
from aliquot.local.shared_folders import PARENT_VARIABLE
from aliquot.local.sim_cards import LONGEST_NAME_BYTES, SimulatedCard
from aliquot.local.sim_faults import (
    PARAMETERS,
    USUAL_BRANCH,
    VGPU_GUEST,
    Fault,
    check_gpus,
    create_state,
    inject,
)
from aliquot.local.sim_links import Group, nvlink_masks
from aliquot.local.sim_mig import profiles_of, write_capabilities
from aliquot.local.tree import run_tree
from aliquot.model.chips import COMPUTE_SLICES, Chip, chip_of
from aliquot.model.errors import BadInputError
from aliquot.model.grant import MAX_GPUS, uuid_text
from aliquot.model.names import MPS_CONTROL

LIBRARIES = "usr/lib64"
DEVICES = "dev/aliquot-sim"
PROGRAMS = "usr/bin"
SHARED_MEMORY = "dev/shm"
CDI_SPEC = "cdi.json"
_NVIDIA_SMI = "usr/bin/nvidia-smi"
_PROC = f"{DEVICES}/{os.path.dirname(PARAMETERS)}"
_SHARED_FILES = ("memory", "contents", "state")
_PLAIN_CARD, _IN_MIG_MODE = -1, -2
_USUAL_CHIP = Chip(56, (8, 0))  # an A30's

# Between them, these are on the loader's default path in the Red Hat and Debian families.
_CONTAINER_LIBRARIES = ("/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu")


class Condition(NamedTuple):
    """The state in which a machine starts."""

    driver_branch: int = USUAL_BRANCH
    faults: Sequence[Fault] = ()
    nvlink_groups: Sequence[Group] = ()


HEALTHY = Condition()


def run_simulated(command: list[str], cards: Sequence[SimulatedCard], condition: Condition) -> int:
    with ExitStack() as cleanup:
        root = Path(scratch_folder(cleanup))
        create_driver_root(root, cards, "sim", condition)
        clean_up = cleanup.pop_all().close
    return run_tree(command, using_driver(root, dict(os.environ)), clean_up)


def using_driver(root: Path, environment: dict[str, str]) -> dict[str, str]:
    """Cards of separate machines may have one UUID, so each has its own status folders."""
    own = {
        PARENT_VARIABLE: str(root / SHARED_MEMORY),
        FOLDER_VARIABLE: str(root / _PROC),
        "PATH": f"{root / PROGRAMS}:{environment.get('PATH', os.defpath)}",
    }
    return prepended(environment | own, "LD_LIBRARY_PATH", str(root / LIBRARIES))


class _Device(NamedTuple):
    """A card or a MIG instance, with the fields of its file."""

    minor: int
    total_mib: int
    reserved_mib: int
    parent: int
    compute_slices: int
    chip: Chip
    name: str

    def __str__(self) -> str:
        chip, (major, minor) = self.chip, self.chip.capability
        size = chip.multiprocessors, chip.threads_per_multiprocessor, f"{major}.{minor}"
        return " ".join(map(str, (*self[:5], *size, self.name)))


def _devices(cards: Sequence[SimulatedCard]) -> list[_Device]:
    whole, instances = [], []
    for number, card in enumerate(cards):
        minor = len(cards) - 1 - number  # as on many servers, not the order of NVML's indexes
        name = " ".join(card.model.split()).encode()[:LONGEST_NAME_BYTES].decode(errors="ignore")
        kind = _IN_MIG_MODE if card.instances or card.shapes else _PLAIN_CARD
        sizes = card.total_mib, card.reserved_mib
        chip = chip_of(name) or _USUAL_CHIP
        whole.append(_Device(minor, *sizes, kind, COMPUTE_SLICES, chip, name or "GPU"))
        for part in card.instances:
            shape = part.compute_slices, chip.part(part.compute_slices)
            instances.append(
                _Device(minor, part.memory_mib, 0, number, *shape, f"{name[:64]} MIG {part.name}")
            )
    return whole + instances


def create_driver_root(
    root: Path, cards: Sequence[SimulatedCard], machine_name: str, condition: Condition = HEALTHY
) -> list[str]:
    """Returns the UUIDs of the cards and then the instances. They depend only on `machine_name`."""
    _check_count(cards)
    check_gpus(condition.faults, len(cards))
    masks = nvlink_masks(cards, condition.nvlink_groups)
    if Fault(VGPU_GUEST) in condition.faults:
        cards = [card.as_vgpu() for card in cards]
    for folder in map(Path, (LIBRARIES, DEVICES, _PROC, PROGRAMS, SHARED_MEMORY)):
        make_folder(root / folder.parent)
        make_folder(root / folder)
    for library in SIMULATOR:
        (root / LIBRARIES / library).symlink_to(library_path(library))
    (root / LIBRARIES / "libcuda.so").symlink_to("libcuda.so.1")
    (root / SHARED_MEMORY).chmod(0o1777)
    write_atomically(root / PROGRAMS / MPS_CONTROL, _mps_stand_in(), mode=0o755)
    write_empty_usage(root / DEVICES / "memory")
    write_atomically(root / DEVICES / "contents", b"", mode=0o666)
    write_atomically(root / DEVICES / "mig-monitor", b"")
    devices = _devices(cards)
    shapes = [card.shapes for card in cards] + [()] * (len(devices) - len(cards))
    profiles = [profiles_of(own, device.chip) for own, device in zip(shapes, devices, strict=True)]
    create_state(root / DEVICES / "state", condition.driver_branch, masks, profiles)
    if any(shapes):
        write_capabilities(root, len(cards))
    inject(root / DEVICES / "state", condition.faults)
    uuids = []
    for number, device in enumerate(devices):
        uuid = hashlib.sha256(os.fsencode(f"{machine_name}/{number}")).digest()[:16]
        write_atomically(root / DEVICES / f"gpu{number}", f"{uuid.hex()} {device}\n".encode())
        uuids.append(uuid_text(uuid, "MIG" if device.parent >= 0 else "GPU"))
    return uuids


def inject_while_running(root: Path | None, faults: Sequence[Fault]) -> None:
    """With no root, into the machine of the `aliquot sim` that this process runs under."""
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    roots = [root] if root else [Path(path).parent.parent for path in libraries if path]
    devices = next((each / DEVICES for each in roots if (each / DEVICES / "state").exists()), None)
    if devices is None:
        where = f"in {root}" if root else "around this process"
        raise BadInputError(
            f"there is no simulated machine {where}; start one with --gpu, or name the folder of "
            "an installed one with --into"
        )
    if Fault(VGPU_GUEST) in faults:
        raise BadInputError(f"--fault: a running machine cannot become a {VGPU_GUEST}; add --gpu")
    parents = (int(file.read_text().split()[4]) for file in devices.glob("gpu*"))
    check_gpus(faults, sum(parent < 0 for parent in parents))
    inject(devices / "state", faults)


def install_driver(folder: Path, cards: Sequence[SimulatedCard], condition: Condition) -> None:
    """Makes a self-contained driver root for a node, with a CDI spec shaped like NVIDIA's."""
    root = folder.absolute()
    if root.exists() and any(root.iterdir()):
        raise BadInputError(f"--install: {root} is not empty; name a new folder")
    uuids = create_driver_root(root, cards, f"{os.uname().nodename}{root}", condition)
    mounts = [_mount(root, f"{DEVICES}/{name}", access="rw") for name in _SHARED_FILES]
    mounts.append(_mount(root, _PROC))
    for library in SIMULATOR:
        copy = root / LIBRARIES / library
        write_atomically(copy, copy.read_bytes(), mode=0o755)
        mounts += [
            _mount(root, f"{LIBRARIES}/{library}", f"{into}/{library}")
            for into in _CONTAINER_LIBRARIES
        ]
    if nvidia_smi := shutil.which("nvidia-smi"):
        write_atomically(root / _NVIDIA_SMI, Path(nvidia_smi).read_bytes(), mode=0o755)
        mounts.append(_mount(root, _NVIDIA_SMI))
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "containerEdits": {"mounts": mounts, "env": [f"{FOLDER_VARIABLE}=/{_PROC}"]},
        "devices": [
            {"name": uuid, "containerEdits": {"mounts": _device_mounts(root, number, device)}}
            for number, (uuid, device) in enumerate(zip(uuids, _devices(cards), strict=True))
        ],
    }
    write_atomically(root / CDI_SPEC, json.dumps(spec, indent=1).encode())


def _mps_stand_in() -> bytes:
    program = Path(__file__).with_name("mps_stand_in.py")
    return os.fsencode(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", str(program)])} "$@"\n'
    )


def _device_mounts(root: Path, number: int, device: _Device) -> list[dict[str, object]]:
    return [_mount(root, f"{DEVICES}/gpu{each}") for each in (number, device.parent) if each >= 0]


def _mount(root: Path, file: str, into: str = "", access: str = "ro") -> dict[str, object]:
    options = [access, "nosuid", "nodev", "bind"]
    return {"hostPath": str(root / file), "containerPath": into or f"/{file}", "options": options}


def _check_count(cards: Sequence[SimulatedCard]) -> None:
    count = sum(1 + len(card.instances) for card in cards)
    if count > MAX_GPUS:
        raise BadInputError(
            f"a simulated machine has at most {MAX_GPUS} GPUs and MIG instances, not {count}"
        )
