"""What a simulated machine needs so that NVML can make MIG instances on it."""

import ctypes
from collections.abc import Iterator
from pathlib import Path

from aliquot.host.files import write_atomically
from aliquot.model.chips import Chip
from aliquot.model.grant import MAX_GPUS
from aliquot.model.mig import Shape

PROFILES = 10
_CAPS_MAJOR = 511
# NVML's number and an A100's id for a profile, by its compute slices and memory slots.
_NUMBERS = {(1, 1): (0, 19), (2, 2): (1, 14), (3, 4): (2, 9), (4, 4): (3, 5), (7, 8): (4, 0)}
_NUMBERS |= {(1, 2): (9, 15)}
_WITH_MEDIA_ENGINES = 7, 20


class MigProfile(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 16),
        *((name, ctypes.c_uint32) for name in ("id", "slices", "most", "size", "starts")),
        *((name, ctypes.c_uint32) for name in ("memory_mib", "multiprocessors")),
    )


def profiles_of(shapes: tuple[Shape, ...], chip: Chip) -> Iterator[tuple[int, MigProfile]]:
    """By NVML's numbers. The smallest comes again with the card's only media engines."""

    def profile(shape: Shape, name: str, id: int, most: int) -> MigProfile:
        place = shape.size, sum(1 << start for start in shape.starts)
        sizes = shape.memory_mib, chip.part(shape.compute_slices).multiprocessors
        return MigProfile(name.encode(), id, shape.compute_slices, most, *place, *sizes)

    for shape in shapes:
        number, id = _NUMBERS[shape.compute_slices, shape.size]
        yield number, profile(shape, shape.name, id, len(shape.starts))
        if number == 0:
            number, id = _WITH_MEDIA_ENGINES
            yield number, profile(shape, f"{shape.name}+me", id, 1)


def write_capabilities(root: Path, cards: int) -> None:
    """As the kernel module shows them. `native/simulator/machine.c` counts the minors alike."""
    lines = (
        f"gpu{card}/gi{instance}/{part}access {3 + 9 * (MAX_GPUS * card + instance) + offset}\n"
        for card in range(cards)
        for instance in range(MAX_GPUS)
        for offset, part in enumerate(("", "ci0/"))
    )
    folder = root / "proc/driver/nvidia-caps"
    folder.mkdir(parents=True)
    write_atomically(folder / "mig-minors", "".join(("config 1\nmonitor 2\n", *lines)).encode())
    devices = f"Character devices:\n195 nvidia\n{_CAPS_MAJOR} nvidia-caps\n"
    write_atomically(root / "proc/devices", devices.encode())
